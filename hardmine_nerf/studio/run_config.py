"""The flags of hardmine-ngp."""

from dataclasses import dataclass, field

from nerfstudio.configs.base_config import LoggingConfig

from hardmine_nerf.studio.pipeline import HardminePipelineConfig
from hardmine_nerf.studio.runs.base_config import TimedRunConfig, line_logging
from hardmine_nerf.studio.trainer import HardmineTrainer


@dataclass
class HardmineTrainerConfig(TimedRunConfig):
    """Instant-NGP that backpropagates only the hard samples."""

    _target: type = field(default_factory=lambda: HardmineTrainer)
    pipeline: HardminePipelineConfig = field(default_factory=HardminePipelineConfig)
    logging: LoggingConfig = field(default_factory=line_logging)
    max_num_iterations: int | None = None
    """Train for this many steps. With neither limit, a run takes five to ten minutes on two cores."""
    steps_per_save: int = 3000
    """Steps between checkpoints."""
    steps_per_eval_image: int = 2000
    """Steps between eval images, with --vis tensorboard and its like."""
