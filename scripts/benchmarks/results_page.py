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
from pathlib import Path
from typing import Any

import results_plots
from results_tables import TABLES, Record, claims

OUTPUTS = Path("outputs/benchmark")
MANUAL = Path(__file__).parents[2] / "docs"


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
    paths = {study: sorted((folder / "results" / study).glob("*.json")) for study in TABLES}
    return {study: [json.loads(path.read_text()) for path in each] for study, each in paths.items() if each}


def filled_page(page: str, records: dict[str, list[Record]]) -> str:
    blocks = {"claims": _markdown(claims(records))}
    for study, own in records.items():
        commands = sorted({each["command"].replace(f".py {each.get('scene')} -", ".py SCENE -") for each in own})
        hardware = sorted({each["hardware"] for each in own})
        blocks[study] = "\n".join(
            [_markdown(TABLES[study](own)), "", f"On {'; '.join(hardware)}:", "", "```sh", *commands, "```"]
        )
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


def _markdown(rows: list[list[Any]]) -> str:
    lines = [f"| {' | '.join(map(str, row))} |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])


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
