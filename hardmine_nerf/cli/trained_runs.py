"""Takes the scene out of a run's checkpoint, without Nerfstudio where that can be done."""

from pathlib import Path
from typing import Any, NamedTuple

from hardmine_nerf import checkpoints
from hardmine_nerf.export.compression.quantising import Grading
from hardmine_nerf.federated.grid import renderable, values_of
from hardmine_nerf.geometry.space import SceneSpace
from hardmine_nerf.geometry.training_cameras import TrainingCameras
from hardmine_nerf.ops.backends import choose_backend
from hardmine_nerf.progress import backend_news
from hardmine_nerf.radiance.corrections import ViewCorrections
from hardmine_nerf.radiance.scene import Scene
from hardmine_nerf.radiance.settings import Preset, SceneSettings, field_layout
from hardmine_nerf.settings import InputError
from hardmine_nerf.studio.runs.config_file import read_config, stored_up

_SCENE, _CORRECTIONS, _QUANTISER = "_model.scene.", "_model.corrections.", "learner.quantiser."


class TrainedRun(NamedTuple):
    method: str
    name: str
    scene: Scene
    training_cameras: TrainingCameras
    grading: Grading | None
    """The one that its table was trained through."""
    corrections: ViewCorrections | None = None
    """Of the training views, unless clients keep them."""


def open_trained_run(config: Path) -> TrainedRun:
    settings = read_config(config)  # Any other file beside the checkpoints would pass for it.
    folder = config.parent / "nerfstudio_models"
    steps = checkpoints.saved_steps(folder)
    state = checkpoints.load(checkpoints.path_of(folder, steps[-1])) if steps else {}
    if not (state and state["filming"]):  # Only Nerfstudio can then tell where its cameras stood.
        from hardmine_nerf.studio.runs.opening import open_run

        checkpoint, training_cameras = open_run(config)
        state = {**checkpoints.load(checkpoint), "filming": training_cameras}
    model = state["pipeline"]
    own = _part(model, _SCENE)
    if not own:
        raise InputError(f"{config} is a run of {state['method']}, which has no hash grid. Use ns-render or ns-export")
    if "distillation" in state and not model["_model._extra_state"]["uploaded_cameras"]:
        raise InputError(f"{config} stopped before the coordinator's field began to train. Resume it with --load-dir")
    preset = Preset(**own["_extra_state"]["recipe"])
    backend = choose_backend("auto", backend_news, like=field_layout(preset))
    scene = Scene(SceneSettings.fixed_to(preset), SceneSpace(**own["_extra_state"]["space"]), backend, 0)
    scene.load_state_dict(own)
    scene.to(backend.device)
    if "federation" in state:
        reached = model["_model._extra_state"]
        scene = renderable(
            scene, values_of(scene.field), model["_model.allowed"], reached["progress"], reached["steps"]
        )
    grades = model.get(f"{_QUANTISER}grades", ())
    grading = Grading(grades, model[f"{_QUANTISER}steps"]) if len(grades) else None
    cameras, corrections = TrainingCameras.from_record(state["filming"])._replace(up=stored_up(config, settings)), None
    if "federation" not in state:
        # For motions this small, SE3 gives the same poses.
        corrections = ViewCorrections(len(_part(model, _CORRECTIONS)["poses.rotations.values"]), "SO3xR3", True)
        corrections.load_state_dict(_part(model, _CORRECTIONS))
    elif len(log_gains := model["_model._extra_state"]["log_gains"]):
        corrections = ViewCorrections.of_gains(log_gains)
    return TrainedRun(state["method"], state["experiment"], scene, cameras, grading, corrections)


def _part(model: dict[str, Any], prefix: str) -> dict[str, Any]:
    return {key.removeprefix(prefix): value for key, value in model.items() if key.startswith(prefix)}
