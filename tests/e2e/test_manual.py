"""Every command that the manual shows is accepted as typed, and its examples run on what a release stored."""

import argparse
import dataclasses
import functools
import importlib
import os
import re
import runpy
import shlex
import subprocess
import sys
from importlib.metadata import metadata
from types import SimpleNamespace

import pytest
import torch
import tyro
from commands import run
from manual import COMMANDS, PAGES, ROOT, TEXT, commands_of
from materials import measured_fields, tensor_file
from released_archives import ARCHIVES, unpack
from results_page import MANUAL, read_records

from hardmine_nerf.cli import main
from hardmine_nerf.cli.help import command_help
from hardmine_nerf.training import scoring

RECORDED = sorted(
    {each["command"].partition("python ")[2] for records in read_records(MANUAL).values() for each in records}
)
TOOLS = {
    "ns-eval": ("eval", "ComputePSNR"),
    "ns-render": ("render", "Commands"),
    "ns-export": ("exporter", "Commands"),
    "ns-viewer": ("viewer.run_viewer", "RunViewer"),
}


def test_no_command_is_left_out():
    """Ray's, and their `export`, are run by test_two_hosts.py. pip and uv are by scripts/check_install."""
    scripts = {f"scripts/{name}" for name in ("demo", "test", "check_install")}
    covered = {"ns-train", *TOOLS, "hardmine-nerf", "python", *scripts, "ray", "export", "pip", "uv"}
    assert [words for words in COMMANDS if words[0] not in covered] == []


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


class ParsedError(Exception):
    """Ends a command that has accepted its arguments."""


def assert_accepted(words, start, monkeypatch):
    def stop(*_, **__):
        raise ParsedError

    def idle(function):
        return functools.wraps(function)(functools.partial(stop))

    cli, from_dict, parse_args = tyro.cli, tyro.extras.subcommand_cli_from_dict, argparse.ArgumentParser.parse_args
    monkeypatch.setattr(tyro, "cli", lambda function, **options: cli(idle(function), **options))
    monkeypatch.setattr(
        tyro.extras,
        "subcommand_cli_from_dict",
        lambda commands, **options: from_dict({name: idle(each) for name, each in commands.items()}, **options),
    )
    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", lambda parser: stop(parse_args(parser)))
    monkeypatch.setattr(sys, "argv", list(words))
    monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(ParsedError):
        start()


@commands_of("hardmine-nerf", "scripts/demo")
def test_our_command_takes(words, monkeypatch):
    monkeypatch.setattr(main, "exit_on_interrupt", lambda: None)
    typed = ["hardmine-nerf", "demo", *words[1:]] if words[0] == "scripts/demo" else words
    assert_accepted(typed, main.main, monkeypatch)


@pytest.mark.parametrize("line", [*(shlex.join(words[1:]) for words in COMMANDS if words[0] == "python"), *RECORDED])
def test_a_script_takes(line, monkeypatch):
    """The results page shortens the commands of its records."""
    words = shlex.split(line)
    assert_accepted(words, lambda: runpy.run_path(str(ROOT / words[0]), run_name="__main__"), monkeypatch)


@commands_of("scripts/demo", "scripts/test", "scripts/check_install")
def test_a_shell_script_can_start(words):
    assert os.access(ROOT / words[0], os.X_OK)
    subprocess.run(["bash", "-n", ROOT / words[0]], check=True)
    assert all((ROOT / word).exists() for word in words if word.startswith("tests/"))


def test_every_extra_exists():
    assert set(re.findall(r"\.\[(\w+)\]", TEXT)) <= set(metadata("hardmine-nerf").get_all("Provides-Extra"))


def flags_in(config, prefix="--"):
    for field in dataclasses.fields(config):
        yield (flag := prefix + field.name.replace("_", "-"))
        if dataclasses.is_dataclass(value := getattr(config, field.name, None)):
            yield from flags_in(value, f"{flag}.")


def test_every_flag_in_the_prose_exists():
    import nerfstudio.scripts.train  # noqa: F401
    from nerfstudio.configs.method_configs import all_methods
    from nerfstudio.scripts import exporter, render

    ours = [each for each in all_methods.values() if type(each).__module__.startswith("hardmine_nerf")]
    parser = all_methods["hardmine-ngp"].pipeline.datamanager.dataparser
    tools = (render.RenderInterpolated, render.RenderCameraPath, render.DatasetRender, exporter.ExportPointCloud)
    known = {flag for config in (*ours, parser, *tools) for flag in flags_in(config)} | {"--help"}
    known |= set(re.findall(r"--[\w-]+", "".join(command_help(*each) for each in main.COMMANDS.items())))
    prose = "".join(text for name, text in PAGES.items() if name != "results.md")
    named = set(re.findall(r"`(--[\w.-]*\w)[` ]", prose)) - {"--pipeline.losses.opacity"}  # The example's own.
    assert len(named) > 50 and named - known == set()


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
