"""Recovery from divergence, by restoring earlier weights."""

from collections import deque
from collections.abc import Sequence

import torch
from torch import Tensor, nn

MIN_LOSS_COUNT = 10  # Fewer steps do not show the spread of the loss.


class Rollback:
    """Keeps the weights of the last two reports: the newer may be diverging already."""

    def __init__(self, model: nn.Module, optimizers: Sequence[torch.optim.Optimizer]) -> None:
        self.parameters = list(model.parameters())
        self.optimizers = optimizers
        self.snapshots = deque([self._copy_parameters()], maxlen=2)
        self.max_loss = torch.inf

    def has_diverged(self, losses: Tensor) -> bool:
        """Return whether the `losses` since the last report are non-finite or far above earlier."""
        is_higher = len(losses) >= MIN_LOSS_COUNT and losses.median() > self.max_loss
        return bool(is_higher or not losses.isfinite().all())

    def save_snapshot(self, losses: Tensor) -> None:
        self.snapshots.append(self._copy_parameters())
        if len(losses) >= MIN_LOSS_COUNT:  # Allow the maximum plus the range, in any unit.
            self.max_loss = float(2 * losses.max() - losses.min())

    @torch.no_grad()
    def restore_snapshot(self) -> None:
        self.snapshots = deque([self.snapshots[0]], maxlen=2)
        for parameter, saved in zip(self.parameters, self.snapshots[-1], strict=True):
            parameter.copy_(saved)
        for optimizer in self.optimizers:
            optimizer.state.clear()
        self.max_loss = torch.inf

    def _copy_parameters(self) -> list[Tensor]:
        return [parameter.detach().clone() for parameter in self.parameters]
