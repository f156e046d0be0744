"""Quality on real data at a fixed number of steps, so that no score depends on the machine's speed."""

import json

import pytest
from commands import NO_VIEWER, run

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("scene", "floor"), [("blender/mic", 30), ("real/fern", 20)])
def test_real_scenes_with_default_settings(cpu, shared_data, tmp_path, scene, floor):
    run(
        "ns-train",
        "hardmine-ngp",
        "--data",
        shared_data / scene,
        "--max-num-iterations",
        1000,
        *NO_VIEWER,
        cwd=tmp_path,
    )
    (config,) = tmp_path.glob("outputs/*/hardmine-ngp/*/config.yml")
    run("ns-eval", "--load-config", config, cwd=tmp_path)
    assert json.loads((tmp_path / "output.json").read_text())["results"]["psnr"] > floor
