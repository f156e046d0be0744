"""What each release stored still opens, gives the same pictures, and trains on."""

import json
import tarfile
from importlib.metadata import entry_points, version

import pytest
from commands import checkpoint_of, run
from released_runs import ARCHIVES, METHODS, psnr_of, reflectance_of


@pytest.fixture(scope="module", params=sorted(ARCHIVES.glob("*.tar.xz")), ids=lambda path: path.name)
def release(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(request.param) as archive:
        archive.extractall(folder)
    return folder, json.loads((folder / "stored.json").read_text())


def test_this_release_has_stored_every_method():
    assert (ARCHIVES / f"{version('hardmine-nerf')}.tar.xz").exists(), "run tests/released_runs.py"
    ours = {each.name for each in entry_points(group="nerfstudio.method_configs") if "hardmine" in each.value}
    assert ours == METHODS.keys()


@pytest.mark.parametrize("method", METHODS)
def test_a_stored_run_scores_the_same_and_resumes(cpu, release, method):
    folder, stored = release
    if method not in stored["runs"]:
        pytest.skip("that release had no such method")
    own, place = stored["runs"][method], folder / f"outputs/scene/{method}/run"
    assert psnr_of(folder, method) == pytest.approx(own["psnr"], abs=0.05)
    before = checkpoint_of(place).name
    run(*own["words"], own["length"] + 2, "--load-dir", place, cwd=folder)
    assert checkpoint_of(place).name > before


def test_a_stored_material_gives_the_same_values(release):
    assert reflectance_of(release[0]) == pytest.approx(release[1]["reflectance"], rel=1e-4)
