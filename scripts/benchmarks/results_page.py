#!/usr/bin/env python
"""Keeps the benchmarks' records, and makes the results page of them. Run it to remake the manual's page.

A folder holds `results.md`, and `results/` with one JSON file a record and the plots. In the page, all between
`<!-- study -->` and `<!-- end -->` is generated, and the rest is left as written.
"""

import json
import os
import platform
import re
import shlex
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import results_plots
from results_tables import CLAIMS_ONLY, TABLES, Record, claims

OUTPUTS = Path("outputs/benchmark")
MANUAL = Path(__file__).parents[2] / "docs"
_INCIDENTAL = ("output-dir", "pictures", "keep", "runs", "sheet", "sheet-views", "table", "points")
"""Flags that change no figure in a table. The page leaves them out."""


def publish(folder: Path, study: str, key: dict[str, Any], figures: dict[str, Any]) -> None:
    """A record replaces the one with the same key."""
    print(json.dumps({**key, **figures}), flush=True)
    name = re.sub(
        r"[^\w.]+", "-", " ".join(f"{each:g}" if isinstance(each, float) else str(each) for each in key.values())
    )
    path = folder / "results" / study / f"{name}.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    record = {**key, **figures, "command": _command(), "hardware": _hardware()}
    path.write_text(
        json.dumps(json.loads(json.dumps(record), parse_float=lambda text: float(f"{float(text):.5g}"))) + "\n"
    )
    write_page(folder)


def read_records(folder: Path) -> dict[str, list[Record]]:
    paths = {study: sorted((folder / "results" / study).glob("*.json")) for study in (*TABLES, *CLAIMS_ONLY)}
    return {study: [json.loads(path.read_text()) for path in each] for study, each in paths.items() if each}


def filled_page(page: str, records: dict[str, list[Record]]) -> str:
    blocks = {"claims": _block(claims(records), [each for study in CLAIMS_ONLY for each in records.get(study, [])])}
    blocks |= {study: _block(TABLES[study](own), own) for study, own in records.items() if study in TABLES}
    for name, block in blocks.items():
        if f"<!-- {name} -->" not in page:
            page += f"\n## {name}\n\n<!-- {name} -->\n<!-- end -->\n"
        before, start, rest = page.partition(f"<!-- {name} -->")
        page = f"{before}{start}\n{block}\n{rest[rest.index('<!-- end -->') :]}"
    return page


def write_page(folder: Path) -> None:
    page, records = folder / "results.md", read_records(folder)
    page.write_text(filled_page(page.read_text("utf8") if page.exists() else "# Results\n", records), "utf8")
    results_plots.draw(records, folder / "results")


def _block(rows: list[list[Any]], records: list[Record]) -> str:
    """A table, and how its records were measured."""
    lines = [f"| {' | '.join(map(str, row))} |" for row in rows]
    lines.insert(1, "|---" * len(rows[0]) + "|")
    if records:
        hardware = " or ".join(sorted({_short_hardware(each["hardware"]) for each in records}))
        lines += ["", f"*{hardware}:* {'; '.join(_short_commands(records))}."]
    return "\n".join(lines)


def _short_hardware(hardware: str) -> str:
    return re.sub(r"\((R|TM)\)|Intel\S* |AMD | Processor| CPU| @ [\d.]+GHz| with", "", hardware)


def _short_commands(records: list[Record]) -> list[str]:
    """Each script with the flags that all its runs share, and then those that differ, with the scenes that had them."""
    names = [str(each.get("scene", each.get("material", ""))) for each in records]
    scripts: dict[str, dict[tuple[str, ...], set[str]]] = defaultdict(lambda: defaultdict(set))
    for name, record in zip(names, records, strict=True):
        start, *flags = record["command"].replace("python scripts/benchmarks/", "").split(" --")
        words = ("SCENE" if re.split("[./]", word)[0] in names else word for word in start.split())
        kept = sorted(f"--{flag}" for flag in flags if flag.split()[0] not in _INCIDENTAL)
        scripts[" ".join(dict.fromkeys(words))][tuple(kept)].add(name)
    commands = []
    for start, forms in sorted(scripts.items()):
        shared = [flag for flag in min(forms) if all(flag in form for form in forms)]
        others = [
            f"`{rest}`" + ("" if own == set(names) else f" ({', '.join(sorted(own))})")
            for form, own in sorted(forms.items())
            if (rest := " ".join(flag for flag in form if flag not in shared))
        ]
        joint = ", also with " if tuple(shared) in forms else " with "
        commands.append(f"`{' '.join([start, *shared])}`" + (joint + ", ".join(others) if others else ""))
    return commands


def _command() -> str:
    """Without the folders that its inputs lay in."""
    words = [Path(word).name if os.sep in word and not word.startswith("--") else word for word in sys.argv]
    threads = os.environ.get("OMP_NUM_THREADS")
    return (f"OMP_NUM_THREADS={threads} " if threads else "") + f"python scripts/benchmarks/{shlex.join(words)}"


def _hardware() -> str:
    import torch

    if torch.cuda.is_available():
        return torch.cuda.get_device_name()
    facts = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    model = re.search(r"model name\s*: (.+)", facts)
    vectors = torch.backends.cpu.get_cpu_capability()
    return f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}, with {vectors}"


if __name__ == "__main__":
    write_page(MANUAL)
