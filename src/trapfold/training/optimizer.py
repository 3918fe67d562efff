"""Muon for the inner convolutions, and Adam for everything else."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from trapfold.core.devices import has_bfloat16

ADAM_RATE_FRACTION = 0.25  # Adam's learning rate, as a fraction of Muon's.
MOMENTUM = 0.9
WEIGHT_DECAY = 0.02


def build_optimizers(model: nn.Module, learning_rate: float) -> list[torch.optim.Optimizer]:
    """Build optimisers that partition the trainable parameters of `model`."""
    kernels_by_shape, other_parameters = defaultdict(list), []
    for parameter in model.parameters():
        if not parameter.requires_grad:
            continue
        if parameter.ndim == 4 and min(parameter.shape[:2]) >= 16:
            kernels_by_shape[parameter.shape].append(parameter)
        else:
            other_parameters.append(parameter)
    fused = not any(parameter.is_complex() or parameter.is_meta for parameter in other_parameters)
    adam = torch.optim.Adam(
        other_parameters, ADAM_RATE_FRACTION * learning_rate, betas=(0.9, 0.99), fused=fused
    )
    groups = [{"params": group} for group in kernels_by_shape.values()]
    return [adam, Muon(groups, {"lr": learning_rate})] if groups else [adam]


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, orthogonalised (Jordan et al., 2024), for groups of equal shape.

    torch's own Muon takes matrices only, one at a time; kernels this small need batching.
    """

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            kernels = group["params"]
            # Channels last, as the kernels are stored: each row is one output's filter.
            gradient = torch.stack([kernel.grad.movedim(1, -1) for kernel in kernels])
            state = self.state[kernels[0]]
            if not state:
                state["momentum"] = torch.zeros_like(gradient)
            gradient.lerp_(state["momentum"].lerp_(gradient, 1 - MOMENTUM), MOMENTUM)
            updates = (
                orthogonalise_matrices(gradient.flatten(2)).view(gradient.shape).movedim(-1, 2)
            )
            torch._foreach_mul_(kernels, 1 - group["lr"] * WEIGHT_DECAY)
            torch._foreach_add_(kernels, updates.unbind(), alpha=-group["lr"])


def orthogonalise_matrices(matrices: Tensor) -> Tensor:
    """Move the singular values of a batch of matrices near 1, by Newton-Schulz steps."""
    x = matrices / (torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True) + 1e-12)
    if has_bfloat16(x.device):
        x = x.bfloat16()
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.to(matrices.dtype)
