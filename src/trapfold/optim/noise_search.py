"""The noise level in b = Ax + noise, for an operator whose singular values do not reveal it.

The reconstruction is run for a decreasing assumed noise level. Where the image is flat, its
residual stays at the true level until the assumed one falls below that, and then collapses. Texture
can do the same, but it predicts held-out measurements, and noise does not.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from trapfold.operators.base import Chain, Diagonal
from trapfold.optim.data_consistency import compute_rms
from trapfold.optim.inverse_problem import InverseProblem, compute_local_power

type Reconstruct = Callable[[InverseProblem, Sequence[float]], Iterator[Tensor]]
"""Yields an estimate of x for each assumed noise level."""

# Tuned on training images with identity, mask, Hadamard and random ±1 operators.
# Noise levels are in the units of `InverseProblem`.
ASSUMED_LEVELS = np.geomspace(1.6, 0.05, 12).tolist()
MIN_RESIDUAL = 0.12  # The grain and the fine texture of clean photographs are below this.
NOISE_TO_RESIDUAL = 1.25  # Where the residual is largest relative to the assumed level.
MAX_RELATIVE_RESIDUAL = 0.95  # Above this, b has no smooth part, so the prior does not apply.
HELD_OUT_FRACTION = 0.12
MIN_HELD_OUT_COUNT = 100
MAX_LOSS_INCREASE = 0.0125  # Of the held-out error, over that of the closest fit.
FLAT_QUANTILE = 0.15


def search_noise_level(problem: InverseProblem, reconstruct: Reconstruct) -> float:
    """Return the RMS noise in `problem.b`, or 0 if it cannot be distinguished from the image."""
    white_b = problem.sample_white_b(seed=1)
    uniform = torch.rand(white_b.shape, generator=torch.Generator().manual_seed(0))
    is_held_out = (uniform < HELD_OUT_FRACTION).to(white_b.device) & (white_b != 0)
    if is_held_out.sum() < MIN_HELD_OUT_COUNT:
        return 0.0
    selection = Diagonal((~is_held_out).to(white_b.real))
    operator = Chain(selection, problem.operator)
    training_problem = replace(problem, operator=operator, b=selection.forward(problem.b))

    def measure_local_power(values: Tensor) -> Tensor:
        return compute_local_power(operator.adjoint(training_problem.remove_offset(values)))

    white_power = measure_local_power(white_b)
    is_measured = white_power > 0.1 * white_power.mean()
    # An operator that emphasises high frequencies has a gain above 1, and emphasises texture.
    min_residual = MIN_RESIDUAL * max(1, problem.measure_noise_gain()) ** 2

    errors, flat_residuals = [], []
    for x in reconstruct(training_problem, ASSUMED_LEVELS):
        residual = problem.remove_offset(problem.b - problem.operator.forward(x))
        errors.append(residual[is_held_out].abs().square())
        ratios = (measure_local_power(residual) / white_power)[is_measured]
        flat_residuals.append(float(ratios.quantile(FLAT_QUANTILE).sqrt()))
        index = int(np.argmax(np.divide(flat_residuals, ASSUMED_LEVELS[: len(errors)])))
        is_unstructured = compute_rms(residual) > MAX_RELATIVE_RESIDUAL * compute_rms(problem.b)
        if flat_residuals[index] < min_residual or (is_unstructured and len(errors) == 2):
            return 0.0
    floor = 2 * errors[-1].median()  # The logarithm limits the influence of the largest errors.
    losses = (torch.stack(errors) + floor).log().mean(1)
    if losses[index] > losses[-1] + MAX_LOSS_INCREASE:
        # The level includes texture. A lower one may not, but it needs stronger evidence.
        index += int((losses[index:] <= losses[-1] + MAX_LOSS_INCREASE / 2.5).int().argmax())
        min_residual *= 4 / 3
    return NOISE_TO_RESIDUAL * flat_residuals[index] * (flat_residuals[index] >= min_residual)
