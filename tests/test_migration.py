"""Every stored checkpoint comes out of `load` in today's form. tests/e2e/test_released.py scores and resumes them."""

import bare
import pytest
import torch
from released_archives import ARCHIVES, unpack

from hardmine_nerf import checkpoints
from hardmine_nerf.migration.checkpoints import migrate_pipeline
from hardmine_nerf.radiance.corrections import ViewCorrections
from hardmine_nerf.radiance.settings import Preset


@pytest.fixture(scope="module", params=["0.1.0", "0.2.0"])
def outputs(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    for suffix in ("", "-variants"):
        unpack(ARCHIVES / f"{request.param}{suffix}.tar.xz", folder)
    return folder / "outputs"


def test_each_correction_gets_its_own_part_of_the_packed_buffer(outputs):
    (path,) = outputs.glob("corrected/**/*.ckpt")
    packed = torch.load(path, weights_only=True)["pipeline"]["_model.corrections.values"]
    state, corrections = checkpoints.load(path)["pipeline"], ViewCorrections(packed.shape[1], "SO3xR3", True)
    corrections.load_state_dict({key: state[f"_model.corrections.{key}"] for key in corrections.state_dict()})
    found = corrections.poses.translations.vectors, corrections.poses.rotations.vectors, corrections.log_gains()
    assert all(each.any() for each in found) and torch.equal(torch.stack(found), packed[..., :3])


def test_an_ensemble_keeps_its_presets_and_migrating_twice_changes_nothing(outputs):
    (path,) = outputs.glob("scene/ensemble-nerf/**/*.ckpt")
    state = checkpoints.load(path)["pipeline"]
    (preset,) = (Preset(**each) for each in state["learner._extra_state"]["presets"])
    assert (preset.max_res, preset.log2_hashmap_size, preset.hidden_dim) == (48, 8, 16)
    assert bare.differing(state, migrate_pipeline(state)) == []


def test_a_clients_state_loads_into_todays_parts(cpu, outputs, object_scene):
    poses, lens, images = bare.load(object_scene)
    (path,) = outputs.glob("federated-unfinished/**/clients/0/state/*.ckpt")
    state = checkpoints.load(path)["trainee"]
    learner = bare.make_learner(bare.table_of(poses, lens, images), cpu)
    for name, module in (*learner.parts._asdict().items(), ("learner", learner)):
        assert state[name].keys() == module.state_dict().keys()
    assert state["learner"]["_extra_state"].keys() == learner.get_extra_state().keys()
    assert Preset(**state["scene"]["_extra_state"]["recipe"]).max_res == 48
