"""Whatever stops `capture`, and whatever its folder holds, it gives the right result or one line, and loses nothing."""

import json
import os
import shutil
import sqlite3
import sys
from contextlib import closing, suppress
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from commands import Command, refusal
from PIL import Image
from with_pycolmap import count_registered

from hardmine_nerf.posing import job, mapping, output
from hardmine_nerf.posing.request import FINDINGS, Findings
from hardmine_nerf.posing.sources.listing import list_photos
from hardmine_nerf.settings import InputError

RESULTS = ["colmap", "images", "sparse_pc.ply", "transforms.json"]


def capture(source, folder, overwrite=False):
    job.Job([Path(source)], Path(folder), None, 1600, overwrite).run()


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def origins(folder):
    frames = json.loads((folder / "transforms.json").read_text())["frames"]
    assert all((folder / frame["file_path"]).exists() for frame in frames)
    return {frame["original_name"][0] for frame in frames}


@pytest.fixture(scope="module")
def sources(shot, tmp_path_factory):
    """Two folders of the same six photos, whose names start with a and with b."""
    root = tmp_path_factory.mktemp("sources")
    for letter in "ab":
        (root / letter).mkdir()
        for number in range(6):
            shutil.copy(shot[0] / f"{number}.png", root / letter / f"{letter}{number}.png")
    return root / "a", root / "b"


@pytest.fixture(scope="module")
def earlier(sources, tmp_path_factory):
    capture(sources[0], folder := tmp_path_factory.mktemp("earlier"))
    return folder


@pytest.fixture
def quick(earlier, monkeypatch):
    """COLMAP's result for those photos, without running it again."""

    def run_colmap(work, _):
        shutil.copytree(earlier / mapping.MODEL, work / "mapped")
        (work / FINDINGS).write_text(json.dumps(Findings(None, {}, ["ordinary"])))

    monkeypatch.setattr(mapping, "_run_colmap", run_colmap)


def test_colmap_reads_the_model_back(earlier):
    assert count_registered(earlier / "colmap/sparse/0") == 6


def test_a_late_write_failure_is_one_line_and_keeps_the_work(sources, tmp_path, monkeypatch, capsys):
    """The limit comes as the mapper starts, so that only the last files meet it."""
    limit = "resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, -1))"
    patch = (
        "import resource; from hardmine_nerf.posing import colmap_process as process; mapper = process._map; "
        f"process._map = lambda request: (mapper(request), {limit})[0]; main()"
    )
    *words, code = mapping._command()
    with monkeypatch.context() as limited:
        limited.setattr(mapping, "_command", lambda: [*words, code.removesuffix("main()") + patch])
        with pytest.raises(InputError, match=r"not written whole .* The work so far is kept"):
            capture(sources[0], tmp_path)
    assert os.listdir(tmp_path) == [".capture-in-progress"]
    (database,) = tmp_path.rglob("database.db")
    with closing(sqlite3.connect(database)) as connection:
        assert connection.execute("SELECT COUNT(*) FROM matches").fetchone() == (15,)
    capture(sources[0], tmp_path)
    assert "Going on from the last try" in capsys.readouterr().out and sorted(os.listdir(tmp_path)) == RESULTS


