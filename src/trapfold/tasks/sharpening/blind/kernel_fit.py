"""The kernel update that both blind solvers share."""

import numpy as np
import torch
from scipy import ndimage
from scipy.fft import next_fast_len
from torch import Tensor
from torch.fft import irfft2, rfft2

from trapfold.tasks.sharpening.blind.observation import Observation, compute_transfer_function

# Tuned on simulated camera JPEGs of training images.
ITERATION_COUNT = 25
SPARSITY_WEIGHT = 0.04
SPARSITY_KNEE = 0.1  # Relative to the largest tap: the penalty is halved at this value.
MIN_COMPONENT_FRACTION = 0.04  # Of the kernel's sum.
PRUNING_SIGMA = 0.7


def fit_kernel(
    kernel: Tensor,
    observation: Observation,
    sharp_spectra: Tensor,
    blurred_spectra: Tensor,
    weight: Tensor,
    ridge: Tensor,
) -> Tensor:
    """Minimise Σ weight·(|sharp·K - blurred|² + ridge·|K|²) over kernels k ≥ 0, from `kernel`.

    K is the transfer function of k, and the sum runs over frequencies and both gradient
    directions. A reweighted L1 penalty suppresses small taps. The normal equations are Toeplitz,
    so accelerated projected gradient descent needs only FFTs of twice the kernel's size. The
    result is not normalised.
    """
    height, width = kernel.shape
    power = (sharp_spectra * sharp_spectra.conj()).real.sum(0)
    cross_power = (blurred_spectra * sharp_spectra.conj()).sum(0)
    autocorrelation = _crop_lags(
        observation.invert(weight * (power + ridge)), height - 1, width - 1
    )
    correlation = _crop_lags(observation.invert(weight * cross_power), height // 2, width // 2)
    penalty = SPARSITY_WEIGHT * autocorrelation.max() * kernel.square().sum()
    correlation = correlation - penalty / (1 + kernel / (SPARSITY_KNEE * kernel.max()))

    shape = [next_fast_len(side, real=True) for side in autocorrelation.shape]
    hessian = compute_transfer_function(autocorrelation, shape).real
    step_size = 1 / hessian.max().clamp_min(1e-12)
    descent_filter, offset = 1 - step_size * hessian, step_size * correlation
    extrapolated = kernel
    for index in range(ITERATION_COUNT):
        descended = irfft2(rfft2(extrapolated, shape) * descent_filter, shape)[:height, :width]
        previous, kernel = kernel, descended.add(offset).relu_()
        extrapolated = torch.lerp(previous, kernel, 1 + index / (index + 3))
    return kernel


def prune_kernel(kernel: Tensor, threshold: float) -> Tensor:
    """Zero the taps below `threshold` times the largest, and small components; normalise.

    The threshold applies after smoothing, which keeps the faint part of a trajectory connected.
    """
    taps = kernel.numpy()
    smooth = ndimage.gaussian_filter(taps, PRUNING_SIGMA, mode="constant")
    labels, _ = ndimage.label(smooth > threshold * smooth.max(), np.ones((3, 3)))
    sums = np.bincount(labels.ravel(), taps.ravel())
    sums[0] = 0
    retained = sums >= min(MIN_COMPONENT_FRACTION * sums.sum(), sums.max())
    kernel = kernel * torch.from_numpy(retained[labels])
    return kernel / kernel.sum()


def _crop_lags(correlation: Tensor, max_row_lag: int, max_column_lag: int) -> Tensor:
    """Return the centred lags of a periodic correlation."""
    rows = torch.arange(-max_row_lag, max_row_lag + 1)
    columns = torch.arange(-max_column_lag, max_column_lag + 1)
    return correlation[rows[:, None], columns]
