"""Times stock nerfacto against hardmine-nerfacto on the CPU.

Both start from the same weights, get the same rays from our DataManager, and take their steps in turn,
so that a change in the machine's load falls on both.
"""

import argparse
import copy
import os
import statistics
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from time import perf_counter
from typing import Any
from unittest import mock

import torch
from nerfstudio.configs.method_configs import all_methods
from nerfstudio.engine.callbacks import TrainingCallbackLocation
from nerfstudio.engine.optimizers import Optimizers
from results_page import OUTPUTS, publish
from stand_in_lpips import write_stand_in_alexnet

from hardmine_nerf.studio.data.parsing import suited_parser
from hardmine_nerf.studio.errors import explained
from hardmine_nerf.studio.nerfacto_run import MinedNerfactoPipelineConfig

STOCK, MINED = "nerfacto", "hardmine-nerfacto"


class Run:
    def __init__(self, method: str, data: Path, rays: int, **model_settings: Any) -> None:
        registered = copy.deepcopy(all_methods[method])
        vars(registered.pipeline.model).update(model_settings)
        config = MinedNerfactoPipelineConfig(model=registered.pipeline.model)
        manager = config.datamanager
        manager.data, manager.train_num_rays_per_batch = data, rays
        manager.dataparser = suited_parser(manager.dataparser, data)
        torch.manual_seed(0)
        self.pipeline = config.setup(device="cpu", test_mode="val").train()
        self.optimizers = Optimizers(registered.optimizers, self.pipeline.get_param_groups())
        self.callbacks = self.pipeline.model.get_training_callbacks(None)
        self.seconds: list[float] = []
        self.losses: list[float] = []
        self.trained_proposals: list[bool] = []

    def step(self, step: int) -> None:
        torch.manual_seed(step)  # The same jitter for both.
        start = perf_counter()
        for callback in self.callbacks:
            callback.run_callback_at_location(step, TrainingCallbackLocation.BEFORE_TRAIN_ITERATION)
        self.optimizers.zero_grad_all()
        outputs, losses, _ = self.pipeline.get_train_loss_dict(step)
        torch.stack(list(losses.values())).sum().backward()
        self.optimizers.optimizer_step_all()
        self.optimizers.scheduler_step_all(step)
        for callback in self.callbacks:
            callback.run_callback_at_location(step, TrainingCallbackLocation.AFTER_TRAIN_ITERATION)
        self.seconds.append(perf_counter() - start)
        self.losses.append(losses["rgb_loss"].item())
        self.trained_proposals.append(outputs["weights_list"][0].requires_grad)

    def summary(self) -> dict[str, float]:
        """Steps that train the proposal networks take far longer, so each kind also gets its own median."""
        figures = {"median_step_seconds": statistics.median(self.seconds)}
        figures["mean_step_seconds"] = statistics.fmean(self.seconds)
        for kind, name in ((True, "median_with_proposal_update_seconds"), (False, "median_without_update_seconds")):
            seconds = [
                each for each, trained in zip(self.seconds, self.trained_proposals, strict=True) if trained == kind
            ]
            if seconds:
                figures[name] = statistics.median(seconds)
        return {**figures, "rgb_loss": statistics.fmean(self.losses[len(self.losses) * 3 // 4 :])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the capture's folder")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--rays", type=int, default=4096, help="rays a batch")
    parser.add_argument("--share", type=float, help="a fixed share to mine, in place of the paper's rule")
    parser.add_argument("--chunk-proposals", action="store_true", help="add the speed-up that is not mining")
    parser.add_argument("--output-dir", type=Path, default=OUTPUTS, help="docs updates the manual's results page")
    args = parser.parse_args()
    if args.steps < 1 or args.rays < 2 or not (args.share is None or 0 < args.share <= 1):
        parser.error("--steps must be at least 1, --rays at least 2, and --share above 0 and at most 1")

    # Nerfstudio's notices go to standard error, which leaves standard output to the JSON.
    with redirect_stdout(sys.stderr), explained():
        with tempfile.TemporaryDirectory() as home, mock.patch.dict(os.environ, TORCH_HOME=home):
            write_stand_in_alexnet(Path(home))
            stock = Run(STOCK, args.data, args.rays)
        mined = Run(MINED, args.data, args.rays, mining_share=args.share, chunk_proposals=args.chunk_proposals)
        for step in range(args.steps):
            stock.step(step)
            mined.step(step)

    before, after = stock.summary(), mined.summary()
    ratios = {name.removesuffix("_seconds"): after[name] / before[name] for name in before if name != "rgb_loss"}
    report = {
        "steps": args.steps,
        "rays": args.rays,
        "threads": torch.get_num_threads(),
        STOCK: before,
        MINED: {**after, "last_share": mined.pipeline.model.field.miner.last_share},
        "ratio": ratios.pop("median_step"),
        "other_ratios": ratios,
    }
    publish(args.output_dir, "nerfacto", {"scene": args.data.name, "share": args.share or "paper"}, report)


if __name__ == "__main__":
    main()