def test_a_failure_of_the_last_files_keeps_the_model(sources, tmp_path, quick, monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as full, pytest.raises(InputError, match=r"No space left on device.* is kept"):
        full.setattr(job, "write_capture", fail)
        capture(sources[0], tmp_path)
    monkeypatch.setattr(mapping, "_run_colmap", fail)
    capture(sources[0], tmp_path)
    assert origins(tmp_path) == {"a"}


def test_a_database_that_cannot_grow_is_one_line(sources, tmp_path):
    words = ["hardmine-nerf", "capture", sources[0], "--output-dir", tmp_path]
    assert "can't be written (File too large). The work so far is kept" in refusal(*words, file_bytes=300_000)
    assert len(list(tmp_path.rglob("frame_*"))) == 6
    capture(sources[0], tmp_path)
    assert count_registered(tmp_path / "colmap/sparse/0") == 6


@pytest.mark.parametrize(("signal", "status"), [(2, 130), (9, -9)])
def test_colmap_ends_with_the_command_and_has_no_torch(sources, tmp_path, signal, status):
    with Command("hardmine-nerf", "capture", sources[0], "--output-dir", tmp_path) as command:
        command.wait_until(lambda: list(tmp_path.rglob("database.db")))
        parent = psutil.Process(command.process.pid)
        (child,) = parent.children()
        child.suspend()  # As deaf to signals as a stuck mapper.
        try:
            ours, its = (" ".join(each.path for each in process.memory_maps()) for process in (parent, child))
            assert "libtorch" in ours and "pycolmap" not in ours and "pycolmap" in its and "libtorch" not in its
            parent.send_signal(signal)
            assert command.finish() == status and "Traceback" not in command.output
            assert status < 0 or not child.is_running()
        finally:
            with suppress(psutil.NoSuchProcess):
                child.resume()
    with suppress(psutil.NoSuchProcess):
        while child.status() != psutil.STATUS_ZOMBIE:
            with suppress(psutil.TimeoutExpired):
                child.wait(0.05)
    assert not list(tmp_path.rglob("images.bin"))


class Killed(BaseException):
    pass


@pytest.mark.parametrize("overwrite", [False, True])
def test_after_a_kill_at_any_move_or_deletion_each_source_gets_its_own_result(
    sources, earlier, tmp_path, quick, monkeypatch, overwrite
):
    def dying(function, calls, last):
        """From then on, no clean-up has any effect either."""

        def call(*arguments, **options):
            if next(calls) >= last:
                raise Killed
            return function(*arguments, **options)

        return call

    def stop(*_):
        raise Killed

    ready = Path(shutil.copytree(earlier, tmp_path / "ready")) if overwrite else tmp_path / "ready"
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(job.OutputFolder, "publish", lambda folder, work: stop(folder.finish(work)))
        capture(sources[1], ready, overwrite)
    for last in count():
        same, calls = Path(shutil.copytree(ready, tmp_path / f"same{last}")), count()
        with monkeypatch.context() as patch, suppress(Killed):
            patch.setattr(Path, "rename", dying(Path.rename, calls, last))
            patch.setattr(Path, "rmdir", dying(Path.rmdir, calls, last))
            patch.setattr(output, "shutil", SimpleNamespace(rmtree=dying(shutil.rmtree, calls, last)))
            capture(sources[1], same, overwrite)
            break
        other = Path(shutil.copytree(same, tmp_path / f"other{last}"))
        for source, folder in ((sources[1], same), (sources[0], other)):
            try:
                capture(source, folder, overwrite)
            except InputError as error:
                assert "already holds" in str(error) and not overwrite
                if folder == other:
                    continue
            assert origins(folder) == {source.name} and sorted(os.listdir(folder)) == RESULTS
    assert last > 5


@pytest.mark.parametrize("name", [".", "link", "new/deeper"])
def test_any_way_of_naming_the_output_folder_works_and_fails_cleanly(sources, tmp_path, quick, monkeypatch, name):
    (tmp_path / "notes.mp4").write_text("no video")
    (real := tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to(real)
    monkeypatch.chdir(real if name == "." else tmp_path)
    with pytest.raises(InputError, match="can't be read as a video"):
        capture(tmp_path / "notes.mp4", name)
    assert sorted(os.listdir(tmp_path)) == ["link", "notes.mp4", "real"] and os.listdir(real) == []
    capture(sources[0], name)
    assert sorted(os.listdir(name)) == RESULTS


def test_an_output_that_is_no_folder_is_refused(sources, tmp_path):
    (tmp_path / "file").write_text("mine")
    (tmp_path / "dangling").symlink_to("gone")
    for name in ("file", "dangling", "file/within"):
        with pytest.raises(InputError, match=r"--output-dir .* (is not a folder|can't be written)"):
            capture(sources[0], tmp_path / name, overwrite=True)


@pytest.mark.parametrize("name", ["images/mine.txt", "images_2/frame_00001.jpg", "transforms.json"])
def test_what_the_folder_holds_is_only_replaced_with_overwrite(sources, tmp_path, quick, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    for each in (name, "notes.txt"):
        (tmp_path / each).write_text("mine")
    (tmp_path / "notes.mp4").write_text("no video")
    before = contents(tmp_path)
    with pytest.raises(InputError, match=f"already holds {Path(name).parts[0]}.*--overwrite"):
        capture(sources[0], tmp_path)
    with pytest.raises(InputError, match="can't be read as a video"):
        capture(tmp_path / "notes.mp4", tmp_path, overwrite=True)
    assert contents(tmp_path) == before
    capture(sources[0], tmp_path, overwrite=True)
    assert sorted(os.listdir(tmp_path)) == sorted([*RESULTS, "notes.mp4", "notes.txt"]) and origins(tmp_path) == {"a"}


def test_overwrite_deletes_neither_the_source_nor_what_a_link_leads_to(sources, tmp_path, quick):
    photos = Path(shutil.copytree(sources[0], tmp_path / "out/images"))
    (tmp_path / "alias").symlink_to(photos)
    for source in (photos, photos.parent, tmp_path / "alias"):
        with pytest.raises(InputError, match="which holds the source"):
            capture(source, photos.parent, overwrite=True)
    (tmp_path / "other").mkdir()
    (tmp_path / "other/images").symlink_to(photos)
    capture(photos, tmp_path / "other", overwrite=True)
    assert contents(photos) == contents(sources[0]) and origins(tmp_path / "other") == {"a"}


def test_a_wrong_source_leaves_an_earlier_try_alone(sources, tmp_path, monkeypatch):
    monkeypatch.setattr(mapping, "_command", lambda: [sys.executable, "-c", "raise MemoryError"])
    with pytest.raises(InputError, match=r"COLMAP stopped \(MemoryError\)"):
        capture(sources[0], tmp_path / "out")
    before = contents(tmp_path / "out")
    (tmp_path / "notes.mp4").write_text("no video")
    with pytest.raises(InputError, match="can't be read as a video"):
        capture(tmp_path / "notes.mp4", tmp_path / "out")
    assert contents(tmp_path / "out") == before != {}


def test_an_earlier_captures_copies_are_not_taken_for_more_photos(sources, earlier, tmp_path, quick):
    shutil.copytree(earlier, tmp_path / "first")
    (tmp_path / "first/images_2").mkdir()
    Image.new("RGB", (8, 8)).save(tmp_path / "first/images_2/frame_00001.jpg")
    copies = sorted(tmp_path.glob("first/images/*"))
    assert list_photos(tmp_path / "first") == list_photos(tmp_path / "first/images") == copies
    shutil.copytree(sources[1], tmp_path, dirs_exist_ok=True)
    for _ in range(2):
        assert list_photos(tmp_path) == sorted(tmp_path.glob("b*.png"))
        capture(tmp_path, tmp_path, overwrite=True)
        assert origins(tmp_path) == {"b"}
