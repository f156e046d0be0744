"""Writes several files of one scene. All that can be checked is checked before the first is begun."""

import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import fields
from pathlib import Path
from typing import Any

from hardmine_nerf.export.formats import formats_by_ending
from hardmine_nerf.export.formats.interface import Format, SizeOptions, Source
from hardmine_nerf.files import replacing, require_replaceable, require_writable
from hardmine_nerf.interrupts import raise_if_interrupted
from hardmine_nerf.settings import InputError

FORMATS = formats_by_ending()


def check_outputs(outputs: Sequence[Path], overwrite: bool) -> None:
    """It needs no run, and imports no torch."""
    named = set()
    for output in outputs:
        if output.suffix.lower() not in FORMATS or output.is_dir():
            raise InputError(f"--output must be a file that ends in {_listed(FORMATS, 'or')}, not {output}")
        require_writable(output.parent, named=output)
        for path, is_ours in _files_of(output).items():
            if path.resolve() in named:
                raise InputError(f"--output names {path} twice")
            if path.is_dir():
                raise InputError(f"{output} needs a file {path} beside it, which is a folder. Choose another output")
            named.add(path.resolve())
            require_replaceable(path, is_ours, overwrite)


def check_flags(outputs: Sequence[Path], flags: Sequence[str], source: Source | None = None) -> list[str]:
    """Refuses a flag that changes none of the outputs, and gives a note on each that changes only some.

    Which flags a format takes can depend on the `source`. Without one, it is all that it ever takes.
    """
    if "capture_coordinates" in flags and "height_metres" in flags:
        raise InputError("--height-metres can't go with --capture-coordinates, which keeps the capture's own size")
    notes = []
    for flag in flags:
        name = f"--{flag.replace('_', '-')}"
        reasons = {output: _why_unused(_format_of(output), flag, flags, source) for output in outputs}
        unused = [str(output) for output, reason in reasons.items() if reason]
        why = "; ".join(dict.fromkeys(filter(None, reasons.values())))
        if len(unused) == len(outputs):
            raise InputError(f"{name} doesn't apply to {_listed(unused, 'or')}: {why}")
        if unused and flag == "subject":  # The file would show what the user has asked to leave out.
            raise InputError(f"{name} doesn't apply to {_listed(unused, 'or')}: {why}. Export that separately")
        if unused:
            notes.append(
                f"{name} applies only to {_listed((str(each) for each in outputs if not reasons[each]), 'and')}."
            )
    return notes


def write_outputs(
    source: Source,
    outputs: Sequence[Path],
    options: Iterable[Any] = (),
    overwrite: bool = False,
    written: Callable[[Path], None] = lambda output: None,
) -> None:
    """`options` are instances of the formats' dataclasses, such as `SplatSettings`. The rest take their defaults."""
    given = {type(each): each for each in options}
    check_outputs(outputs, overwrite)
    for output in outputs:
        if source.method is None and _format_of(output).needs_run:
            raise InputError(f"{output} needs splats, which are refined from a run. Name the run, not a .nerf file")
    if given.get(SizeOptions, SizeOptions()).megabytes:
        # A small page refines fewer splats of its own, which the files after it would take for the run's.
        outputs = sorted(outputs, key=lambda output: SizeOptions in _format_of(output).options)
    for output in outputs:
        chosen = _format_of(output)
        with replacing(output) as partial, ExitStack() as stack:
            chosen.write(source, partial, *(given.get(kind) or kind() for kind in chosen.options))
            raise_if_interrupted()
            for path, is_ours in _files_of(output).items():
                require_replaceable(path, is_ours, overwrite)  # The work may have taken minutes.
            for made, path in zip(chosen.side_files(partial), chosen.side_files(output), strict=True):
                shutil.copyfile(made, stack.enter_context(replacing(path)))
        written(output)


def _format_of(output: Path) -> Format:
    return FORMATS[output.suffix.lower()]


def _files_of(output: Path) -> dict[Path, Callable[[Path], bool]]:
    return {output: _format_of(output).is_ours, **_format_of(output).side_files(output)}


def _flags_of(chosen: Format) -> set[str]:
    return {*chosen.scene_flags, *(each.name for kind in chosen.options for each in fields(kind))}


def _why_unused(chosen: Format, flag: str, flags: Sequence[str], source: Source | None) -> str | None:
    if flag not in _flags_of(chosen):
        return f"it is for {_listed((ending for ending, each in FORMATS.items() if flag in _flags_of(each)), 'and')}"
    return chosen.unused(source, flags).get(flag) if source else None


def _listed(words: Iterable[str], conjunction: str) -> str:
    *first, last = words
    return f"{', '.join(first)} {conjunction} {last}" if first else last
