"""Checkpoints of format 1 (release 0.1.0) and 2 (release 0.2.0).

Each step goes by the keys that it finds, and leaves today's form alone: Nerfstudio's tools hand a pipeline its state
without the format's number.
"""

import copy
from pathlib import Path
from typing import Any

import torch

from hardmine_nerf.migration.configs import migrate_model_settings
from hardmine_nerf.migration.federation import migrate_client, migrate_federation, migrate_global_model

State = dict[str, Any]

FORMAT_VERSION = 3
_PRESET_NAMES = {"lends_exposure": "interpolates_exposure", "damping_distance": "gradient_scaling_distance"}
_FORMAT_1_PRESET = {"geometry_prior": False, "interpolates_exposure": False, "late_levels": 0, "render_step_share": 0.5}
_PACKED_CORRECTIONS = ("poses.translations", "poses.rotations", "exposures.log_gains")


def migrate(state: State, path: Path) -> State:
    """Takes a run's checkpoint or a federated client's, read from `path`, and doesn't change it."""
    state = {**state, "format_version": FORMAT_VERSION}
    if "pipeline" in state:
        state = {**_format_1_records(path), **state, "pipeline": migrate_pipeline(state["pipeline"])}
    if state.get("filming"):
        state["filming"] = {"stated_up": None, **state["filming"]}
    if "federation" in state:
        state["federation"] = migrate_federation(state["federation"])
    if "scene" in state.get("trainee", ()):
        trainee = state["trainee"] = {name: copy.copy(part) for name, part in state["trainee"].items()}
        _migrate_scene(trainee["scene"], "")
        _migrate_corrections(trainee["corrections"], "")
        _migrate_learner(trainee["learner"], "")
    return migrate_client(state) if "global" in state else state


def _format_1_records(path: Path) -> State:
    """It had none. Its parser was nerfstudio-data, or the stock one that suited, unless the command names another."""
    run = path.resolve().parent.parent
    parser = {"name": "nerfstudio-data", "flags": {}, "paths": {}}
    return {"dataparser": parser, "experiment": run.parent.parent.name, "capture": None, "filming": None}


def migrate_pipeline(state: State) -> State:
    if "_model.scene._extra_state" in state:
        state = dict(state)
        scene = _migrate_scene(state, "_model.scene.")
        _migrate_corrections(state, "_model.corrections.")
        if "learner._extra_state" in state:
            _migrate_learner(state, "learner.")
            space = scene["space"]  # In format 1 the cameras alone placed it.
            state.setdefault("camera_box", torch.tensor([*space["centre"], space["radius"], space["contracted"]]))
        if "leader" in state.get("learner._extra_state", ()):
            _migrate_ensemble(state)
    return migrate_global_model(state)


def _migrate_preset(preset: State) -> State:
    renamed = {_PRESET_NAMES.get(name, name): value for name, value in migrate_model_settings(preset).items()}
    return _FORMAT_1_PRESET | renamed


def _migrate_scene(state: State, prefix: str) -> State:
    key = f"{prefix}_extra_state"
    state[key] = {**state[key], "recipe": _migrate_preset(state[key]["recipe"])}
    return state[key]


def _migrate_corrections(state: State, prefix: str) -> None:
    """Translations, rotations and gains lay along the first axis of one buffer."""
    for buffer in ("values", "gradients", "moments"):
        if prefix + buffer in state:
            for name, part in zip(_PACKED_CORRECTIONS, state.pop(prefix + buffer), strict=True):
                state[f"{prefix}{name}.{buffer}"] = part
    for buffer in ("frame", "frame_moments"):
        if prefix + buffer in state:
            state[f"{prefix}poses.{buffer}"] = state.pop(prefix + buffer)


def _migrate_learner(state: State, prefix: str) -> None:
    state[f"{prefix}_extra_state"] = {"reached": 0.0, **state[f"{prefix}_extra_state"]}


def _migrate_ensemble(state: State) -> None:
    """Each member was a whole field. The scene and the optimizer hold the leader, which goes on alone.

    In format 1 no member trained through quantisation.
    """
    learner, weights = state["learner._extra_state"], state["_model.scene.field.weights"]
    leader = [learner.pop("leader")]
    learner.pop("recipes", None)
    state["learner.members.values"] = weights[None]
    state["learner.members.moments"] = weights.new_zeros(1, 2 * len(weights))
    for name in ("learner.members.numbers", "learner.members.losses"):
        state[name] = state[name][leader]
    unstarted = {
        "grades": torch.zeros(0, dtype=torch.uint8),
        "steps": torch.zeros(0, 3),
        "exact": torch.zeros(0, 4),
        "_extra_state": -1,
    }
    for name, default in unstarted.items():
        state.setdefault(f"learner.quantiser.{name}", state.pop(f"learner.rounding.{name}", default))
