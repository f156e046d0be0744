"""`hardmine-nerf export`: a trained scene as files that others can open."""

from dataclasses import field, make_dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import tyro

from hardmine_nerf.cli.finding_runs import find_run
from hardmine_nerf.export.formats.interface import SceneOptions
from hardmine_nerf.export.outputs import FORMATS, check_flags, check_outputs, write_outputs
from hardmine_nerf.settings import InputError

_ENDINGS = "; ".join(f"{ending}, {each.description}" for ending, each in FORMATS.items())
_KINDS = [SceneOptions, *dict.fromkeys(kind for each in FORMATS.values() for kind in each.options)]


class _LeftOut:
    """Marks a default, which tells it from the same value typed."""


def _defaults(kind: type) -> Any:
    plain = {name: value for name, value in vars(kind()).items() if type(value) in (int, float, str)}
    return kind(**{name: type("Default", (type(value), _LeftOut), {})(value) for name, value in plain.items()})


_Options: Any = make_dataclass(
    "Options",
    [
        (kind.__name__, Annotated[kind, tyro.conf.arg(name="")], field(default_factory=partial(_defaults, kind)))
        for kind in _KINDS
    ],
)
"""The scene's options and every format's, side by side."""


def export(
    run: Path | None = None,
    /,
    *,
    output: Annotated[
        tyro.conf.UseAppendAction[list[list[Path]]],
        tyro.conf.arg(metavar="FILE [FILE ...]", help=f"Each file's ending says what is made: {_ENDINGS}."),
    ],
    options: Annotated[_Options, tyro.conf.arg(name="")],
    overwrite: bool = False,
    load_config: Path | None = None,
) -> None:
    """Writes a trained scene as files that others can open.

    Args:
        run: The folder of a scan, a run or an experiment, a run's config.yml, or a .nerf file.
        overwrite: Replace an output even if it is not an earlier export.
        load_config: Names the run as Nerfstudio's commands do.
    """
    outputs, named = [path for paths in output for path in paths], run or load_config
    if run and load_config:
        raise InputError(f"Name one run: {run} or --load-config {load_config}")
    if named is None or not outputs:
        raise InputError("Name the run and then the files to write: hardmine-nerf export RUN --output scene.html")
    check_outputs(outputs, overwrite)
    typed = {kind: _typed(getattr(options, kind.__name__)) for kind in _KINDS}
    flags = [flag for values in typed.values() for flag in values]
    check_flags(outputs, flags)
    scene, *others = (replace(kind(), **values) for kind, values in typed.items())
    if (path := find_run(named)).parent != named and path != named:
        print(f"Exporting the run in {path.parent}.")

    from hardmine_nerf.cli.export_sources import open_source

    source = open_source(path, scene)
    for note in check_flags(outputs, flags, source):
        print(note)
    write_outputs(source, outputs, others, overwrite, _announce)


def _announce(output: Path) -> None:
    print(f"Wrote {output} ({output.stat().st_size / 1e6:.2f} MB).")


def _typed(options: Any) -> dict[str, Any]:
    """The flags that were given. `--no-subject` and its like ask for nothing, and don't count."""
    defaults = vars(type(options)())
    return {
        name: value
        for name, value in vars(options).items()
        if not isinstance(value, _LeftOut) and (type(value) in (int, float, str) or value != defaults[name])
    }
