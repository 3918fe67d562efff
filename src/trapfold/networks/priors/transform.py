"""The prior of An et al. (2024): a learned transform, a soft threshold, and a learned inverse."""

from collections.abc import Callable
from itertools import cycle

import torch
from torch import Tensor, nn
from torch.nn import functional

from trapfold.core.devices import enable_mixed_precision
from trapfold.networks.priors.base import LearnedPrior
from trapfold.optim.penalties import soft_threshold
from trapfold.optim.schemes import Map

WIDTH = 32
INVERSE_WEIGHT = 0.01


class TransformPrior(LearnedPrior):
    """T̃(soft(T(v))) on each channel. All layers share it, but the predictor has its own."""

    def __init__(self, corrections: int) -> None:
        super().__init__()
        self.corrections = corrections
        self.transforms = nn.ModuleList(_Transform() for _ in range(2 if corrections else 1))
        self.to(memory_format=torch.channels_last)

    def build_map(
        self, initial_estimate: Tensor, condition: Tensor, side_input: Tensor | None = None
    ) -> Map:
        transforms = cycle([self.transforms[0], *[self.transforms[-1]] * self.corrections])
        offset = initial_estimate.mean((2, 3), keepdim=True)  # For equivariance to the offset.

        def apply_prior(v: Tensor, step: Tensor) -> Tensor:
            return next(transforms)((v - offset).flatten(0, 1)[:, None], step).view_as(v) + offset

        return apply_prior

    def compute_regularisation(self, get_estimate: Callable[[], Tensor]) -> Tensor:
        """Penalise the distance of T̃∘T from the identity."""
        image = get_estimate().detach().flatten(0, 1)[:, None]
        image = image - image.mean((2, 3), keepdim=True)
        errors = [functional.mse_loss(transform(image, 0), image) for transform in self.transforms]
        return INVERSE_WEIGHT * torch.stack(errors).mean()


class _Transform(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.analysis = _build_convolution_pair(1, WIDTH)
        self.synthesis = _build_convolution_pair(WIDTH, 1)
        self.log_threshold = nn.Parameter(torch.tensor(-4.6))

    def forward(self, v: Tensor, step: Tensor) -> Tensor:
        with enable_mixed_precision(v.device):
            codes = soft_threshold(self.analysis(v), step * self.log_threshold.exp())
            image = self.synthesis(codes)
        return image.to(v.dtype)


def _build_convolution_pair(in_channels: int, out_channels: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(in_channels, WIDTH, 3, padding=1, bias=False),
        nn.ReLU(inplace=True),
        nn.Conv2d(WIDTH, out_channels, 3, padding=1, bias=False),
    )
