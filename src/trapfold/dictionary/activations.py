"""The nondecreasing functions between layers. The solvers never invert or differentiate one."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional


class Activation(NamedTuple):
    apply: Callable[[Tensor], Tensor]
    lipschitz: float = 1.0
    is_positive: bool = False
    """Whether all values are above zero, so that ‖·‖₁ is linear on them."""

    def apply_l1_step(self, v: Tensor, threshold: float) -> Tensor:
        """Return the preactivation `v` after a proximal l1 step on the activation's value."""
        return v - threshold if self.is_positive else functional.softshrink(v, threshold)


def _apply_identity(v: Tensor) -> Tensor:
    return v


ACTIVATIONS = {
    "linear": Activation(_apply_identity),
    "relu": Activation(functional.relu),
    "leaky-relu": Activation(partial(functional.leaky_relu, negative_slope=0.1)),
    "elu": Activation(functional.elu),
    "softplus": Activation(functional.softplus, is_positive=True),
    "tanh": Activation(torch.tanh),
    "sigmoid": Activation(torch.sigmoid, lipschitz=0.25, is_positive=True),
    "soft-threshold": Activation(partial(functional.softshrink, lambd=0.1)),
}
