"""Runs console commands as typed, each in a process forked from one that has already imported Nerfstudio."""

import multiprocessing
import os
import sys
import tempfile
import time
from importlib.metadata import entry_points
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [f"nerfstudio.scripts.{name}" for name in ("train", "eval", "render", "viewer.run_viewer")]
)

SMALL = [
    "--pipeline.model.log2-table-size=12",
    "--pipeline.model.finest=96",
    "--pipeline.model.width=32",
    "--pipeline.model.march-steps=48",
    "--pipeline.mining.samples-per-step=4000",
]
NO_VIEWER = ["--vis", "tensorboard"]


def _offline(event, arguments):
    if event == "urllib.Request":
        raise OSError("the tests are offline")


def _enter(words, log, folder, environment):
    os.chdir(folder)
    os.environ.update(TORCH_HOME=str(Path(folder, "torch-home")), COLUMNS="200", **environment)
    with open(log, "a") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    sys.stdout.reconfigure(line_buffering=True)
    sys.addaudithook(_offline)
    sys.argv = words
    (command,) = entry_points(group="console_scripts", name=words[0])
    sys.exit(command.load()())


class Command:
    def __init__(self, *words, cwd=None, **environment):
        self._scratch = tempfile.TemporaryDirectory()
        self._log = Path(self._scratch.name, "log")
        self._log.touch()
        arguments = ([str(word) for word in words], self._log, cwd or self._scratch.name, environment)
        self.process = _CONTEXT.Process(target=_enter, args=arguments)
        self.process.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.join()

    @property
    def output(self):
        return self._log.read_text()

    def wait_until(self, condition, seconds=180):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline and (self.process.is_alive() or condition()), self.output
            time.sleep(0.01)

    def finish(self, seconds=900):
        with self:
            self.process.join(seconds)
            assert self.process.exitcode is not None, self.output
            return self.process.exitcode


def run(*words, **options):
    command = Command(*words, **options)
    assert command.finish() == 0, command.output
    return command.output


def refusal(*words, **options):
    """What a command says as it fails, without the boxes and line breaks."""
    command = Command(*words, **options)
    assert command.finish() != 0, command.output
    assert "Traceback" not in command.output, command.output
    return " ".join(command.output.replace("│", " ").split())


def _small_run_flags(output, name):
    return ["--output-dir", output, "--experiment-name", "e", "--timestamp", name, *SMALL]


def train_words(data, output, name, *flags):
    return ["ns-train", "hardmine-ngp", "--data", data, *_small_run_flags(output, name), *flags]


def federated_words(output, name, *flags):
    return ["ns-train", "federated-nerf", *_small_run_flags(output, name), *flags]


def run_folder(output, name):
    return output / "e" / "hardmine-ngp" / name


def checkpoint_of(folder):
    (path,) = (folder / "nerfstudio_models").glob("*.ckpt")
    return path
