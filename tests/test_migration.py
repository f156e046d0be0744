"""Every stored checkpoint comes out of `load` in today's form. tests/e2e/test_released.py scores and resumes them."""

import bare
import pytest
import torch
from released_archives import ARCHIVES, unpack

from hardmine_nerf import checkpoints
from hardmine_nerf.federated.grid import shape_of, values_of
from hardmine_nerf.federated.wire import messages
from hardmine_nerf.migration.checkpoints import migrate_pipeline
from hardmine_nerf.radiance.corrections import ViewCorrections
from hardmine_nerf.radiance.field import HashField
from hardmine_nerf.radiance.settings import Preset, field_layout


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


def test_an_ensemble_keeps_its_sizes_and_migrating_twice_changes_nothing(outputs):
    (path,) = outputs.glob("scene/ensemble-nerf/**/*.ckpt")
    state = checkpoints.load(path)["pipeline"]
    preset = Preset(**state["_model.scene._extra_state"]["recipe"])
    assert torch.equal(state["learner.members.values"], state["_model.scene.field.weights"][None])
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


def test_a_federations_stored_downloads_still_add_up_to_its_model(outputs):
    (path,) = outputs.glob("scene/federated-nerf/**/*.ckpt")
    stored = torch.load(path, weights_only=True)
    coordinator = stored["federation"]["coordinator"]
    stored["pipeline"]["_model._extra_state"]["uploads"] = dict(enumerate(coordinator["downloads"]))
    state = migrate_pipeline(stored["pipeline"])
    layout = field_layout(Preset(**state["_model.scene._extra_state"]["recipe"]))
    values = values_of(HashField(layout, torch.Generator().manual_seed(stored["federation"]["seed"])))
    for download in state["_model._extra_state"]["uploads"].values():
        messages.read(download.numpy().tobytes(), shape_of(layout)).add_to(values)
    assert all(map(torch.equal, values, coordinator["shared"]))
    kept = checkpoints.load(path)["federation"]["coordinator"]["downloads"]
    assert len(kept) == (0 if stored["format_version"] == 1 else 4)
