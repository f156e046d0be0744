"""The CPU kernels' tests for 64-bit Arm, under emulation."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

_RUN = """
import platform, sys, pytest
from hardmine_nerf.ops.backends import choose_backend

class Fixtures:
    @pytest.fixture(scope="session")
    def cpu(self):
        return choose_backend("cpu")

assert platform.machine() == "aarch64"
sys.exit(pytest.main(["tests/ops/test_kernels.py", "--noconftest", "-p", "no:cacheprovider"], [Fixtures()]))
"""


@pytest.mark.slow
def test_the_kernels_agree_with_their_twins_on_arm(tmp_path):
    if not (shutil.which("qemu-aarch64") and os.environ.get("ARM_ROOT")):
        pytest.skip("needs qemu-user, and ARM_ROOT naming a folder that scripts/make_arm_root has filled")
    root, project = Path(os.environ["ARM_ROOT"]).absolute(), Path(__file__).parents[2]
    environment = {
        "PYTHONHOME": str(root / "usr"),
        "PYTHONPATH": f"{project}:{root / 'packages'}",
        "NUMBA_CACHE_DIR": str(tmp_path),
        # LLVM would name the CPU by the host's /proc/cpuinfo.
        "NUMBA_CPU_NAME": "neoverse-n1",
        "NUMBA_CPU_FEATURES": "+neon",
        "OMP_NUM_THREADS": "1",
        "HOME": str(tmp_path),
    }
    words = [shutil.which("qemu-aarch64"), "-cpu", "neoverse-n1", "-L", root, root / "usr/bin/python3", "-c", _RUN]
    done = subprocess.run(words, cwd=project, env=environment, capture_output=True, text=True)
    print(done.stdout[-300:])
    assert done.returncode == 0 and " passed" in done.stdout, done.stdout[-3000:] + done.stderr[-3000:]
