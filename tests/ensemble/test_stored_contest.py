"""A run that release 0.2.0 stored in the middle of its contest of shapes. The archive's stored.json has its command."""

import pytest
import torch
from commands import checkpoint_of, run
from released_archives import ARCHIVES, unpack
from released_runs import psnr_of

from hardmine_nerf import checkpoints
from hardmine_nerf.captures.views import load_views
from hardmine_nerf.ensemble.learner import EnsembleLearner
from hardmine_nerf.ensemble.members import Schedule
from hardmine_nerf.export.compression.quantised_training import TableQuantiser
from hardmine_nerf.geometry.space import fit_space
from hardmine_nerf.geometry.training_cameras import TrainingCameras
from hardmine_nerf.mining.settings import MiningSettings
from hardmine_nerf.radiance.scene import Scene
from hardmine_nerf.radiance.settings import SceneSettings
from hardmine_nerf.studio.runs.opening import open_views
from hardmine_nerf.training.parts import Parts

PLACE = "outputs/scene/ensemble-nerf/run"


@pytest.fixture
def stored(tmp_path):
    return unpack(ARCHIVES / "mid-contest/0.2.0.tar.xz", tmp_path)


def test_its_leader_goes_on_alone_with_its_own_shape_and_moments(cpu, stored, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = tmp_path / PLACE / "config.yml"
    path, table = checkpoint_of(config.parent), load_views(open_views(config)[0])
    old, state = torch.load(path, weights_only=True)["pipeline"], checkpoints.load(path)
    assert old["learner._extra_state"]["leader"] == 3 and len(old["learner.members.values"]) == 4

    cameras = TrainingCameras.from_record(state["filming"])
    scene = Scene(SceneSettings(log2_hashmap_size=8), fit_space(table), cpu, 0)
    parts, mining = Parts.around(scene, len(table.poses)), MiningSettings(samples_per_step=8000)
    learner = EnsembleLearner(parts, table, mining, 0, Schedule(4, 0.95), quantiser=TableQuantiser(scene, cameras))
    for prefix, module in (("_model.scene.", scene), ("learner.", learner)):
        own = {key.removeprefix(prefix): value for key, value in state["pipeline"].items() if key.startswith(prefix)}
        module.load_state_dict(own)
    learner.optimizer.load_state_dict(state["optimizers"]["field"])
    learner.quantiser = None
    learner.prepare(0.5)

    values = torch.cat([each.detach().flatten() for each in scene.field.parameters()])
    moments = torch.cat([learner.optimizer.state[each]["moments"].flatten() for each in scene.field.parameters()])
    assert learner.members.numbers.tolist() == [3] and scene.preset.num_levels == 4
    assert torch.equal(values, old["learner.members.values"][3, : len(values)])
    assert torch.equal(moments, old["learner.members.moments"][3, : len(moments)])
    losses = torch.stack([learner.step(0.5).scored.loss for _ in range(100)])
    assert losses[-10:].mean() < losses[:10].mean()


@pytest.mark.slow
def test_it_scores_the_same_and_resumes(cpu, stored, tmp_path):
    assert psnr_of(tmp_path, "ensemble-nerf") == pytest.approx(stored["psnr"], abs=0.05)
    run(*stored["words"], stored["length"], "--load-dir", PLACE, cwd=tmp_path)
    last = checkpoints.load(max((tmp_path / PLACE).glob("nerfstudio_models/*.ckpt")))
    assert last["step"] == stored["length"] - 1 and last["pipeline"]["learner.members.numbers"].tolist() == [3]
