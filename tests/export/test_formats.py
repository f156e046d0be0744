"""The table of formats."""

import subprocess
import sys

from exported import made

_NEW_FORMAT = """
from dataclasses import dataclass

from hardmine_nerf.export.formats.interface import Format


@dataclass
class Options:
    greeting: str = "Hello"


def write(source, path, options):
    path.write_text(f"{options.greeting}, {source.scene_file(None).header.name}")


FORMAT = Format(".txt", "a greeting", (Options,), write, lambda path: False)
"""


def test_a_new_format_is_one_file_and_one_line(tmp_path):
    (tmp_path / "greeting.py").write_text(_NEW_FORMAT)
    (tmp_path / "a.nerf").write_bytes(made()[0].to_bytes())
    code = (
        "from hardmine_nerf.export import formats; formats.__path__.append('.'); formats.MODULES.append('greeting'); "
    )
    code += "from hardmine_nerf.cli.main import main; main()"
    flags = ["--load-config", "a.nerf", "--output", "a.txt", "--greeting", "Hi"]
    said = subprocess.check_output([sys.executable, "-c", code, "export", *flags], cwd=tmp_path, text=True)
    assert (tmp_path / "a.txt").read_text() == "Hi, a" and "Wrote a.txt" in said
