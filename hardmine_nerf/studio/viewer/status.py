"""What the top of the panel says of a run."""

from typing import Any

from hardmine_nerf import checkpoints
from hardmine_nerf.progress import duration
from hardmine_nerf.studio.progress import CAPTIONS
from hardmine_nerf.training.budget import Budget


def saved_status(config: Any) -> tuple[str, str]:
    """The state and the position of the checkpoint that ns-viewer has loaded."""
    state = checkpoints.load(checkpoints.path_of(config.get_checkpoint_dir(), config.load_step), mmap=True)
    done = state["step"] + 1
    position = f"Step: {done}"
    if federation := state.get("federation"):
        position, limit = f"Round: {done} of {federation['rounds']}", federation["max_seconds"]
        is_finished = done >= federation["rounds"] or (limit is not None and federation["seconds"] >= limit)
    elif distillation := state.get("distillation"):
        position, is_finished = "{}: {:.0%}".format(*distillation["position"]), distillation["finished"]
    elif budget := state.get("budget"):
        is_finished = Budget(**budget).progress == 1
    else:
        is_finished = done >= config.max_num_iterations
    return "Finished" if is_finished else "Unfinished, as last saved", position


def figures(metrics: dict[str, Any], is_training: bool) -> list[str]:
    metrics = {"share_kept": metrics.get("mined_share"), **metrics}  # hardmine-nerfacto's name for it.
    lines = [
        f"{caption}: {form[form.index('{') :].format(float(metrics[name]))}"
        for name, (caption, form) in CAPTIONS.items()
        if metrics.get(name) is not None
    ]
    if is_training and metrics.get("seconds_left"):
        lines.insert(0, f"Time left: {duration(metrics['seconds_left'])}")
    return lines
