"""The entry point of `hardmine-nerf`."""

import sys

import tyro

from hardmine_nerf.cli.demo import demo
from hardmine_nerf.cli.doctor import doctor
from hardmine_nerf.cli.fit_brdf import fit_brdf
from hardmine_nerf.settings import InputError


def main() -> None:
    commands = {"demo": demo, "doctor": doctor, "fit-brdf": fit_brdf}
    try:
        sys.exit(tyro.extras.subcommand_cli_from_dict(commands, prog="hardmine-nerf"))  # type: ignore[arg-type]
    except InputError as error:
        sys.exit(f"Error: {error}.")
