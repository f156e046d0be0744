"""Makes one change of the clients' changes."""

import torch

from hardmine_nerf.federated.wire.messages import Update, Values


class Average:
    """Weighted by image count. A row counts only the clients that changed it, or one client's part would fade."""

    def __init__(self, like: Values) -> None:
        self._sums, self._weight = Values(*map(torch.zeros_like, like)), 0
        self.row_weights, self.count = torch.zeros(len(like.table)), 0

    def add(self, update: Update, weight: int) -> None:
        update.add_to(self._sums, weight)
        self._weight, self.count = self._weight + weight, self.count + 1
        if update.rows is None:
            self.row_weights.add_(update.values.table.any(1), alpha=weight)
        else:
            self.row_weights.index_add_(0, update.rows, torch.ones(len(update.rows)), alpha=weight)

    def apply_to(self, model: Values) -> None:
        model.table.addcdiv_(self._sums.table, self.row_weights.clamp(min=1)[:, None])
        model.weights.add_(self._sums.weights, alpha=1 / self._weight)
