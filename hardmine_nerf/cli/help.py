"""Lays out `--help`: an example, the few flags that matter, and then the rest, with the texts that tyro gives them."""

import io
import os
import re
import shutil
import textwrap
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout, suppress
from typing import Any, NamedTuple

import tyro

PROGRAM = "hardmine-nerf"
MARKERS = (tyro.conf.DisallowNone, tyro.conf.PositionalMetavarFromFieldName)
_INDENT, _MOST_COLUMNS = 26, 100
_TYPES = {"FLOAT": "NUMBER", "INT": "N", "STR": "TEXT"}
_VERBOSE = "--verbose", "Also show the technical details."
_STEP_BY_STEP = """\
  hardmine-nerf capture toy.mp4 --output-dir toy
  ns-train hardmine-ngp --data toy --max-seconds 120
  hardmine-nerf export outputs/toy --output toy.html"""


class Command(NamedTuple):
    function: Callable[..., Any]
    examples: tuple[str, ...]
    """What follows the command's name."""
    main_flags: tuple[str, ...] = ()

    @property
    def summary(self) -> str:
        return " ".join((self.function.__doc__ or "").partition("\n\n")[0].split())


def overview(commands: Mapping[str, Command]) -> str:
    first, command = next(iter(commands.items()))
    return "\n\n".join(
        [
            f"Example:\n  {PROGRAM} {first} {command.examples[0]}",
            _section(
                "Commands", [(name, each.summary.partition(". ")[0].rstrip(".")) for name, each in commands.items()], 13
            ),
            f"The same in steps, with Nerfstudio's ns-train in the middle:\n{_STEP_BY_STEP}",
            f"`{PROGRAM} COMMAND --help` has each one's flags.",
        ]
    )


def command_help(name: str, command: Command) -> str:
    entries = _entries(command.function)
    main = [each for each in entries if not each[0].startswith("-")]
    main += [each for flag in command.main_flags for each in entries if each[0].split()[0] == flag]
    examples = "".join(f"\n  {PROGRAM} {name} {example}".rstrip() for example in command.examples)
    return "\n\n".join(
        [
            f"Example{'s' * (len(command.examples) > 1)}:{examples}",
            textwrap.fill(command.summary, _columns()),
            _section("What matters most", main),
            _section("The rest", [*(each for each in entries if each not in main), _VERBOSE]),
        ]
    )


def _entries(function: Callable[..., Any]) -> list[tuple[str, str]]:
    """Each argument's form and text. Where tyro can't draw boxes, it rules a line under each heading."""
    columns, os.environ["COLUMNS"] = shutil.get_terminal_size().columns, "120"  # A wider list has two columns.
    with redirect_stdout(io.StringIO()) as shown, suppress(SystemExit):
        tyro.cli(function, args=["--help"], config=MARKERS)
    os.environ["COLUMNS"] = str(columns)
    entries: list[list[str]] = []
    for line in map(str.rstrip, shown.getvalue().partition("---")[2].splitlines()):
        if re.match(r"  \S", line):
            entries.append([*re.split(r" {2,}", line.strip(), maxsplit=1), ""])
        elif line.startswith("   ") and entries:
            entries[-1].append(line)
    return [_plain(form, " ".join(" ".join(texts).split())) for form, *texts in entries if not form.startswith("-h,")]


def _plain(form: str, text: str) -> tuple[str, str]:
    if not text.endswith("(default: True)"):
        form = re.sub(r", --no-\S+", "", form)
    form = re.sub(r"\[?(\w+) \[\1 \.\.\.\]\]?", r"\1...", form)
    form = form.replace("[SOURCES]", "SOURCE...")  # tyro doesn't show that a positional argument is a list.
    form = re.sub(r"\b(FLOAT|INT|STR)\b", lambda found: _TYPES[found[0]], form)
    return form, re.sub(r" ?\((default: ?(None|False|)|repeatable)\)$", "", text)


def _section(title: str, entries: list[tuple[str, str]], indent: int = _INDENT) -> str:
    lines = [f"{title}:"]
    for form, text in entries:
        first, *rest = textwrap.wrap(text, _columns() - indent, break_on_hyphens=False) or [""]
        fits = len(form) + 4 <= indent
        lines += [f"  {form:{indent - 2}}{first}".rstrip() if fits else f"  {form}\n{'':{indent}}{first}"]
        lines += [f"{'':{indent}}{line}" for line in rest]
    return "\n".join(lines)


def _columns() -> int:
    return min(max(shutil.get_terminal_size().columns - 1, 50), _MOST_COLUMNS)
