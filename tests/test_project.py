"""The layers, the manual and the results page stay true to the code."""

import ast
import graphlib
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from results_page import MANUAL, filled_page, publish, read_records

ROOT = Path(__file__).parents[1]
LAYERS = [
    *(
        "settings",
        "interrupts",
        "teardown",
        "caveats",
        "files",
        "progress",
        "ops",
        "migration",
        "checkpoints",
        "geometry",
        "radiance",
    ),
    "captures",
    *("mining", "training", "splats", "ensemble", "brdf", "posing", "export", "federated", "scanning"),
    *("studio", "demo", "cli"),
]
SOURCES = sorted((ROOT / "hardmine_nerf").rglob("*.py"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(MANUAL.glob("*.md"))]


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield from (f"{getattr(node, 'module', '')}.{each.name}".strip(".").split(".") for each in node.names)


def test_imports_run_one_way_and_only_studio_knows_nerfstudio():
    for path in SOURCES:
        layer = path.relative_to(ROOT / "hardmine_nerf").parts[0].removesuffix(".py")
        for package, *rest in imports_of(path):
            assert package != "nerfstudio" or layer == "studio", path
            assert package != "hardmine_nerf" or layer == "__init__" or LAYERS.index(rest[0]) <= LAYERS.index(layer), (
                path
            )


def test_there_is_no_circle_of_imports():
    """Those inside functions and those for type checking count too."""
    modules = {
        tuple(each for each in path.relative_to(ROOT).with_suffix("").parts if each != "__init__"): path
        for path in SOURCES
    }
    graph = {
        module: {tuple(name) if tuple(name) in modules else tuple(name[:-1]) for name in imports_of(path)}
        & modules.keys()
        for module, path in modules.items()
    }
    assert any(graph.values())
    graphlib.TopologicalSorter(graph).prepare()  # Its CycleError names the files.


def test_only_the_patches_mock_walk_the_stack_or_read_the_command_line():
    tricks = re.compile(
        r"\bunittest\b|\bargv\b|\b_getframe\b|\bf_back\b|\bcurrentframe\b|\binspect\.stack\b|\b(walk|extract)_stack\b"
    )
    outside = (path for path in SOURCES if ROOT / "hardmine_nerf/studio/patches" not in path.parents)
    assert [path for path in outside if tricks.search(path.read_text("utf8"))] == []


def test_no_folder_has_over_twenty_files():
    files = (path for path in (ROOT / "hardmine_nerf").rglob("*.*") if "__pycache__" not in path.parts)
    assert [folder for folder, count in Counter(path.parent for path in files).items() if count > 20] == []


def test_a_wheel_gets_every_package():
    """The tests run on an editable install, which would not miss one."""
    packages = {".".join(path.parent.relative_to(ROOT).parts) for path in SOURCES}
    listed = re.findall(r'^    "(hardmine_nerf[\w.]*)",$', (ROOT / "pyproject.toml").read_text(), re.MULTILINE)
    assert packages - set(listed) == set()


@pytest.mark.slow
def test_our_commands_import_nerfstudio_without_its_warnings():
    code = "import hardmine_nerf.studio.runs.opening, hardmine_nerf.studio.data.inspection"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "Warning" not in done.stderr


def test_help_does_not_import_torch():
    words = [sys.executable, "-X", "importtime", "-c", "from hardmine_nerf.cli.main import main; main()", "--help"]
    shown = subprocess.run(words, capture_output=True, text=True, check=True)
    assert "fit-brdf" in shown.stdout and re.search(r"\| +tyro$", shown.stderr, re.MULTILINE)
    assert not re.search(r"\| +torch$", shown.stderr, re.MULTILINE)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.+)", target.read_text("utf8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def test_the_results_page_is_made_of_its_records():
    page = (MANUAL / "results.md").read_text("utf8")
    assert filled_page(page, read_records(MANUAL)) == page, "run scripts/benchmarks/results_page.py"


def test_a_record_replaces_its_like_and_leaves_the_prose(tmp_path):
    (tmp_path / "results.md").write_text("Before.\n<!-- speed -->\nstale\n<!-- end -->\nAfter.\n")
    for variant, seed, psnr in (("off", 1, 5.0), ("off", 1, 30.0), ("combined", 1, 31.0), ("combined", 2, 32.0)):
        publish(tmp_path, "speed", {"scene": "a", "variant": variant, "seconds": 9, "seed": seed}, {"psnr": psnr})
    page = (tmp_path / "results.md").read_text("utf8")
    assert page.startswith("Before.") and "After." in page and "stale" not in page
    assert "31.50 ± 0.50" in page
    assert "+1.00 dB against `off`" in page  # Seed 2 has no `off` to be paired with.
    assert (tmp_path / "results/speed.png").exists()


def test_a_tables_commands_are_merged_by_scene():
    def record(scene, flags):
        command = f"python scripts/benchmarks/benchmark.py {scene} {flags} --output-dir docs"
        run = {"scene": scene, "variant": "off", "seconds": 9, "seed": 1, "psnr": 30.0, "ssim": 0.9}
        return {**run, "command": command, "hardware": "2 cores of Intel(R) Xeon(R) Processor @ 2.60GHz, with AVX2"}

    runs = [record("a", "--seconds 9"), record("b", "--seconds 9 --points 1"), record("c", "--scale 0.5 --seconds 9")]
    page = filled_page("", {"stock": runs})
    assert "| a | 30.00, 0.900 |" in page
    assert "*2 cores of Xeon, AVX2:* `benchmark.py SCENE --seconds 9`, also with `--scale 0.5` (c)." in page
