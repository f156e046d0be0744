"""What each release stored still opens, gives the same pictures, and trains on."""

import json
from importlib.metadata import entry_points

import pytest
import released_results as results
import released_variants as variants
from commands import checkpoint_of, run
from released_archives import ARCHIVES, archive_of, unpack
from released_runs import METHODS, WRITERS, frame_of, psnr_of, reflectance_of

from hardmine_nerf.scanning.record import Record

OF_VARIANTS = sorted(ARCHIVES.glob(f"*{variants.SUFFIX}.tar.xz"))
OF_RESULTS = sorted(ARCHIVES.glob(f"*{results.SUFFIX}.tar.xz"))
OF_METHODS = sorted(set(ARCHIVES.glob("*.tar.xz")) - {*OF_VARIANTS, *OF_RESULTS})
UNFINISHED = [name for name, variant in variants.VARIANTS.items() if not variant.finished]


@pytest.fixture(scope="module", params=OF_METHODS, ids=lambda path: path.name)
def release(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    return folder, unpack(request.param, folder)


@pytest.fixture(params=OF_VARIANTS, ids=lambda path: path.name)
def record(request, cpu, name, tmp_path):
    """Unpacked for each test, as resuming changes a run."""
    records = unpack(request.param, tmp_path)
    if name not in records:
        pytest.skip("that release stored no such run")
    return records[name]


@pytest.fixture(params=OF_RESULTS, ids=lambda path: path.name)
def stored(request, cpu, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return unpack(request.param, tmp_path)


def test_this_release_has_stored_every_method():
    assert all(archive_of(suffix).exists() for suffix in WRITERS), "run tests/support/released_runs.py"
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
    assert psnr_of(folder, method) > own["psnr"] - 1


@pytest.mark.parametrize(
    ("name", "flag"),
    [(name, "--load-dir") for name in variants.VARIANTS]
    + [pytest.param(name, "--load-config", marks=pytest.mark.slow) for name in UNFINISHED],
)
def test_a_stored_variant_keeps_its_splits_score_and_box_and_resumes(record, flag, tmp_path):
    splits, fit = variants.views_of(tmp_path, record)
    assert splits == record["splits"]
    assert variants.psnr_of(tmp_path, record) == pytest.approx(record["psnr"], abs=0.05)

    length = max(record["length"], record["taken"] + 1)
    if flag == "--load-dir":
        said = run(*variants.train(record, length, flag, record["place"]), cwd=tmp_path)
    else:
        said = run("ns-train", record["words"][0], flag, f"{record['place']}/config.yml", cwd=tmp_path)
    assert "Resuming from" in said
    taken, box = variants.state_of(tmp_path, record)
    assert taken == length and box == pytest.approx(record["box"])
    # Resuming rewrites config.yml. Another frame in it shows in the training views: the eval ones are too blurred.
    splits, resumed_fit = variants.views_of(tmp_path, record)
    assert splits == record["splits"] and resumed_fit > fit - 0.5
    if record["taken"] < record["length"]:
        assert "found no state of its own" not in said  # A finished run's clients have discarded theirs.
        assert variants.psnr_of(tmp_path, record) > record["final_psnr"] - 1


def test_a_stored_scene_file_gives_the_same_frame(cpu, release):
    folder, stored = release
    if "frames" not in stored:
        pytest.skip("that release had no scene files")
    for name, frame in stored["frames"].items():
        assert frame_of(folder / name) == pytest.approx(frame, abs=0.01)


def test_a_stored_material_gives_the_same_values(release):
    assert reflectance_of(release[0]) == pytest.approx(release[1]["reflectance"], rel=1e-4)


def test_stored_splats_score_the_same_and_are_refined_further_over_their_own_files(stored, tmp_path):
    assert results.scores_of_splats(tmp_path) == pytest.approx(stored["splats"], rel=2e-3)
    before = (tmp_path / "scene.ply").read_bytes()
    said = results.export(tmp_path, "--max-steps", results.SPLAT_STEPS + 20)
    assert f"step {results.SPLAT_STEPS + 1}\n" in said and (tmp_path / "scene.ply").read_bytes() != before
    assert results.scores_of_splats(tmp_path)[0] > stored["splats"][0] - 1


def test_a_stored_distillation_scores_the_same_and_is_extended_without_its_clients(stored, tmp_path):
    assert results.psnr_of_distilled(tmp_path) == pytest.approx(stored["distilled"], abs=0.05)
    steps = results.DISTIL_STEPS + 10
    said = run(*stored["distil"], steps, "--load-dir", results.DISTILLED, cwd=tmp_path)
    assert f"s and {steps} steps" in said and "a scene file" not in said
    assert results.psnr_of_distilled(tmp_path) > stored["distilled"] - 1


def test_a_stored_scans_record_is_read_whole(stored, tmp_path):
    written = json.loads((tmp_path / "scan/.hardmine-scan/record.json").read_text())
    assert written.items() <= Record.read(tmp_path / "scan").model_dump(mode="json").items()
