"""Runs that share a cluster's nodes keep their clients' states apart."""

from contextlib import nullcontext

import fake_ray
import torch
import tyro
from commands import NO_VIEWER, federated_words

from hardmine_nerf.federated.client_states import folder_on_cluster


def test_a_run_keeps_its_folder_and_neither_a_copy_nor_a_successor_gets_it(tmp_path):
    run, copy = (tmp_path / output / "e/federated-nerf/a" for output in ("first", "second"))
    assert len({folder_on_cluster(*each) for each in [(run, 1), (run, 1), (copy, 1), (run, 2)]}) == 3


def test_two_runs_with_one_name_and_timestamp_keep_their_own_states(cpu, object_scene, tmp_path, monkeypatch):
    from nerfstudio.configs.method_configs import all_methods

    def started(output, *more):
        flags = ["--data", object_scene, "--pipeline.clients", 1, "--pipeline.rounds", 2, "--pipeline.local-steps", 1]
        flags += ["--pipeline.transport", "ray", "--pipeline.ray-address", "fake", *NO_VIEWER, *more]
        words, default = federated_words(tmp_path / output, "a", *flags)[2:], all_methods["federated-nerf"]
        kind = tyro.conf.SuppressFixed[tyro.conf.FlagConversionOff[type(default)]]
        config = tyro.cli(kind, default=default, args=list(map(str, words)))
        config.pipeline.datamanager.data = config.data
        config.set_timestamp()
        (trainer := config.setup(local_rank=0, world_size=1)).setup()
        return trainer

    def states():
        return {path: path.read_bytes() for path in (tmp_path / "home").rglob("*.ckpt")}

    transport = "hardmine_nerf.federated.transport.ray_transport"
    monkeypatch.setattr(f"{transport}.running_ray", lambda _: nullcontext(fake_ray.Ray()))
    monkeypatch.setattr(f"{transport}.choose_backend", lambda *_: cpu)
    monkeypatch.setattr("psutil.cpu_count", lambda **_: torch.get_num_threads())
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    first = started("first")
    monkeypatch.setattr(first, "steps_left", lambda: 1)
    first.train()
    before = states()
    started("second").train()
    assert before and states() == before
    started("first", "--load-dir", first.base_dir).train()
    assert not list((tmp_path / "home/.local/state/hardmine-nerf").iterdir())
