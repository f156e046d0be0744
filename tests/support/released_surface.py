"""Notes the flags, signatures and config classes of the installed release, for later ones to keep.

python tests/support/released_surface.py [FILE]
"""

import dataclasses
import inspect
import json
import pkgutil
import re
import sys
from importlib.metadata import version
from pathlib import Path

from commands import run
from released_archives import ARCHIVES
from released_runs import METHODS

COMMANDS = [f"ns-train {method}" for method in METHODS]
COMMANDS += [f"hardmine-nerf {name}" for name in ("demo", "doctor", "fit-brdf", "capture", "export")]
CALLABLES = [
    "hardmine_nerf:load_scene",
    *(f"hardmine_nerf.export.loaded:LoadedScene.{name}" for name in ("render", "opening_view")),
    *(f"hardmine_nerf.mining.wrapper:{name}" for name in ("SampleMiner", "SampleMiner.forward", "gradient_norm")),
    *(f"hardmine_nerf.brdf.neural:{name}" for name in ("load_brdf", "NeuralBrdf.__call__", "NeuralBrdf.save")),
]


def flags_of(command):
    """Each with its choices, if it has any."""
    shown = run(*command.split(), "--help", COLUMNS="160")
    cells = (cell.strip() for cell in re.split("[│\n]", shown))
    rows = (re.match(r"((?:-h, )?--\S.*?)(?:  |$)", cell) for cell in cells)
    found = (
        pair for row in rows if row for pair in re.findall(r"(?:^|, )(--[\w.-]+)(?: \{([\w,.-]+)\}(?!\|))?", row[1])
    )
    return {flag: sorted(filter(None, choices.split(","))) for flag, choices in found}


def signature_of(path):
    """Each parameter's name, its kind, and whether it has a default."""
    parameters = inspect.signature(pkgutil.resolve_name(path)).parameters.values()
    return [[each.name, each.kind.name, each.default is not each.empty] for each in parameters]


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
    return {
        "flags": {command: flags_of(command) for command in COMMANDS},
        "signatures": {path: signature_of(path) for path in CALLABLES},
        "classes": {path: names for config in configs for path, names in classes_in(config).items()},
    }


if __name__ == "__main__":
    target = Path(sys.argv[1]) if sys.argv[1:] else ARCHIVES / f"{version('hardmine-nerf')}-surface.json"
    text = json.dumps(surface(), indent=1)
    with target.open("x") as file:
        file.write(re.sub(r"\s+(?=[\]\[]|true|false|\"[^\"]*\"[,\n])", "", text) + "\n")
