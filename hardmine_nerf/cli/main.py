"""The entry point of `hardmine-nerf`. Each command imports torch only once it runs, so that help comes at once."""

import sys

import tyro

from hardmine_nerf.cli.capture import capture
from hardmine_nerf.cli.demo import demo
from hardmine_nerf.cli.doctor import doctor
from hardmine_nerf.cli.export import export
from hardmine_nerf.cli.fit_brdf import fit_brdf
from hardmine_nerf.interrupts import exit_on_interrupt, raise_if_interrupted
from hardmine_nerf.settings import InputError


def main() -> None:
    exit_on_interrupt()
    commands = {"capture": capture, "export": export, "demo": demo, "doctor": doctor, "fit-brdf": fit_brdf}
    try:
        sys.exit(tyro.extras.subcommand_cli_from_dict(commands, prog="hardmine-nerf"))  # type: ignore[arg-type]
    except InputError as error:
        sys.exit(f"Error: {error}.")
    finally:
        raise_if_interrupted()
