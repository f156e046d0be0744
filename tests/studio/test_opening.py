"""Our own commands open every stored run, and run nothing that a file names."""

import dataclasses
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from nerfstudio.configs.dataparser_configs import dataparsers
from released_archives import ARCHIVES, unpack

from hardmine_nerf import checkpoints
from hardmine_nerf.cli.trained_runs import open_trained_run
from hardmine_nerf.settings import InputError
from hardmine_nerf.studio.runs import opening
from hardmine_nerf.studio.runs.config_file import read_config
from hardmine_nerf.studio.runs.opening import open_run, open_views

OWN_PARSER = "nerfstudio.data.dataparsers.nerfstudio_dataparser.NerfstudioDataParserConfig"


@pytest.fixture
def old_config(tmp_path):
    """Of a run whose checkpoint has no cameras, so that an export must read its capture."""
    unpack(ARCHIVES / "0.1.0.tar.xz", tmp_path)
    return tmp_path / "outputs/scene/hardmine-ngp/run/config.yml"


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.mkdir, (self.path,)


@pytest.mark.parametrize("name", ["garden.html", "config.yml"])
@pytest.mark.parametrize("tag", ["object/apply:os.mkdir", "object/new:pathlib.os.mkdir", "module:os"])
def test_a_tag_that_calls_something_is_refused(tmp_path, name, tag):
    head = "!!python/object:hardmine_nerf.studio.run_config.HardmineTrainerConfig"
    (tmp_path / name).write_text(f"{head}\ndata: !!python/{tag} ['{tmp_path / 'ran'}']\n")
    for opener in (open_trained_run, open_views):
        with pytest.raises(InputError, match=r"is neither the config\.yml"):
            opener(tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_a_target_is_neither_imported_nor_called(old_config, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    old_config.write_text(old_config.read_text().replace("python/name:", "python/name:planted."))
    assert len(open_run(old_config)[1]["poses"]) == len(open_views(old_config)[0]) > 2
    old_config.write_text(old_config.read_text().replace(OWN_PARSER, "planted.Parser"))
    with pytest.raises(InputError, match=r"names planted\.Parser"):
        open_run(old_config)


def test_no_pickle_is_loaded_from_a_capture_or_a_checkpoint(old_config, tmp_path):
    np.savez(tmp_path / "scene/train.npz", image_filenames=np.array([MakesFolder(tmp_path / "ran")]))
    minimal = "nerfstudio.data.dataparsers.minimal_dataparser.MinimalDataParserConfig"
    old_config.write_text(old_config.read_text().replace(OWN_PARSER, minimal))
    with pytest.raises(InputError, match="could run code"):
        open_trained_run(old_config)
    torch.save(MakesFolder(tmp_path / "ran"), next(old_config.parent.glob("*/*.ckpt")))
    with pytest.raises(InputError, match="not one of ours"):
        open_trained_run(old_config)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", sorted(dataparsers.keys() - {"minimal-parser"}))
def test_every_stock_parser_is_read_back(tmp_path, name):
    parser = dataclasses.replace(dataparsers[name], data=tmp_path)
    nested = yaml.dump(parser).replace("\n", "\n  ")
    (tmp_path / "config.yml").write_text(f"!!python/object:hardmine_nerf.studio.Run\nparser: {nested}")
    assert opening._rebuilt(read_config(tmp_path / "config.yml").parser, tmp_path) == parser


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_the_views_of_stored_runs_are_those_that_they_trained_on(tmp_path, release):
    for name, record in unpack(ARCHIVES / f"{release}-variants.tar.xz", tmp_path).items():
        config = tmp_path / record["place"] / "config.yml"
        views = dict(zip(("train", "test"), open_views(config), strict=True))
        found = {split: {view.file.image.stem: list(view.file.size) for view in own} for split, own in views.items()}
        assert found == {"train": {}, "test": {}} | record["splits"], name
        if saved := checkpoints.load(next(config.parent.glob("*/*.ckpt"))).get("capture"):
            torch.testing.assert_close(torch.stack([view.pose.flatten() for view in views["train"]]), saved[1])


def test_a_capture_that_is_gone_and_a_damaged_config_are_explained(old_config, tmp_path):
    shutil.rmtree(tmp_path / "scene")
    with pytest.raises(InputError, match="scene does not exist"):
        open_views(old_config)
    old_config.write_text(old_config.read_text().partition("\npipeline:")[0])
    with pytest.raises(InputError, match=r"is neither the config\.yml"):
        open_views(old_config)
