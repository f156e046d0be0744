"""Federated averaging, row by row."""

import torch

from hardmine_nerf.federated.aggregation.base import Aggregator, Contribution
from hardmine_nerf.federated.wire.messages import Shape, Values


class FedAvg(Aggregator):
    """w += sum(n_k dw_k) / sum(n_k), for image counts n_k (McMahan et al. 2017, arXiv:1602.05629, Algorithm 1).

    Unlike there, a table row is averaged over only the clients that sent it, or what one client alone sees would fade.
    """

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self._sums, self._views, self._row_views = shape.zeros(), 0, torch.zeros(shape.rows)

    def add(self, contribution: Contribution) -> None:
        contribution.update.add_to(self._sums, contribution.views)
        contribution.update.count_rows(self._row_views, contribution.views)
        self._views += contribution.views

    def apply_to(self, model: Values) -> None:
        model.table.addcdiv_(self._sums.table, self._row_views.clamp(min=1)[:, None])
        model.weights.add_(self._sums.weights, alpha=1 / self._views)
        self._views = 0
        for total in (*self._sums, self._row_views):
            total.zero_()
