"""Takes the scene out of a run's checkpoint, without Nerfstudio where that can be done."""

from pathlib import Path
from typing import NamedTuple

from hardmine_nerf import checkpoints
from hardmine_nerf.export.compression.quantising import Grading
from hardmine_nerf.federated.grid import renderable, values_of
from hardmine_nerf.geometry.space import SceneSpace
from hardmine_nerf.geometry.training_cameras import TrainingCameras
from hardmine_nerf.ops.backends import choose_backend
from hardmine_nerf.radiance.scene import Scene
from hardmine_nerf.radiance.settings import Preset, SceneSettings, field_layout
from hardmine_nerf.settings import InputError
from hardmine_nerf.studio.runs.config_file import read_config

_SCENE, _QUANTISER = "_model.scene.", "learner.quantiser."


class TrainedRun(NamedTuple):
    method: str
    name: str
    scene: Scene
    training_cameras: TrainingCameras
    grading: Grading | None
    """The one that its table was trained through."""


def open_trained_run(config: Path) -> TrainedRun:
    read_config(config)  # Any other file beside the checkpoints would pass for it.
    folder = config.parent / "nerfstudio_models"
    steps = checkpoints.saved_steps(folder)
    state = checkpoints.load(checkpoints.path_of(folder, steps[-1])) if steps else {}
    if "filming" not in state:
        from hardmine_nerf.studio.runs.opening import open_run

        checkpoint, training_cameras = open_run(config)
        state = {**checkpoints.load(checkpoint), "filming": training_cameras}
    model = state["pipeline"]
    own = {key.removeprefix(_SCENE): value for key, value in model.items() if key.startswith(_SCENE)}
    if not own:
        raise InputError(f"{config} is a run of {state['method']}, which has no hash grid. Use ns-render or ns-export")
    preset = Preset(**own["_extra_state"]["recipe"])
    backend = choose_backend("auto", like=field_layout(preset))
    scene = Scene(SceneSettings.fixed_to(preset), SceneSpace(**own["_extra_state"]["space"]), backend, 0)
    scene.load_state_dict(own)
    scene.to(backend.device)
    if "federation" in state:
        reached = model["_model._extra_state"]
        scene = renderable(
            scene, values_of(scene.field), model["_model.allowed"], reached["progress"], reached["steps"]
        )
    name = state.get("experiment") or config.resolve().parent.parent.parent.name
    grades = model.get(f"{_QUANTISER}grades", ())
    grading = Grading(grades, model[f"{_QUANTISER}steps"]) if len(grades) else None
    return TrainedRun(state["method"], name, scene, TrainingCameras.from_record(state["filming"]), grading)
