"""`hardmine-nerf export`: a trained scene as a file that others can open."""

from dataclasses import asdict, field, make_dataclass
from pathlib import Path
from typing import Annotated, Any

import tyro

from hardmine_nerf.export.formats import formats_by_ending
from hardmine_nerf.files import replacing, require_replaceable, require_writable
from hardmine_nerf.interrupts import raise_if_interrupted
from hardmine_nerf.settings import InputError

_FORMATS = formats_by_ending()
_ENDINGS = "; ".join(f"{ending}, {each.description}" for ending, each in _FORMATS.items())
_KINDS = list(dict.fromkeys(kind for each in _FORMATS.values() for kind in each.options))
_Options: Any = make_dataclass(
    "Options",
    [(kind.__name__, Annotated[kind, tyro.conf.arg(name="")], field(default_factory=kind)) for kind in _KINDS],
)
"""Every format's options, side by side."""


def export(
    load_config: Path,
    output: Annotated[Path, tyro.conf.arg(help=f"Its ending says what is made: {_ENDINGS}.")],
    options: Annotated[_Options, tyro.conf.arg(name="")],
    name: str | None = None,
    overwrite: bool = False,
) -> None:
    """Writes a trained scene as a file that others can open.

    Args:
        load_config: A run's config.yml, or a .nerf file.
        name: The scene's name. Left out, it is the run's experiment name.
        overwrite: Replace the output even if it is not an earlier export.
    """
    if (chosen := _FORMATS.get(output.suffix.lower())) is None or output.is_dir():
        *first, last = _FORMATS
        raise InputError(f"--output must be a file that ends in {', '.join(first)} or {last}, not {output}")
    if not load_config.is_file():
        raise InputError(f"--load-config {load_config} is not a file. It names a run's config.yml, or a .nerf file")
    require_writable(output.parent, named=output)
    require_replaceable(output, chosen.is_ours, overwrite)
    given = {kind: getattr(options, kind.__name__) for kind in _KINDS}
    for kind in (kind for kind in _KINDS if kind not in chosen.options):
        for flag in (flag for flag, value in asdict(given[kind]).items() if value != getattr(kind(), flag)):
            print(f"--{flag.replace('_', '-')} does nothing for {chosen.ending}.")

    from hardmine_nerf.cli.export_sources import open_source

    source = open_source(load_config, name)
    with replacing(output) as partial:
        chosen.write(source, partial, *(given[kind] for kind in chosen.options))
        raise_if_interrupted()
        require_replaceable(output, chosen.is_ours, overwrite)  # The work may have taken minutes.
    print(f"Wrote {output} ({output.stat().st_size / 1e6:.2f} MB).")
