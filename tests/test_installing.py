"""Every platform that the manual lists gets its dependencies as wheels. These tests need the package index."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow
LINUX, MAC, WINDOWS = "x86_64-manylinux_2_31", "aarch64-apple-darwin", "x86_64-pc-windows-msvc"


def resolve(platform, python, *flags):
    pytest.importorskip("uv")
    words = ["pip", "compile", "pyproject.toml", "--extra", "federated", "--quiet", "--no-header", "--no-annotate"]
    return subprocess.run(
        [sys.executable, "-m", "uv", *words, "--python-platform", platform, "--python-version", python, *flags],
        cwd=Path(__file__).parents[1],
        env={**os.environ, "MACOSX_DEPLOYMENT_TARGET": "14.0"},
        capture_output=True,
        text=True,
    )


def versions(*arguments):
    resolved = resolve(*arguments)
    assert resolved.returncode == 0, resolved.stderr
    return dict(line.split("==") for line in resolved.stdout.split())


@pytest.mark.parametrize("python", ["3.10", "3.11", "3.12"])
@pytest.mark.parametrize("platform", [LINUX, MAC, WINDOWS])
def test_what_an_install_chooses_has_wheels(platform, python):
    """Limited to wheels, a resolver may go back to older versions, so that alone would prove nothing."""
    chosen = versions(platform, python)
    assert chosen == versions(platform, python, "--only-binary", ":all:")
    assert {"pymeshlab", "pycolmap", "open3d"} <= chosen.keys() and "opencv-python" not in chosen


def test_without_uvs_settings_only_pyliblzfse_is_compiled():
    as_pip = (LINUX, "3.11", "--no-config")
    chosen = versions(*as_pip)
    assert "pyliblzfse" in chosen and chosen == versions(*as_pip, "--only-binary", ":all:", "--no-binary", "pyliblzfse")


@pytest.mark.parametrize(
    "platform",
    ["x86_64-apple-darwin", "aarch64-manylinux_2_35", "aarch64-pc-windows-msvc", "x86_64-unknown-linux-musl"],
)
def test_the_platforms_listed_as_impossible_still_lack_wheels(platform):
    said = resolve(platform, "3.11", "--only-binary", ":all:").stderr
    assert "No solution found" in said and "wheels" in said
