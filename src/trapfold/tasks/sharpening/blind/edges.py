"""Kernel estimation from predicted step edges, which is accurate on fine pyramid levels.

The sharp image is approximated by a piecewise constant one with few non-zero gradients, and the
kernel is fitted to its strong edges (Xu, Zheng and Jia 2013; Pan et al. 2014).
"""

import numpy as np
import torch
from torch import Tensor
from torch.fft import rfft2

from trapfold.tasks.sharpening.blind.kernel_fit import fit_kernel, prune_kernel
from trapfold.tasks.sharpening.blind.observation import (
    Observation,
    compute_gradients,
    compute_transfer_function,
)

# Tuned on simulated camera JPEGs of training images, in `Observation` units.
EDGE_PENALTIES = 2.0, 0.7  # The weight of the L0 norm in the first and the last iteration.
SPLITTING_WEIGHTS = np.geomspace(0.025, 8, 7).tolist()
MIN_EDGE_ENERGY = 1.0
CURVATURE_WEIGHT = 2.0  # Of second differences in the kernel fit, which whitens the edges.
RIDGE, SMOOTHNESS, SMOOTHNESS_PER_NOISE_VARIANCE = 0.08, 0.015, 3.0


def refine_by_edges(
    kernel: Tensor,
    observation: Observation,
    iteration_count: int,
    pruning_threshold: float,
    edge_width: float = 0.0,
) -> Tensor:
    """Return `kernel` after `iteration_count` alternations of edge prediction and kernel fit.

    `edge_width` is the standard deviation, in pixels, of the blur that sharp edges are assumed to
    have. The last fit leaves it out of the kernel.
    """
    laplacian = observation.laplacian
    weight = 1 + CURVATURE_WEIGHT * laplacian
    smoothness = SMOOTHNESS + SMOOTHNESS_PER_NOISE_VARIANCE * observation.noise_variance
    blurred = observation.image
    for index, penalty in enumerate(np.geomspace(*EDGE_PENALTIES, iteration_count).tolist()):
        sharp, blurred = predict_sharp_image(kernel, observation, blurred, penalty)
        edges = compute_gradients(sharp)
        edges *= (edges.square().sum(0) > MIN_EDGE_ENERGY) & observation.valid_gradients
        edge_spectra, blurred_spectra = rfft2(edges), rfft2(compute_gradients(blurred))
        if index == iteration_count - 1:
            edge_spectra *= torch.exp(-0.5 * edge_width**2 * laplacian)
        ridge = (RIDGE + smoothness * laplacian) * edges.square().sum()
        fitted = fit_kernel(kernel, observation, edge_spectra, blurred_spectra, weight, ridge)
        if not fitted.sum() > 0:
            break
        kernel = prune_kernel(fitted, pruning_threshold)
    return kernel


def predict_sharp_image(
    kernel: Tensor, observation: Observation, blurred: Tensor, penalty: float
) -> tuple[Tensor, Tensor]:
    """Minimise ‖kernel * x - blurred‖² + penalty·‖∇x‖₀ by half-quadratic splitting.

    Return x, and `blurred` with its invalid pixels replaced by their prediction.
    """
    transfer = compute_transfer_function(kernel, observation.shape)
    gram = (transfer * transfer.conj()).real
    numerator = transfer.conj() * rfft2(blurred)
    sharp = observation.invert(numerator / (gram + SPLITTING_WEIGHTS[0] * observation.laplacian))
    for index, coupling in enumerate(SPLITTING_WEIGHTS):
        edges = compute_gradients(sharp)
        edges *= edges.square().sum(0) > penalty / coupling
        divergence = edges[0].roll(1, 0) + edges[1].roll(1, 1) - edges.sum(0)
        spectrum = numerator.add(rfft2(divergence), alpha=coupling)
        spectrum *= 1 / (gram + coupling * observation.laplacian)
        sharp = observation.invert(spectrum)
        if index == len(SPLITTING_WEIGHTS) // 2:
            blurred = blurred.where(observation.valid, observation.invert(spectrum * transfer))
            numerator = transfer.conj() * rfft2(blurred)
    return sharp, blurred
