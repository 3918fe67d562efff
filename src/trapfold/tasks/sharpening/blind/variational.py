"""Kernel estimation by variational Bayes, which is stable on coarse pyramid levels.

Each sharp gradient is Gaussian with its own unknown variance. Marginalising over the gradients
removes the bias towards the identity kernel that a joint maximum a posteriori estimate has
(Levin et al. 2011; Wipf and Zhang 2014).
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.fft import rfft2

from trapfold.optim.data_consistency import run_conjugate_gradients
from trapfold.tasks.sharpening.blind.kernel_fit import fit_kernel, prune_kernel
from trapfold.tasks.sharpening.blind.observation import (
    Observation,
    compute_gradients,
    compute_transfer_function,
)

# Tuned on simulated camera JPEGs of training images. Variances are in `Observation` units.
MODEL_ERROR_VARIANCES = np.geomspace(0.5, 0.15, 14).tolist()
INITIAL_PRIOR_VARIANCE = 2.0
WARMUP_ITERATION_COUNT = 2  # The kernel is fixed until the prior variances are sparse.
CG_ITERATION_COUNT = 5


def refine_by_variational_bayes(
    kernel: Tensor, observation: Observation, pruning_threshold: float
) -> Tensor:
    """Return `kernel` after expectation maximisation with a diagonal posterior covariance."""
    valid = observation.valid_gradients
    blurred = compute_gradients(observation.image) * valid
    blurred_spectra = rfft2(blurred)
    transfer = compute_transfer_function(kernel, observation.shape)
    sharp_spectra = blurred_spectra * transfer.conj()
    sharp = observation.invert(sharp_spectra)
    prior_variance = torch.full(observation.shape, INITIAL_PRIOR_VARIANCE)

    for index, error_variance in enumerate(MODEL_ERROR_VARIANCES):
        # Differences of white sensor noise have the spectrum of the Laplacian.
        weight = 1 / (error_variance + observation.noise_variance * observation.laplacian)
        gram = weight * (transfer * transfer.conj()).real
        precision = 1 / prior_variance
        posterior_variance = 1 / (precision + observation.invert(gram)[0, 0])
        descent = weight * transfer.conj() * blurred_spectra - gram * sharp_spectra
        residual = observation.invert(descent) - precision * sharp
        sharp = run_conjugate_gradients(
            partial(_apply_posterior_precision, observation, gram, precision),
            sharp[None],
            residual[None],
            CG_ITERATION_COUNT,
            precondition=posterior_variance.mul,
        )[0]
        prior_variance = sharp.square().mean(0) + posterior_variance
        sharp_spectra = rfft2(sharp)
        predicted = observation.invert(sharp_spectra * transfer)
        blurred_spectra = rfft2(torch.where(valid, blurred, predicted))
        if index >= WARMUP_ITERATION_COUNT:
            ridge = 2 * (posterior_variance * valid).sum()
            fitted = fit_kernel(kernel, observation, sharp_spectra, blurred_spectra, weight, ridge)
            gain = fitted.sum()
            if not gain > 0:
                break
            kernel, sharp, sharp_spectra = fitted / gain, sharp * gain, sharp_spectra * gain
            transfer = compute_transfer_function(kernel, observation.shape)
    return prune_kernel(kernel, pruning_threshold)


def _apply_posterior_precision(
    observation: Observation, gram: Tensor, precision: Tensor, x: Tensor
) -> Tensor:
    """Multiply `x` by the sum of `gram`, which is diagonal in frequency, and `precision`."""
    return observation.invert(rfft2(x).mul_(gram)).addcmul_(precision, x)
