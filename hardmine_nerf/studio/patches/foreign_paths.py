"""config.yml names the class of each path, and Python refuses to make another system's."""

import os
from pathlib import Path
from typing import Any

import yaml

PYTHON_TAG = "tag:yaml.org,2002:python/"


def construct_path(loader: Any, node: yaml.Node) -> Path:
    parts = loader.construct_sequence(node)
    if parts and isinstance(parts[0], str) and parts[0].endswith("\\"):  # A drive or a share.
        parts[0] = parts[0] if os.name == "nt" else "/" + parts[0].replace("\\", "/").strip("/")
    return Path(*parts)


def read_paths_of_other_systems() -> None:
    """With the loader that Nerfstudio's commands use."""
    foreign = "PosixPath" if os.name == "nt" else "WindowsPath"
    yaml.Loader.add_constructor(f"{PYTHON_TAG}object/apply:pathlib.{foreign}", construct_path)
