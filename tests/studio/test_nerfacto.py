"""hardmine-nerfacto at a tiny size, with no network."""

import copy
import dataclasses
import json
import socket

import pytest
import torch
from nerfstudio.configs.method_configs import all_methods
from nerfstudio.models.nerfacto import NerfactoModelConfig
from nerfstudio.scripts import train
from nerfstudio.scripts.eval import ComputePSNR
from torchmetrics.image import lpip

from hardmine_nerf import checkpoints
from hardmine_nerf.demo.scene import write_scene
from hardmine_nerf.settings import InputError
from hardmine_nerf.studio.eval import lpips
from hardmine_nerf.studio.nerfacto import MinedNerfactoModelConfig, logit_gradient_norm

TINY = {
    "log2_hashmap_size": 10,
    "num_levels": 4,
    "num_proposal_samples_per_ray": (16, 12),
    "num_nerf_samples_per_ray": 8,
    "proposal_net_args_list": [{"hidden_dim": 8, "log2_hashmap_size": 8, "num_levels": 2, "max_res": 32}],
    "implementation": "torch",
}


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    def refuse(*_, **__):
        raise OSError("offline")

    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(lpips, "_download", refuse)


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    folder = tmp_path_factory.mktemp("capture") / "scene"
    write_scene(folder, size=32, train_views=18, test_views=2)
    return folder


@pytest.fixture
def configure(scene, tmp_path):
    def make(**model):
        config = copy.deepcopy(all_methods["hardmine-nerfacto"])
        config.output_dir, config.timestamp, config.vis = tmp_path, "run", "tensorboard"
        config.logging.profiler, config.logging.local_writer.enable = "none", False
        config.pipeline.model = dataclasses.replace(config.pipeline.model, **{**TINY, **model})
        manager = config.pipeline.datamanager
        manager.data, manager.train_num_rays_per_batch, manager.eval_num_rays_per_batch = scene, 64, 64
        return config

    return make


def one_step(config):
    config.set_timestamp()
    torch.manual_seed(0)
    pipeline = config.pipeline.setup(device="cpu", test_mode="val").train()
    outputs, losses, _ = pipeline.get_train_loss_dict(0)
    sum(losses.values()).backward()
    found = {name.replace(".stock", ""): part.grad for name, part in pipeline.model.named_parameters()}
    return pipeline, outputs["rgb"], found


def test_defaults_are_those_of_stock_nerfacto():
    ours, stock = all_methods["hardmine-nerfacto"], all_methods["nerfacto"]
    for name in vars(stock.pipeline.model).keys() - {"_target"}:
        assert getattr(ours.pipeline.model, name) == getattr(stock.pipeline.model, name), name
    for name in ("optimizers", "max_num_iterations", "mixed_precision", "steps_per_save", "steps_per_eval_batch"):
        assert getattr(ours, name) == getattr(stock, name), name
    assert ours.pipeline.datamanager.train_num_rays_per_batch == stock.pipeline.datamanager.train_num_rays_per_batch


@pytest.mark.parametrize("scaling", [False, True])
def test_full_share_matches_stock_nerfacto(configure, monkeypatch, scaling):
    _, *mined = one_step(configure(mining_share=1, use_gradient_scaling=scaling))
    assert isinstance(lpip.LearnedPerceptualImagePatchSimilarity, type)  # Building the model put it back.
    monkeypatch.setattr(lpip, "LearnedPerceptualImagePatchSimilarity", lambda **_: None)
    config = configure()
    config.pipeline.model = NerfactoModelConfig(average_init_density=0.01, use_gradient_scaling=scaling, **TINY)
    _, *stock = one_step(config)
    torch.testing.assert_close(mined, stock, rtol=1e-3, atol=1e-8)


def test_every_part_learns_when_mined(configure):
    pipeline, _, found = one_step(configure())
    assert 0 < pipeline.model.field.miner.last_share <= 0.5
    for part in ("camera_optimizer", "field.embedding_appearance", "field.mlp_base", "field.mlp_head", "proposal"):
        assert any(name.startswith(part) and value is not None and value.any() for name, value in found.items()), part


def test_chunked_proposals_change_nothing(configure, monkeypatch):
    monkeypatch.setattr("hardmine_nerf.studio.nerfacto._PROPOSAL_CHUNK", 37)
    model, positions = one_step(configure(chunk_proposals=True))[0].model, torch.randn(20, 9, 3)
    with torch.no_grad():
        torch.testing.assert_close(model.density_fns[0](positions), model.proposal_networks[0].density_fn(positions))


def test_scores_are_by_the_logits():
    logits = torch.randn(9, 4, generator=torch.Generator().manual_seed(0)).requires_grad_()
    outputs, upstream = (logits[:, :3].sigmoid(), 0.01 * logits[:, 3:].exp()), logits.detach().flip(0).split(3, 1)
    torch.autograd.backward(outputs, upstream)
    torch.testing.assert_close(logit_gradient_norm(outputs, upstream), logits.grad.norm(dim=1))


@pytest.mark.parametrize(("name", "value"), [("predict_normals", True), ("mining_share", 0), ("mining_share", 1.5)])
def test_refusals_name_the_flag(name, value):
    with pytest.raises(InputError, match=f"--pipeline.model.{name.replace('_', '-')} must be"):
        MinedNerfactoModelConfig(**{name: value})


def test_train_resume_and_evaluate(configure, tmp_path):
    first = configure()
    first.max_num_iterations, first.steps_per_eval_batch, first.steps_per_eval_image = 3, 2, 2
    train.main(first)

    second = configure()
    second.max_num_iterations, second.load_dir = 5, first.get_base_dir()
    train.main(second)
    state = checkpoints.load(checkpoints.path_of(first.get_checkpoint_dir(), 4))
    assert state["pipeline"]["_model.field.miner._extra_state"]["steps"] == 5
    assert state["schedulers"]["fields"]["last_epoch"] == 5

    ComputePSNR(first.get_base_dir() / "config.yml", tmp_path / "scores.json", tmp_path / "renders").main()
    results = json.loads((tmp_path / "scores.json").read_text())["results"]
    assert results["psnr"] > 0 and "ssim" in results and "lpips" not in results

    other = configure(num_levels=3)
    other.load_dir = first.get_base_dir()
    with pytest.raises(SystemExit, match="doesn't match this run"):
        train.main(other)
