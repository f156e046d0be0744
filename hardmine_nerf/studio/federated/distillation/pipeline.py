"""Joins the clients, their uploads and the coordinator's field."""

import math
import statistics
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hardmine_nerf import checkpoints
from hardmine_nerf.captures.views import View
from hardmine_nerf.federated.alignment import frame_check
from hardmine_nerf.federated.alignment.agreement import ask_all
from hardmine_nerf.federated.distillation.client import DistillingClient
from hardmine_nerf.federated.distillation.file_source import is_scene_file
from hardmine_nerf.federated.distillation.gathering import LEAST_UPLOAD_BYTES, Gathering
from hardmine_nerf.federated.distillation.overlap import Comparison, contradicting_clients
from hardmine_nerf.federated.distillation.packing import uploaded_views
from hardmine_nerf.federated.distillation.student import Student
from hardmine_nerf.federated.distillation.teacher import Teacher
from hardmine_nerf.federated.distillation.training import TrainingPlan
from hardmine_nerf.federated.settings import FLAG
from hardmine_nerf.federated.sources import Source
from hardmine_nerf.federated.transport.base import Transport
from hardmine_nerf.geometry.poses import Similarity
from hardmine_nerf.geometry.space import SceneSpace
from hardmine_nerf.geometry.training_cameras import TrainingCameras
from hardmine_nerf.migration.checkpoints import migrate_pipeline
from hardmine_nerf.ops.backends import BackendName
from hardmine_nerf.radiance.settings import SceneSettings
from hardmine_nerf.settings import InputError, require
from hardmine_nerf.studio.data.trained_photos import TrainedPhotos
from hardmine_nerf.studio.errors import explained, say
from hardmine_nerf.studio.federated import own_captures
from hardmine_nerf.studio.federated.datamanager import NoCaptureConfig
from hardmine_nerf.studio.federated.distillation.model import DistilledModel
from hardmine_nerf.studio.federated.pipeline import FederatedPipelineConfig
from hardmine_nerf.studio.federated.team import TeamPipeline, require_same_clients
from hardmine_nerf.studio.pipeline import backend_for
from hardmine_nerf.training.budget import DEFAULT_GPU_STEPS, DEFAULT_STEPS, Budget
from hardmine_nerf.training.schedule import work_share

_CLIENTS_SHARE = 0.45
"""Of --max-seconds."""


