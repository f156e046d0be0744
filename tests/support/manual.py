"""The manual's pages, and the commands in them."""

import re
import shlex

import pytest
from results_page import MANUAL

ROOT = MANUAL.parent
PAGES = {page.name: page.read_text("utf8") for page in (ROOT / "README.md", *sorted(MANUAL.glob("*.md")))}
TEXT = "".join(PAGES.values())
LINES = "".join(re.findall(r"```sh\n(.*?)```", TEXT, re.DOTALL)).replace("\\\n", "").splitlines()
LINES += re.findall(r"`((?:hardmine-nerf (?:capture|doctor)|scripts/test) [^`]+)`", TEXT)
COMMANDS = sorted({tuple(shlex.split(line, comments=True)) for line in LINES} - {()})


def commands_of(*programs):
    return pytest.mark.parametrize("words", [words for words in COMMANDS if words[0] in programs], ids=" ".join)
