"""Real Ray processes, in a network namespace that has only loopback wherever one can be made."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import psutil
import pytest
import torch
import trimesh
from commands import NO_VIEWER, checkpoint_of, federated_words, refusal, run

from hardmine_nerf.ops.cpu.runtime.jit import cache_folder

pytest.importorskip("ray", reason="needs the extra [federated]")

_RAISE_LOOPBACK = (
    "import fcntl, os, socket, struct, sys; "
    "fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 0x41)); "
    "os.execv(sys.argv[1], sys.argv[1:])"
)
# Notes each image that the coordinator opens.
_WATCHED_TRAIN = (
    "import sys; "
    "sys.addaudithook(lambda e, a: e == 'open' and str(a[0]).endswith('.png') and print('OPENED', a[0], flush=True)); "
    "from nerfstudio.scripts.train import entrypoint; entrypoint()"
)


@cache
def isolation():
    for flags in ("-n", "-rn"):
        words = ["unshare", flags, sys.executable, "-c", _RAISE_LOOPBACK]
        if shutil.which("unshare") and subprocess.run([*words, "/bin/true"], capture_output=True).returncode == 0:
            return words
    return []


@contextmanager
def coordinator(words, first="", **environment):
    command = [*isolation(), sys.executable, "-uc", first + _WATCHED_TRAIN, *map(str, words[1:])]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "start_new_session": True}
    with subprocess.Popen(command, env={**os.environ, "COLUMNS": "200", **environment}, **options) as process:
        try:
            yield process
        finally:
            with suppress(psutil.Error):
                for each in [*psutil.Process(process.pid).children(recursive=True), psutil.Process(process.pid)]:
                    with suppress(psutil.Error):
                        each.kill()
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def read_until(process, pattern):
    said = ""
    for line in process.stdout:
        said += line
        if re.search(pattern, line):
            return said
    pytest.fail(f"never said {pattern}:\n{said}")


def actors(process):
    return [
        each
        for each in psutil.Process(process.pid).children(recursive=True)
        if "ClientActor" in "".join(each.cmdline())
    ]


def addresses(process):
    """Of every TCP socket of the run: its own end if it listens, or else the other end."""
    family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    sockets = {
        os.readlink(link.path)
        for each in family
        for link in os.scandir(f"/proc/{each.pid}/fd")
        if os.path.exists(link.path)
    }
    for table in ("tcp", "tcp6"):
        with open(f"/proc/{process.pid}/net/{table}") as file:
            for columns in map(str.split, list(file)[1:]):
                if f"socket:[{columns[9]}]" in sockets:
                    yield columns[1 if columns[3] == "0A" else 2].partition(":")[0]


def unroutable_attempts(process):
    """With only loopback, every try to reach another machine ends here."""
    names, counts = (line.split() for line in Path(f"/proc/{process.pid}/net/snmp").read_text().splitlines()[:2])
    return int(counts[names.index("OutNoRoutes")])


@pytest.fixture(scope="module")
def own_folders(object_scene, tmp_path_factory):
    """Two clients' captures, in one frame."""
    root, meta = tmp_path_factory.mktemp("clients"), json.loads((object_scene / "transforms_train.json").read_text())
    for client in range(2):
        frames = meta["frames"][client::2]
        (root / str(client) / "train").mkdir(parents=True)
        (root / str(client) / "transforms.json").write_text(json.dumps({**meta, "frames": frames}))
        for frame in frames:
            shutil.copy(object_scene / f"{frame['file_path']}.png", root / str(client) / "train")
    return [root / "0", root / "1"]


def table_of(output, name):
    state = torch.load(checkpoint_of(output / "e/federated-nerf" / name), weights_only=True)
    return state["pipeline"]["_model.scene.field.table"]


