"""The entry point of `hardmine-nerf`. Each command imports torch only once it runs, so that help comes at once."""

import argparse
import os
import sys

import tyro

from hardmine_nerf.cli.capture import capture
from hardmine_nerf.cli.demo import demo
from hardmine_nerf.cli.doctor import doctor
from hardmine_nerf.cli.export import export
from hardmine_nerf.cli.fit_brdf import fit_brdf
from hardmine_nerf.cli.help import MARKERS, PROGRAM, Command, command_help, overview
from hardmine_nerf.cli.scan import scan
from hardmine_nerf.interrupts import exit_on_interrupt, raise_if_interrupted
from hardmine_nerf.progress import VERBOSE
from hardmine_nerf.settings import InputError
from hardmine_nerf.teardown import freeze_imports

COMMANDS = {
    "scan": Command(scan, ("toy.mp4", "photos --minutes 10 --subject"), ("--minutes", "--subject", "--output-dir")),
    "capture": Command(capture, ("toy.mp4 --output-dir toy",), ("--output-dir", "--frames")),
    "export": Command(
        export,
        ("toy-scan --output toy.ply orbit.mp4", "toy-scan --output toy.glb --subject --height-metres 0.2"),
        ("--output", "--subject", "--height-metres", "--up"),
    ),
    "doctor": Command(doctor, ("", "toy")),
    "demo": Command(demo, ("--max-seconds 30",), ("--max-seconds", "--output-dir")),
    "fit-brdf": Command(fit_brdf, ("brushed-metal", "textures --output-dir fit"), ("--output-dir", "--max-seconds")),
}


def main() -> None:
    exit_on_interrupt()
    freeze_imports()
    shared = argparse.ArgumentParser(PROGRAM, add_help=False, allow_abbrev=False)
    shared.add_argument("-h", "--help", action="store_true")
    shared.add_argument("--verbose", action="store_true")
    flags, words = shared.parse_known_args()
    if flags.help or not words:
        text = command_help(words[0], COMMANDS[words[0]]) if words and words[0] in COMMANDS else overview(COMMANDS)
        sys.stdout.write(f"{text}\n")  # In one piece, as `head` may close the pipe after the first.
        sys.exit(0 if flags.help else 2)
    if flags.verbose:
        os.environ[VERBOSE] = "1"
    functions = {name: command.function for name, command in COMMANDS.items()}
    try:
        sys.exit(tyro.extras.subcommand_cli_from_dict(functions, prog=PROGRAM, args=words, config=MARKERS))
    except InputError as error:
        sys.exit(f"Error: {error}.")
    finally:
        raise_if_interrupted()
