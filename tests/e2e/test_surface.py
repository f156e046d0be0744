"""Programs and commands written for an earlier release keep working."""

import dataclasses
import json
import pkgutil

import pytest
from released_archives import ARCHIVES
from released_surface import COMMANDS, flags_of, signature_of

RELEASES = [json.loads(path.read_text()) for path in sorted(ARCHIVES.glob("*-surface.json"))]


@pytest.mark.parametrize("command", COMMANDS)
def test_every_released_flag_and_choice_is_still_taken(command):
    now, pinned = flags_of(command), [each["flags"][command] for each in RELEASES if command in each["flags"]]
    assert RELEASES and "--help" in now
    for flags in pinned:
        assert sorted(flags.keys() - now.keys()) == []
        assert [flag for flag, choices in flags.items() if now[flag] and set(choices) - set(now[flag])] == []


@pytest.mark.parametrize("release", RELEASES)
def test_released_calls_still_fit_their_signatures(release):
    assert release["flags"].keys() <= set(COMMANDS)
    for path, then in release["signatures"].items():
        now = signature_of(path)
        for (name, kind, optional), current in zip(then, now[: len(then)], strict=True):
            assert current[:2] == [name, kind] and current[2] >= optional, path
        assert all(optional for _, _, optional in now[len(then) :]), path


@pytest.mark.parametrize("release", RELEASES)
def test_every_class_that_a_config_names_imports_with_its_settings(release):
    import nerfstudio.scripts.train  # noqa: F401  Its other modules only import in this one's order.

    for path, settings in release["classes"].items():
        kind = pkgutil.resolve_name(path)
        assert not settings or set(settings) <= {each.name for each in dataclasses.fields(kind)}, path
