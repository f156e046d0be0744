"""Every class that a stored config.yml names stays importable, and still has each stored setting."""

import dataclasses
import tarfile

import pytest
import yaml
from released_archives import ARCHIVES


def unknown_settings(config):
    if isinstance(config, type) or not dataclasses.is_dataclass(config):
        return []
    own = vars(config).keys() - {each.name for each in dataclasses.fields(config)}
    return [*own, *(name for value in vars(config).values() for name in unknown_settings(value))]


@pytest.mark.parametrize("path", sorted(ARCHIVES.glob("*.tar.xz")), ids=lambda path: path.name)
def test_nerfstudio_reads_every_stored_config(path):
    import nerfstudio.scripts.train  # noqa: F401  Its other modules only import in this one's order.

    with tarfile.open(path) as archive:
        texts = [archive.extractfile(each).read() for each in archive if each.name.endswith("config.yml")]
    assert len(texts) >= (2 if "results" in path.name else 5)
    for text in texts:
        config = yaml.load(text, yaml.Loader)
        assert config._target.__module__.startswith("hardmine_nerf.studio.") and unknown_settings(config) == []
