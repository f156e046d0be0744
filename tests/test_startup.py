"""What a command imports before its work, and what its quick exit keeps."""

import gzip
import subprocess
import sys
import tarfile

import pytest

DISCOVERY = """
import importlib.metadata, sys
load, added = importlib.metadata.EntryPoint.load, set()

def noting(point):
    before = set(sys.modules)
    loaded = load(point)
    if point.module.startswith("hardmine_nerf"):
        added.update(sys.modules.keys() - before)
    return loaded

importlib.metadata.EntryPoint.load = noting
import nerfstudio.configs.method_configs
print(*added)
"""
HEAVY = {
    *("numba", "llvmlite", "triton", "tinycudann", "ray", "pycolmap", "open3d", "torchmetrics", "skimage", "trimesh"),
    *("mediapy", "IPython", "matplotlib.pyplot", "imageio_ffmpeg", "pillow_heif", "rawpy", "OpenEXR", "xatlas"),
}

COMMAND = """
import atexit, gzip, os, sys
from hardmine_nerf.teardown import freeze_imports

class Garbage:
    def __del__(self, write=os.write):
        write(2, b"freed")

atexit.register(print, "earlier")
kept = Garbage()
kept.cycle = kept
{before}
freeze_imports()
atexit.register(print, "later")
{after}
sys.exit(3)
"""
UNCLOSED = "log = gzip.open('log.gz', 'wb'); log.write(b'all of it'); atexit.register(log.write, b', to the end')"


def test_finding_our_methods_imports_nothing_heavy():
    """Every command of Nerfstudio's pays for these, whichever method it runs."""
    added = set(subprocess.check_output([sys.executable, "-c", DISCOVERY], text=True).split())
    assert "hardmine_nerf.studio.run_config" in added and added & HEAVY == set()


def test_a_method_that_is_not_installed_still_offers_to_be(monkeypatch):
    from nerfstudio.configs import external_methods

    from hardmine_nerf.studio.patches.delays import cut_stock_delays

    cut_stock_delays()
    offers = []
    monkeypatch.setattr(external_methods.Confirm, "ask", lambda question, **_: offers.append(question))
    listed = external_methods.get_external_methods()[0]["lerf"]
    assert not offers
    with pytest.raises(SystemExit):
        type(listed)(listed.method_name, listed.method)
    assert len(offers) == 1


def test_the_viewer_gets_the_same_icons():
    from viser import _icons

    from hardmine_nerf.studio.patches.delays import cut_stock_delays

    cut_stock_delays()
    with tarfile.open(_icons.ICONS_DIR / "tabler-icons.tar") as archive:
        for name in ("trash", "camera", "trash"):
            assert _icons.svg_from_icon(name) == archive.extractfile(f"{name}.svg").read().decode()


def ended(folder, before="", after=""):
    done = subprocess.run(
        [sys.executable, "-c", COMMAND.format(before=before, after=after)], cwd=folder, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout.split()) == (3, ["later", "earlier"])
    return done.stderr


def test_the_exit_frees_nothing_but_keeps_its_handlers_and_status(tmp_path):
    assert ended(tmp_path) == ""


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_file_that_is_left_open_gets_pythons_usual_exit(when, tmp_path):
    assert ended(tmp_path, **{when: UNCLOSED}) == "freed"
    assert gzip.decompress((tmp_path / "log.gz").read_bytes()) == b"all of it, to the end"
