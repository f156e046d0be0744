"""Which run a path stands for, and which flags go with which outputs."""

import os
from pathlib import Path

import numpy as np
import pytest
import tyro
from exported import HEADER, made
from PIL import Image

from hardmine_nerf.cli.export import export
from hardmine_nerf.cli.finding_runs import find_run
from hardmine_nerf.export.scene_file import read_scene_file
from hardmine_nerf.settings import InputError


@pytest.fixture
def typed(cpu, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("s.nerf").write_bytes(made()[0].to_bytes())
    return lambda line: tyro.cli(export, args=line.split())


def stored_run(folder, saved=None):
    (folder / "nerfstudio_models").mkdir(parents=True)
    config = f"!!python/object:hardmine_nerf.studio.run_config.Config\nmethod_name: {folder.parent.name}"
    (folder / "config.yml").write_text(config)
    if saved:
        (checkpoint := folder / "nerfstudio_models/step-000000001.ckpt").touch()
        os.utime(checkpoint, (saved, saved))
    return folder / "config.yml"


def test_a_folder_stands_for_its_latest_run_that_can_be_exported(tmp_path):
    toy = tmp_path / "out [1]/toy"
    stored_run(toy / "hardmine-ngp/2026-01-01_100000", saved=900)  # Copied last.
    latest = stored_run(toy / "ensemble-nerf/2026-01-02_100000", saved=100)
    stored_run(toy / "hardmine-nerfacto/2026-01-03_100000", saved=200)
    untrained = stored_run(toy / "hardmine-ngp/2026-01-04_100000")
    assert {find_run(each) for each in (toy.parent, toy, latest.parent, latest)} == {latest}
    assert find_run(untrained.parent) == untrained
    named = stored_run(toy / "hardmine-ngp/again", saved=1000)
    assert find_run(toy) == named
    stored_run(toy.parent / "fox/hardmine-ngp/a", saved=5)
    with pytest.raises(InputError, match="holds 2 experiments"):
        find_run(toy.parent)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("s.nerf --output a.html --crop 1", "--crop doesn't apply to a.html"),
        ("s.nerf --output a.html a.png --height-metres 2", "--height-metres doesn't apply to a.html or a.png"),
        ("s.nerf --output a.html --capture-coordinates", "--capture-coordinates doesn't apply"),
        ("s.nerf --output a.nerf --capture-coordinates --height-metres 2", "can't go with"),
        ("s.nerf --output a.html --max-steps 5", "draws the field"),
        ("s.nerf --output a.png --max-splats 500", "gives no splats"),
        ("s.nerf --output a.nerf --megabytes 1", "already quantised"),
        ("s.nerf --output a.html a.nerf --subject", "--subject doesn't apply to a.nerf"),
        ("s.nerf --output a.html --up sky", "--up must be one of top"),
        ("s.nerf --output a.html a.spz", "a.spz needs splats"),
        ("s.nerf --output a.html s.nerf/b.png", "can't be written"),
        ("s.nerf --output a.html ./a.html", "twice"),
        ("--output a.html s.nerf", "Name the run and then the files"),
        ("s.nerf --load-config s.nerf --output a.html", "Name one run"),
        (". --output a.html", "holds no trained run"),
    ],
)
def test_nothing_is_written_unless_all_is_in_order(typed, line, message):
    with pytest.raises(InputError, match=message):
        typed(line)
    assert os.listdir() == ["s.nerf"]


def test_a_flag_goes_to_the_outputs_that_take_it(typed, capsys):
    typed("s.nerf --output a.png --output a.nerf --height 18 --name B --up minus-y")
    assert "--height applies only to a.png." in capsys.readouterr().out
    header = read_scene_file(Path("a.nerf")).header
    assert (header.name, header.up, Image.open("a.png").size) == ("B", (0, -1, 0), (32, 18)) and HEADER.up != header.up


def test_a_picture_is_ours_until_it_is_retouched(typed):
    from PIL.PngImagePlugin import PngInfo

    for _ in range(2):
        typed("s.nerf --output a.png --height 16")
    with Image.open("a.png") as picture:
        (text := PngInfo()).add_text("Software", picture.info["Software"])
        retouched = Image.fromarray(255 - np.asarray(picture))
    retouched.save("a.png", pnginfo=text)
    with pytest.raises(InputError, match="--overwrite"):
        typed("s.nerf --output a.png --height 16")
