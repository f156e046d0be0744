"""The entry point of `hardmine-nerf`."""

import sys

import tyro

from hardmine_nerf.cli.demo import demo
from hardmine_nerf.cli.doctor import doctor


def main() -> None:
    sys.exit(tyro.extras.subcommand_cli_from_dict({"demo": demo, "doctor": doctor}, prog="hardmine-nerf"))
