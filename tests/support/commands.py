"""Runs console commands as typed, each in a process forked from one that has already imported Nerfstudio."""

import multiprocessing
import os
import resource
import signal
import sys
import tempfile
import threading
import time
from importlib.metadata import entry_points
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [f"nerfstudio.scripts.{name}" for name in ("train", "eval", "render", "viewer.run_viewer")]
)

SMALL = [
    "--pipeline.model.log2-hashmap-size=12",
    "--pipeline.model.max-res=96",
    "--pipeline.model.hidden-dim=32",
    "--pipeline.model.march-steps=48",
    "--pipeline.mining.samples-per-step=4000",
]
NO_VIEWER = ["--vis", "tensorboard"]


def _offline(event, arguments):
    if event == "urllib.Request":
        raise OSError("the tests are offline")


def _enter(words, output, folder, file_bytes, environment):
    os.chdir(folder)
    os.environ.update({"TORCH_HOME": str(Path(folder, "torch-home")), "COLUMNS": "200", **environment})
    for stream in (1, 2):
        os.dup2(output.fileno(), stream)
    sys.dont_write_bytecode = True  # Under a limit, Python would leave a truncated file for later imports.
    if file_bytes:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_bytes, resource.RLIM_INFINITY))
    sys.stdout.reconfigure(line_buffering=True)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell has its background jobs ignore it.
    sys.addaudithook(_offline)
    sys.modules["pycolmap"] = None  # As in conftest.py.
    sys.argv = words
    (command,) = entry_points(group="console_scripts", name=words[0])
    sys.exit(command.load()())


class Command:
    """Its output comes through a pipe, which a limit of `file_bytes` for its files doesn't affect."""

    def __init__(self, *words, cwd=None, file_bytes=None, **environment):
        self._scratch, self._said, self._reading = tempfile.TemporaryDirectory(), bytearray(), threading.Lock()
        self._pipe, output = _CONTEXT.Pipe(duplex=False)
        os.set_blocking(self._pipe.fileno(), False)
        arguments = ([str(word) for word in words], output, cwd or self._scratch.name, file_bytes, environment)
        self.process = _CONTEXT.Process(target=_enter, args=arguments)
        self.process.start()
        output.close()
        threading.Thread(target=self._keep_reading, daemon=True).start()

    def _keep_reading(self):
        while self._read():
            time.sleep(0.02)

    def _read(self):
        """False once the output has ended."""
        with self._reading:
            try:
                while not self._pipe.closed and (chunk := os.read(self._pipe.fileno(), 1 << 16)):
                    self._said += chunk
            except BlockingIOError:
                return True
            return False

    def close_output(self):
        with self._reading:
            self._pipe.close()

    def limit_files(self, size):
        resource.prlimit(
            self.process.pid, resource.RLIMIT_FSIZE, (size or resource.RLIM_INFINITY, resource.RLIM_INFINITY)
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.join()

    @property
    def output(self):
        self._read()
        return self._said.decode(errors="replace")

    def wait_until(self, condition, seconds=180):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline and (self.process.is_alive() or condition()), self.output
            time.sleep(0.01)

    def finish(self, seconds=400):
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
