"""Each training view's exposure and white balance."""

from hardmine_nerf.ops.interface import Batch
from hardmine_nerf.radiance.corrections.base import Correction, StepGradients, Update, ViewVectors

_RATE = 3e-3


class ExposureCorrection(Correction):
    """RGB gains on the rendered colour, whose geometric mean over the views stays 1."""

    def __init__(self, views: int, enabled: bool) -> None:
        super().__init__()
        self.enabled, self.log_gains = enabled, ViewVectors(views)

    def adjust(self, batch: Batch) -> Batch:
        gains = self.log_gains.vectors.exp().index_select(0, batch.views)
        return batch._replace(targets=batch.targets._replace(gains=gains))

    def add_gradients(self, step: StepGradients) -> None:
        assert step.batch.targets.gains is not None
        self.log_gains.add_gradients(step.batch.views, step.gains * step.batch.targets.gains)

    def update(self, update: Update) -> None:
        self.log_gains.descend(update, _RATE * update.rate_share)
        self.log_gains.values.sub_(self.log_gains.values.mean(0))