def test_ray_gives_the_same_model_while_the_coordinator_sees_no_photo(cpu, own_folders, tmp_path):
    flags = [
        "--pipeline.client-folders",
        *own_folders,
        "--pipeline.rounds",
        6,
        "--pipeline.local-steps",
        50,
        *NO_VIEWER,
    ]
    with coordinator(federated_words(tmp_path, "ray", *flags, "--pipeline.transport", "ray")) as process:
        said = read_until(process, "Round 1 of")
        used = set(addresses(process))
        assert not isolation() or unroutable_attempts(process) == 0
        said += process.stdout.read()
        assert process.wait() == 0, said
    assert "OPENED" not in said
    assert used and all(each.endswith("0100007F") or each == "0" * 24 + "01000000" for each in used), used
    run(*federated_words(tmp_path, "local", *flags))
    assert torch.equal(table_of(tmp_path, "ray"), table_of(tmp_path, "local"))

    config = ["--load-config", tmp_path / "e/federated-nerf/ray/config.yml"]
    assert "has no eval images" in refusal("ns-eval", *config)
    run("ns-export", "pointcloud", *config, "--output-dir", tmp_path, "--num-points", 2000)
    assert len(trimesh.load(tmp_path / "point_cloud.ply").vertices) > 1500


@pytest.mark.slow
def test_a_killed_and_a_stalled_actor_are_left_out_and_rejoin(cpu, own_folders, open_scene, tmp_path):
    flags = ["--pipeline.client-folders", *own_folders, "--pipeline.rounds", 5000, "--pipeline.local-steps", 40]
    flags += ["--pipeline.transport", "ray", "--pipeline.deadline", 8, "--data", open_scene, *NO_VIEWER]
    with coordinator(federated_words(tmp_path, "a", *flags)) as process:
        said = read_until(process, "Round 2 of")
        actors(process)[0].kill()
        said += read_until(process, r"without client \d: it died|client \d did not save its state: it died")
        said += read_until(process, "1 clients|2 clients") + read_until(process, "2 clients")
        stalled = actors(process)[0]
        stalled.suspend()
        said += read_until(process, "missed the deadline of 8 s") + read_until(process, "still busy")
        stalled.resume()
        said += read_until(process, "2 clients")
        process.send_signal(signal.SIGTERM)
        said += process.stdout.read()
        assert process.wait() == 0 and "Stopped early, and saved" in said
    assert table_of(tmp_path, "a").isfinite().all() and f"OPENED {own_folders[0].parent}" not in said


@pytest.mark.slow
def test_a_users_own_cluster_with_a_token_and_named_nodes(cpu, own_folders, object_scene, tmp_path):
    if not isolation():
        pytest.skip("needs a network namespace, as the cluster takes a fixed port")
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    head = "start --head --node-ip-address 127.0.0.1 --port 6379 --include-dashboard false --num-cpus 1"
    first = f"import subprocess; subprocess.run({[str(Path(sys.executable).with_name('ray')), *head.split()]}); "
    environment = {"HOME": str(tmp_path), "NUMBA_CACHE_DIR": str(cache_folder().parent), "RAY_USAGE_STATS_ENABLED": "0"}
    environment |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "a" * 64, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    flags = ["--pipeline.client-folders", *(f"127.0.0.1:{folder}" for folder in own_folders), "--data", object_scene]
    flags += ["--pipeline.transport", "ray", "--pipeline.ray-address", "127.0.0.1:6379", "--pipeline.rounds", 8]
    words = federated_words(tmp_path, "a", *flags, "--pipeline.local-steps", 40, *NO_VIEWER)
    with coordinator(words, first, **environment) as process:
        read_until(process, "Round 3 of 8, 2 clients")
        assert list(tmp_path.glob(".local/state/hardmine-nerf/**/*.ckpt"))
        read_until(process, "Training Finished")
        assert process.wait() == 0
    run("ns-eval", "--load-config", tmp_path / "e/federated-nerf/a/config.yml", cwd=tmp_path)
    assert json.loads((tmp_path / "output.json").read_text())["results"]["psnr"] > 19
