"""The config.yml of any release can be read."""

import dataclasses
import json
import pkgutil

import pytest
from released_archives import ARCHIVES

from hardmine_nerf.migration.configs import migrate_model_settings

RELEASES = [json.loads(path.read_text()) for path in sorted(ARCHIVES.glob("*-surface.json"))]


@pytest.mark.parametrize("release", RELEASES)
def test_every_class_that_a_config_names_imports_with_its_settings(release):
    import nerfstudio.scripts.train  # noqa: F401  Its other modules only import in this one's order.

    for path, settings in release["classes"].items():
        kind = pkgutil.resolve_name(path)
        if path.endswith("ModelConfig"):
            settings = migrate_model_settings(dict.fromkeys(settings))
        assert not settings or set(settings) <= {each.name for each in dataclasses.fields(kind)}, path
