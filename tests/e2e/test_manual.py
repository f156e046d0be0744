"""Every command that the manual shows is accepted as typed, and its examples run on what a release stored."""

import functools
import importlib
import re
import shlex
import sys
from types import SimpleNamespace

import pytest
import torch
import tyro
from commands import run
from materials import measured_fields, tensor_file
from released_archives import ARCHIVES, unpack
from results_page import MANUAL

from hardmine_nerf.cli import main
from hardmine_nerf.training import scoring

TEXT = "".join(page.read_text("utf8") for page in (MANUAL.parent / "README.md", *sorted(MANUAL.glob("*.md"))))
LINES = "".join(re.findall(r"```sh\n(.*?)```", TEXT, re.DOTALL)).replace("\\\n", "").splitlines()
COMMANDS = sorted({tuple(shlex.split(line, comments=True)) for line in LINES if re.match("ns-|hardmine-nerf ", line)})
TOOLS = {
    "ns-eval": ("eval", "ComputePSNR"),
    "ns-render": ("render", "Commands"),
    "ns-export": ("exporter", "Commands"),
    "ns-viewer": ("viewer.run_viewer", "RunViewer"),
}


def commands_of(*programs):
    return pytest.mark.parametrize("words", [words for words in COMMANDS if words[0] in programs], ids=" ".join)


@commands_of("ns-train")
def test_ns_train_takes(words):
    import nerfstudio.scripts.train  # noqa: F401  Its other modules only import in this one's order.
    from nerfstudio.configs.method_configs import all_methods

    default = all_methods[words[1]]
    flags = tyro.conf.SuppressFixed[tyro.conf.FlagConversionOff[type(default)]]
    assert tyro.cli(flags, default=default, args=words[2:]).method_name == words[1]


@commands_of(*TOOLS)
def test_nerfstudios_tools_take(words):
    module, name = TOOLS[words[0]]
    flags = getattr(importlib.import_module(f"nerfstudio.scripts.{module}"), name)
    assert tyro.cli(tyro.conf.FlagConversionOff[flags], args=words[1:]).load_config.name in ("CONFIG", "config.yml")


@commands_of("hardmine-nerf")
def test_our_command_takes(words, monkeypatch):
    def parse_only(commands, parse=tyro.extras.subcommand_cli_from_dict, **options):
        idle = {name: functools.wraps(each)(lambda *_, _name=name, **__: _name) for name, each in commands.items()}
        return parse(idle, **options)

    monkeypatch.setattr(tyro.extras, "subcommand_cli_from_dict", parse_only)
    monkeypatch.setattr(main, "exit_on_interrupt", lambda: None)
    monkeypatch.setattr(sys, "argv", list(words))
    with pytest.raises(SystemExit) as ended:
        main.main()
    assert ended.value.code == words[1]


def test_the_scene_example_runs(cpu, tmp_path, monkeypatch):
    unpack(ARCHIVES / "0.2.0.tar.xz", tmp_path)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "hardmine-ngp.nerf").rename("toy.nerf")
    (program,) = re.findall(r"```python\n([^`]*load_scene\(\"toy.nerf[^`]*)```", TEXT)
    exec(program, found := {})
    assert found["colour"].shape == (480, 640, 3) and found["opacity"].max() > 0.9


def example_with(word):
    (program,) = (each for each in re.findall(r"```python\n(.*?)```", TEXT, re.DOTALL) if word in each)
    return program


def test_the_material_example_runs(cpu, tmp_path, monkeypatch, capsys):
    (tmp_path / "paint.bsdf").write_bytes(tensor_file(measured_fields()))
    run("hardmine-nerf", "fit-brdf", "paint.bsdf", "--output-dir", "fit", "--steps", 8, cwd=tmp_path)
    monkeypatch.chdir(tmp_path)
    exec(example_with("load_brdf"), {})
    assert re.search(r"tensor\(\[\[\d.*, \d.*, \d.*\]\]\)", capsys.readouterr().out)


def test_the_loss_example_runs(monkeypatch):
    monkeypatch.setattr(scoring, "LOSSES", dict(scoring.LOSSES))
    exec(example_with("@loss"), dict(vars(scoring)))
    one_ray = SimpleNamespace(weights=torch.tensor([0.2, 0.3]), sum_by_ray=torch.sum)
    assert scoring.LOSSES["opacity"](one_ray) == 0.25
