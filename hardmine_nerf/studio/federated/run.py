"""The trainer and the flags of the federated methods. An iteration of Nerfstudio's loop is a round."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import tyro
from nerfstudio.configs.base_config import LoggingConfig
from nerfstudio.data.dataparsers.blender_dataparser import BlenderDataParserConfig
from nerfstudio.data.dataparsers.instant_ngp_dataparser import InstantNGPDataParserConfig
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig
from nerfstudio.utils import writer

from hardmine_nerf.export.scene_file import has_scene_ending
from hardmine_nerf.federated.transport.base import LocalTransport
from hardmine_nerf.ops.queued import QueuedBackend
from hardmine_nerf.radiance.metrics import mse_to_psnr
from hardmine_nerf.settings import InputError
from hardmine_nerf.studio.base_trainer import ENDLESS
from hardmine_nerf.studio.dataparser import CaptureDataParserConfig
from hardmine_nerf.studio.errors import explained, say
from hardmine_nerf.studio.federated.datamanager import NoCaptureConfig
from hardmine_nerf.studio.federated.distillation.model import DistilledModel
from hardmine_nerf.studio.federated.distillation.pipeline import DistillingPipeline
from hardmine_nerf.studio.federated.distillation.trainer import DistillingTrainer
from hardmine_nerf.studio.federated.federation import BaseFederatedPipeline
from hardmine_nerf.studio.federated.lowrank import LowRankPipelineConfig
from hardmine_nerf.studio.federated.pipeline import FederatedPipelineConfig
from hardmine_nerf.studio.federated.team import BaseFederatedPipelineConfig, node_and_folder
from hardmine_nerf.studio.federated.team_trainer import TeamTrainer
from hardmine_nerf.studio.runs.base_config import TimedRunConfig, line_logging

_AS_WRITTEN = {"orientation_method": "none", "center_method": "none", "auto_scale_poses": False}
_FRAME_KEEPING = {
    CaptureDataParserConfig: _AS_WRITTEN,
    NerfstudioDataParserConfig: _AS_WRITTEN,
    InstantNGPDataParserConfig: {"scene_scale": 1.0},
    BlenderDataParserConfig: {},
}
"""What makes each parser leave the poses as they are written."""


class FederatedTrainer(TeamTrainer):
    config: "BaseFederatedRunConfig"
    pipeline: BaseFederatedPipeline
    state_key = "federation"

    @cached_property
    def runs_folder(self) -> Path:
        return self.base_dir.parent

    def training_state_dict(self) -> dict[str, Any]:
        pipeline = self.pipeline
        if pipeline.rounds_left() > 0:
            pipeline.coordinator.save_clients(self._client_states())
        return {self.state_key: pipeline.federation_state()}

    def setup_optimizers(self) -> Any:
        self.pipeline.budget.max_seconds = self.config.max_seconds
        self.pipeline.runs_folder = self.runs_folder
        return super().setup_optimizers()

    def steps_left(self) -> int:
        return ENDLESS if self.pipeline.rounds_left() > 0 else 0

    def position(self) -> str:
        return f"Round: {self._done_steps} of {self.pipeline.rounds}"

    def take_step(self, step: int) -> Any:
        pipeline = self.pipeline
        with self._viewer_let_in(), explained():
            metrics = pipeline.play_round()
            self._done_steps = pipeline.coordinator.round
            say(_describe(self._done_steps, pipeline.rounds, metrics))
            for client, (error, up, down) in pipeline.coordinator.deliveries.items():
                say(f"  Client {client}: {mse_to_psnr(error):.1f} dB, {up / 1e6:.2f} MB up, {down / 1e6:.2f} MB down")
            self.save_checkpoint(step)  # The stock loop would skip the first round's.
        writer.GLOBAL_BUFFER["max_iter"] = pipeline.rounds
        self.stop_training = self.stop_training or pipeline.rounds_left() <= 0
        return torch.zeros(()), {}, metrics

    def _train_complete_viewer(self) -> None:
        self._finish()
        super()._train_complete_viewer()

    def _after_train(self) -> None:
        budget, coordinator = self.pipeline.budget, self.pipeline.coordinator
        say(f"\nTrained for {budget.seconds:.1f} s: {coordinator.round} rounds, and {budget.steps} steps a client.")
        super()._after_train()
        self._finish()

    def _finish(self) -> None:
        """After the last save."""
        if self.pipeline.transport is not None and self.pipeline.rounds_left() <= 0:
            self.pipeline.coordinator.discard_client_states(self._client_states())
        self.pipeline.disconnect()

    @contextmanager
    def _viewer_let_in(self) -> Iterator[None]:
        """The stock loop locks the viewer out for an iteration. A round is long, and the model has its own lock."""
        transport = self.pipeline.transport
        if isinstance(transport, LocalTransport) and isinstance(transport.backend, QueuedBackend):
            yield  # Its rounds are short, and the viewer's use of the device could spoil the recording of a step.
            return
        self.train_lock.release()
        try:
            yield
        finally:
            self.train_lock.acquire()


def _describe(round: int, rounds: int, metrics: dict[str, float]) -> str:
    up, down, dense, total, files = (
        metrics[name] / 1e6
        for name in ("round_bytes_up", "round_bytes_down", "round_bytes_dense", "total_bytes_up", "image_file_bytes")
    )
    return (
        f"Round {round} of {rounds}, {metrics['clients_averaged']} clients | each {up:.2f} MB up, {down:.2f} MB down "
        f"(dense: {dense:.1f} MB) | {total:.1f} MB up so far (image files: {files:.1f} MB)"
    )


@dataclass
class BaseFederatedRunConfig(TimedRunConfig):
    _target: type = field(default_factory=lambda: FederatedTrainer)
    pipeline: BaseFederatedPipelineConfig = field(default_factory=BaseFederatedPipelineConfig)
    logging: LoggingConfig = field(default_factory=lambda: line_logging(1))
    max_num_iterations: tyro.conf.Suppress[int | None] = None
    steps_per_save: int = 1
    """Rounds between checkpoints."""
    steps_per_eval_image: int = 5
    """Rounds between eval images, with --vis tensorboard and its like."""

    def follow_capture(self, old_folder: Path, new_folder: Path) -> None:
        super().follow_capture(old_folder, new_folder)
        if isinstance(self.pipeline.datamanager.dataparser, NoCaptureConfig):
            self.pipeline.datamanager.data = new_folder

    def find_capture(self) -> None:
        pipeline, manager = self.pipeline, self.pipeline.datamanager
        manager.knows_poses, manager.opens_photos = not pipeline.client_folders, pipeline.transport == "local"
        if (data := self.given_capture()) and has_scene_ending(data):
            raise InputError(f"--data names a capture with photos. Give {data} as one of --pipeline.client-folders")
        if manager.knows_poses:
            super().find_capture()
            return
        places = [node_and_folder(written) for written in pipeline.client_folders]
        if pipeline.ray_address is None and any(node for node, _ in places):
            raise InputError("--pipeline.client-folders names a node, which needs --pipeline.ray-address")
        pipeline.client_folders = tuple(f"{node}:{path}" if node else str(path.absolute()) for node, path in places)
        pipeline.anchors = pipeline.anchors and pipeline.anchors.absolute()
        if self.given_capture() is None:
            manager.data, manager.dataparser = self.output_dir, NoCaptureConfig()
            self.experiment_name = self.experiment_name or "federation"
            return
        super().find_capture()
        kind = type(manager.dataparser)
        if kind not in _FRAME_KEEPING:
            raise InputError(
                "With --pipeline.client-folders, this parser would move the poses out of the clients' frame. "
                "Leave out its name and flags"
            )
        splits_stand = kind is BlenderDataParserConfig
        if kind is CaptureDataParserConfig:
            own = manager.dataparser
            splits_stand = bool(
                own.eval_mode or own.eval_interval or own.train_split_fraction or own.setup().capture.splits
            )
        every_view = {} if splits_stand else {"eval_mode": "all"}
        manager.dataparser = replace(manager.dataparser, **_FRAME_KEEPING[kind], **every_view)  # type: ignore[arg-type]


@dataclass
class FederatedTrainerConfig(BaseFederatedRunConfig):
    """Clients train one hash-grid field without pooling their photos."""

    pipeline: FederatedPipelineConfig = field(default_factory=FederatedPipelineConfig)

    def find_capture(self) -> None:
        super().find_capture()
        if self.pipeline.distils:
            self._target, self.pipeline._target = DistillingTrainer, DistillingPipeline
            self.pipeline.model._target = DistilledModel


@dataclass
class LowRankTrainerConfig(BaseFederatedRunConfig):
    """Holden et al.'s federated NeRF: an MLP whose frozen low-rank factors shrink what clients send."""

    pipeline: LowRankPipelineConfig = field(default_factory=LowRankPipelineConfig)