class DistillingPipeline(TeamPipeline):
    """With `test_mode` "val" it can `connect` and train. Otherwise it only holds the coordinator's field."""

    config: FederatedPipelineConfig
    model: DistilledModel
    client_class = DistillingClient

    def __init__(self, config: FederatedPipelineConfig, device: str | torch.device, **kwargs: Any) -> None:
        self._backend = backend_for(config.model, device, trains=kwargs.get("test_mode", "val") == "val")
        super().__init__(config, self._backend.device, **kwargs)
        self.model.hold(self._plan().parts(SceneSpace((0, 0, 0), 1, False), 0, self._backend))
        self.max_seconds: float | None = None
        self.student: Student | None = None
        self.gathering: Gathering
        self.views: list[int]
        self.file_bytes: list[int]
        self._detail_angle = math.inf
        # Files on this machine send nothing, while those on a cluster have their frames checked across it.
        if self.test_mode == "val" and config.traffic_mb is not None and (config.ray_address or not self._only_files):
            least = math.ceil((LEAST_UPLOAD_BYTES + frame_check.MOST_BYTES * config.compares_frames) / 1e4) / 100
            require(config, FLAG, "traffic_mb", config.traffic_mb >= least, f"at least {least} for a scene file")

    @property
    def client_backend(self) -> BackendName:
        return self.config.model.backend

    @property
    def is_finished(self) -> bool:
        return self.student is not None and self.student.budget.progress >= 1

    def position(self) -> tuple[str, float]:
        """The stage, and the share of it that is done."""
        if (student := self.student) is None:
            return "The clients train", self.gathering.progress
        if student.is_rendering and not self.is_finished:
            return "Rendering the clients' views", student.pictures.progress if student.pictures else 0.0
        budget = student.budget
        by_steps = work_share(budget.steps, budget.max_steps) if budget.max_steps and not budget.max_seconds else None
        return "Training on those views", budget.progress if by_steps is None else by_steps

    def connect(self, state: dict[str, Any] | None, cpu_only: bool = False, client_states: Path | None = None) -> None:
        """For a new run, or for one that `distillation_state` saved. Once all have uploaded, no client is needed."""
        config, sources = self.config, self._sources
        if state is not None:
            self.views, self.file_bytes, self._detail_angle = state["views"], state["file_bytes"], state["detail_angle"]
            require_same_clients(sources, self.views)
            self.load_team_state(state)
        limits = self._clients_limits()
        self.gathering = gathering = Gathering(sources, self._plan(), limits, config.deadline, config.traffic_mb, say)
        if state is None:
            self._meet(self.start_clients(sources, cpu_only))
            return
        gathering.load_state_dict(state["gathering"], client_states)
        if gathering.waiting:
            self.meet_clients_again(self.start_clients(sources, cpu_only))
        else:
            self.student = self._new_student()
            self.student.load_state_dict(state["student"], self.model.parts)

    def advance(self) -> None:
        """By a few seconds' work at most, but for loading and packing."""
        if self.student is not None:
            self.student.advance()
            if self.student.parts is not None and self.student.parts is not self.model.parts:
                self._adopt(self.student)
            return
        assert self.transport is not None
        self.gathering.advance(self.transport)
        if not self.gathering.waiting:
            self.student = self._new_student()

    def distillation_state(self) -> dict[str, Any]:
        stages = {"gathering": self.gathering.state_dict(), "student": self.student and self.student.state_dict()}
        clients = {"views": self.views, "file_bytes": self.file_bytes, "detail_angle": self._detail_angle}
        return {**self.team_state(), **clients, **stages, "position": self.position(), "finished": self.is_finished}

    def load_pipeline(self, loaded_state: dict[str, Any], step: int) -> None:
        if "uploaded_cameras" not in loaded_state.get("_model._extra_state", ()):
            with explained():
                raise checkpoints.mismatch("it did not have --pipeline.aggregation distil")
        self.load_whole(migrate_pipeline(loaded_state))
        if self.test_mode == "val":
            _ = self._sources  # While the data manager still has the capture's cameras.
        elif self.model.uploaded_cameras is None:
            say("Warning: this run stopped before the coordinator's field began to train. Resume it with --load-dir.")
        self._show_cameras()

    @cached_property
    def _shared_out(self) -> list[View]:
        return super().shared_out_views()

    def shared_out_views(self) -> list[View]:
        return self._shared_out

    @cached_property
    def _sources(self) -> list[Source]:
        return self.sources()

    @property
    def _only_files(self) -> bool:
        return bool(self.config.client_folders) and all(map(is_scene_file, self._sources))

    @property
    def _has_data(self) -> bool:
        return not isinstance(self.config.datamanager.dataparser, NoCaptureConfig)

    def _plan(self) -> TrainingPlan:
        config, model = self.config, self.config.model
        field = SceneSettings(**{each.name: getattr(model, each.name) for each in fields(SceneSettings)})
        corrections = model.camera_optimizer.mode, model.learn_exposure
        return TrainingPlan(field, config.mining, config.losses, *corrections, self.seed)

    def _clients_limits(self) -> Budget:
        if self.max_seconds is None:
            return Budget(self.config.rounds * self.config.local_steps)
        in_turn = sum(not is_scene_file(each) for each in self._sources) if self.config.transport == "local" else 1
        return Budget(max_seconds=_CLIENTS_SHARE * self.max_seconds / max(in_turn, 1))

    def _students_limits(self) -> Budget:
        steps = self.config.distil_steps
        if self.max_seconds is not None:
            return Budget(steps, max(self.max_seconds - self.gathering.seconds, self.max_seconds / 4))
        most = DEFAULT_GPU_STEPS if self._backend.device.type == "cuda" else DEFAULT_STEPS
        return Budget(steps or min(sum(self.gathering.reports[each].steps or most for each in self._delivered), most))

    @property
    def _delivered(self) -> list[int]:
        return sorted(self.gathering.uploads)

    def _meet(self, transport: Transport) -> None:
        config = self.config
        if self._only_files and not self._has_data and (at := ask_all(transport, config.deadline, "map_position")[0]):
            self.place_clients(transport, [Similarity(centre=np.array(at))] * transport.size)  # For float32's sake.
        self.meet_clients(transport, self.gathering.traffic)
        surveys = ask_all(transport, config.deadline, "survey", config.model.space)
        self.views, self.file_bytes = [each.views for each in surveys], [each.file_bytes for each in surveys]
        if spaces := [each.space for each in surveys if each.space.detail_size]:
            self._detail_angle = statistics.median(each.detail_size / each.subject_distance for each in spaces)
        # Until the pictures give a better one, the viewer needs some space to look at.
        self.model.scene.space = max(surveys, key=lambda each: each.views).space
        self._show_cameras()
        say(f"{transport.size} clients hold {', '.join(map(str, self.views))} images.")

    def _new_student(self) -> Student:
        config, plan = self.config, self._plan()
        teachers = [Teacher.of_bytes(self.gathering.uploads[each], f"Client {each}'s file") for each in self._delivered]
        if plan.exposure is None and len(config.client_folders) > 1:
            plan = plan._replace(exposure=True)  # Their cameras may differ, even around a lone object.
        if config.anchors and plan.pose_mode == "off":
            plan = plan._replace(pose_mode="SO3xR3")  # Anchors give a frame roughly.
        order = self._order(sum(len(each.file.poses) for each in teachers))
        limits = self._students_limits()
        return Student(teachers, order, plan, limits, self._backend, self._check_frames, self._detail_angle)

    def _order(self, count: int) -> Tensor:
        """Views that were dealt out of one capture get its order back, so that their exposures go with its photos."""
        shares = [share for each in self._delivered if isinstance(share := self._sources[each], list)]
        if not shares:
            return torch.arange(count)
        places = {id(view): index for index, view in enumerate(self._shared_out)}
        found = torch.tensor([places[id(own[view])] for own in shares for view in uploaded_views(len(own))])
        return found.argsort() if len(found) == count else torch.arange(count)

    def _check_frames(self, comparison: Comparison) -> None:
        if self.config.compares_frames and (odd := contradicting_clients(len(self._delivered), comparison.overlaps)):
            folders, clients = self.config.client_folders, [self._delivered[each] for each in odd]
            names = " and ".join(f"client {each}" + (f" ({folders[each]})" if folders else "") for each in clients)
            raise InputError(
                f"The poses of {names} are not in the other clients' frame: their fields show other things in the "
                "same places. Pose all the photos together, or give folders and --pipeline.anchors. If the frames are "
                "right, and the scene has changed, resume with --pipeline.check-frames False"
            )

    def _adopt(self, student: Student) -> None:
        assert student.parts is not None
        poses = torch.cat([each.poses() for each in student.teachers])[student.order]
        tan_half_fovs = torch.cat([each.views.tan_half_fovs() for each in student.teachers])[student.order]
        placement = self._placements[0] if self._only_files and self._placements else self.datamanager.placement()
        self.model.hold(student.parts)
        self.model.uploaded_cameras = TrainingCameras(poses, tan_half_fovs, self.model.background, placement)
        if self._has_data and any(map(is_scene_file, self._sources)):
            known, scene = set(self.model.trained_views), student.parts.scene
            found = own_captures.views_at(poses, scene.space.radius, self.datamanager.eval_poses())
            if not known.issuperset(found):
                self.model.trained_views = sorted(known.union(found))
                say(f"The clients trained on {len(self.model.trained_views)} views of --data. ns-eval leaves them out.")
        self._show_cameras()

    def _show_cameras(self) -> None:
        manager, cameras = self.datamanager, self.model.uploaded_cameras
        if cameras is None:
            manager.look_at(self.model.space)
            return
        if not manager.config.knows_poses or len(cameras.poses) != len(manager.train_dataset):
            manager.show(cameras)
        learns = self.model.corrections.exposures.enabled
        self.model.show_corrections(manager.train_dataset, manager.eval_dataset, TrainedPhotos())
        self.model.corrections.exposures.enabled = learns
