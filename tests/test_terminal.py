"""Help, bars and estimates."""

import io
import re

import numpy as np
import pytest

from hardmine_nerf.cli.help import command_help, overview
from hardmine_nerf.cli.main import COMMANDS
from hardmine_nerf.progress import Bar, Estimate, diverted, duration


@pytest.mark.parametrize("columns", ["80", "250"])
@pytest.mark.parametrize("name", COMMANDS)
def test_help_starts_with_an_example_and_the_flags_that_matter(name, columns, monkeypatch):
    monkeypatch.setenv("COLUMNS", columns)
    shown = command_help(name, COMMANDS[name])
    main, rest = shown.partition("What matters most:")[2].split("The rest:")
    assert re.match(rf"Examples?:\n  hardmine-nerf {name}", shown) and not re.search("None|FLOAT|--no-|---", shown)
    assert tuple(re.findall(r"^  (--\S+)", main, re.MULTILINE)) == COMMANDS[name].main_flags and "--verbose" in rest


def test_the_overview_starts_with_scan_and_names_the_middle_step():
    assert re.match(r"Example:\n  hardmine-nerf scan .*capture.*ns-train.*export", overview(COMMANDS), re.DOTALL)


def test_an_estimate_is_steady_through_a_slow_start_and_uneven_steps():
    times = 1.5 + np.cumsum(np.random.default_rng(0).exponential(0.24, 1000))
    estimate, ends = Estimate(), []
    estimate.add(0, 0)
    for done, now in enumerate(times[:-20], 1):
        estimate.add(done / len(times), now)
        ends += [now + left] if (left := estimate.seconds_left(now)) else []
    assert len(ends) > 900 and np.abs(np.divide(ends, times[-1]) - 1).max() < 0.4
    assert np.abs(np.diff(ends)).max() < 0.03 * times[-1]


def test_durations_are_rounded():
    assert list(map(duration, (0.2, 23, 59, 96, 400, 4000))) == [
        *("1 s", "25 s", "1 min", "1 min 40 s", "7 min", "1 h 7 min")
    ]


def test_only_a_terminal_gets_a_bar_and_diverted_lines_stay_off_it(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    for is_terminal in (True, False):
        screen, log = io.StringIO(), io.StringIO()
        screen.isatty = lambda answer=is_terminal: answer
        monkeypatch.setattr("sys.stdout", screen)
        with diverted(log), Bar("Reading [red]") as bar:
            bar.show(0.5)
            print("a detail")
        assert log.getvalue() == "a detail\n" and "detail" not in screen.getvalue()
        assert "Reading [red]" in screen.getvalue() if is_terminal else not screen.getvalue()
