"""Learners, which update a model from one batch."""

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor, nn

from trapfold.core.distributed import all_reduce_sum, get_process_group_info
from trapfold.training.losses import Batch
from trapfold.training.optimizer import build_optimizers


class Learner(Protocol):
    optimizers: list[torch.optim.Optimizer]
    """The trainer sets their learning rates, and keeps their state in its checkpoints."""

    def step(self, batch: Batch) -> Tensor:
        """Update the model, and return the loss, or NaN on failure, without synchronising."""


class Backpropagation:
    """Each rank computes the gradient of one shard, and all apply the whole batch's update."""

    def __init__(
        self, model: nn.Module, compute_loss: Callable[[Batch], Tensor], learning_rate: float
    ) -> None:
        self.model = model
        self.compute_loss = compute_loss
        self.optimizers = build_optimizers(model, learning_rate)

    def step(self, batch: Batch) -> Tensor:
        group = get_process_group_info()
        shard = batch.get_shard(group.rank, group.world_size)
        loss = self.compute_loss(shard) * (len(shard.first_input) / len(batch.first_input))
        self.model.zero_grad()
        loss.backward()
        gradients = [
            parameter.grad for parameter in self.model.parameters() if parameter.grad is not None
        ]
        all_reduce_sum([loss := loss.detach(), *gradients])
        norm = torch.nn.utils.clip_grad_norm_(self.model.parameters(), max_norm=1.0)
        for optimizer in self.optimizers:
            optimizer.step()
        return torch.where(norm.isfinite(), loss, torch.nan)
