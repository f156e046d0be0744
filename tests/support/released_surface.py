"""Notes the config classes of the installed release, for later ones to keep.

python tests/support/released_surface.py [FILE]
"""

import dataclasses
import json
import re
import sys
from importlib.metadata import version
from pathlib import Path

from released_archives import ARCHIVES
from released_runs import METHODS


def classes_in(config):
    """Those of ours that config.yml names, with the settings of each."""
    if isinstance(config, type):
        return {f"{config.__module__}:{config.__name__}": []} if "hardmine" in config.__module__ else {}
    if not dataclasses.is_dataclass(config):
        return {}
    found = dict.fromkeys(classes_in(type(config)), sorted(each.name for each in dataclasses.fields(config)))
    for value in vars(config).values():
        found |= classes_in(value)
    return found


def surface():
    from nerfstudio.configs.method_configs import all_methods

    from hardmine_nerf.studio.federated.datamanager import NoCaptureConfig

    configs = [NoCaptureConfig(), *(all_methods[method] for method in METHODS)]
    return {"classes": {path: names for config in configs for path, names in classes_in(config).items()}}


if __name__ == "__main__":
    target = Path(sys.argv[1]) if sys.argv[1:] else ARCHIVES / f"{version('hardmine-nerf')}-surface.json"
    text = json.dumps(surface(), indent=1)
    with target.open("x") as file:
        file.write(re.sub(r"\s+(?=[\]\[]|true|false|\"[^\"]*\"[,\n])", "", text) + "\n")
