"""Federated averaging, row by row."""

import torch

from hardmine_nerf.federated.aggregation.base import Aggregator, Contribution
from hardmine_nerf.federated.wire.messages import Shape, Values, importance_of


class FedAvg(Aggregator):
    """w += sum(n_k dw_k) / sum(n_k), for image counts n_k (McMahan et al. 2017, arXiv:1602.05629, Algorithm 1).

    Unlike there, a table row is averaged over only the clients that sent it, or what one client alone sees would fade.
    Each also weighs the root of its Fisher information in that row. Adam divided its gradients by about that, and so
    moved a row that it barely sees as far as one that it sees well.
    """

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self._sums, self._views, self._row_weights = shape.zeros(), 0, torch.zeros(shape.rows)

    def add(self, contribution: Contribution) -> None:
        _, views, update = contribution
        rows, changes = update.changed_rows()
        weights = views * importance_of(update.grades_or_usual(len(rows))).sqrt()
        update._replace(rows=rows, values=Values(changes * weights[:, None], views * update.values.weights)).add_to(
            self._sums
        )
        self._row_weights.index_add_(0, rows, weights)
        self._views += views

    def apply_to(self, model: Values) -> None:
        rows = self._row_weights.nonzero()[:, 0]
        means = self._sums.table.index_select(0, rows) / self._row_weights[rows, None]
        model.table.index_copy_(0, rows, means.add_(model.table.index_select(0, rows)))
        model.weights.add_(self._sums.weights, alpha=1 / self._views)
        self._views = 0
        for total in (*self._sums, self._row_weights):
            total.zero_()
