"""The manual's set-up for two machines, as written, in two network namespaces that reach only each other."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest
import torch
from commands import checkpoint_of
from results_page import MANUAL
from test_ray import own_folders  # noqa: F401

from hardmine_nerf.ops.cpu.runtime.jit import cache_folder

SHORT = " --pipeline.rounds 4 --pipeline.local-steps 40 --viewer.quit-on-train-completion True --timestamp a"


def documented_steps():
    """Each block of commands, with the comment that says where it runs."""
    block = re.search(r"```sh\n(# On both.*?)```", (MANUAL / "federated-nerf.md").read_text("utf8"), re.DOTALL)[1]
    return re.findall(r"# On (\w+).*\n((?:[^#].*\n)+)", block)


class Host:
    """It has its own network, home and mounts."""

    def __init__(self, home, stack):
        self.home = home
        home.mkdir()
        (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        words = ["unshare", "--net", "--mount", "sh", "-c", "echo; exec sleep infinity"]
        self.keeper = stack.enter_context(subprocess.Popen(words, stdout=subprocess.PIPE))
        self.keeper.stdout.readline()
        stack.callback(self.switch_off)

    def run(self, script):
        environment = {**os.environ, "HOME": str(self.home), "NUMBA_CACHE_DIR": str(cache_folder().parent)}
        environment |= {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "COLUMNS": "200"}
        words = ["nsenter", f"--target={self.keeper.pid}", "--net", "--mount", "bash", "-ec", f"cd\n{script}"]
        with (self.home / "log").open("w") as log:  # Ray's daemons would hold a pipe open.
            status = subprocess.run(words, env=environment, stdout=log, stderr=log, timeout=600).returncode
        said = (self.home / "log").read_text()
        assert status == 0, said
        return said

    def switch_off(self):
        network = os.readlink(f"/proc/{self.keeper.pid}/ns/net")
        assert network != os.readlink("/proc/self/ns/net")
        for process in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                if os.readlink(f"/proc/{process.pid}/ns/net") == network:
                    process.kill()


@pytest.mark.slow
def test_two_hosts_train_with_photos_that_only_their_owner_can_read(cpu, own_folders, tmp_path):  # noqa: F811
    tools = all(map(shutil.which, ("unshare", "nsenter", "ip")))
    if not tools or subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("needs iproute2, and the right to make network and mount namespaces")
    (tmp_path / "data").mkdir()
    with ExitStack() as stack:
        a, b = (Host(tmp_path / name, stack) for name in "AB")
        a.run(f"ip link add wire type veth peer name wire netns {b.keeper.pid}")
        for number, (host, name, photos) in enumerate(zip((a, b), ("drone", "rover"), own_folders, strict=True), 1):
            host.run(f"ip address add 10.0.0.{number}/24 dev wire; ip link set wire up; ip link set lo up")
            host.run(f"mount -t tmpfs none {tmp_path}/data; cp -r {photos} {tmp_path}/data/{name}")
            host.run("mkdir -p /tmp/ray; mount -t tmpfs none /tmp/ray")
        (_, exports), *steps = documented_steps()
        for where, script in steps:
            if where == "B":
                shutil.copytree(a.home / ".ray", b.home / ".ray")
            script = script.replace(":/data/", f":{tmp_path}/data/").rstrip() + SHORT * ("ns-train" in script)
            said = {"A": a, "B": b}[where].run(exports + script)
    assert "Round 4 of 4, 2 clients" in said and "Warning: round" not in said
    (folder,) = a.home.glob("outputs/*/federated-nerf/a")
    traffic = torch.load(checkpoint_of(folder), weights_only=True)["federation"]["coordinator"]["traffic"]
    assert min(each["up"] for each in traffic) > 100_000 and (b.home / ".local/state/hardmine-nerf").is_dir()
