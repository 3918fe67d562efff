"""The statistics that reveal a sharp image and an unreliable kernel."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.fft import rfft2
from torch.nn import functional

from trapfold.tasks.sharpening.blind.edges import predict_sharp_image
from trapfold.tasks.sharpening.blind.observation import (
    Observation,
    compute_gradients,
    compute_transfer_function,
)

BLOCK_SIZE = 32
REGIONS_PER_SIDE = 12  # A region that counts as sharp spans this fraction of the shorter side.
COARSE_BAND, FINE_BAND = (0.04, 0.1), (0.17, 0.3)  # In cycles per pixel.
DIRECTION_COUNT = 4


def measure_sharpness(plane: Tensor, valid: Tensor) -> float:
    """Return the ratio of fine to coarse gradient power in the sharpest region of `plane`.

    A region counts with its weakest direction. The gradients of a sharp photograph have a nearly
    flat spectrum, and a uniform blur lowers the ratio everywhere, in at least one direction.
    """
    stride = BLOCK_SIZE // 2
    window = torch.hann_window(BLOCK_SIZE + 1)[1:]
    window = window[:, None] * window
    weights = torch.cat([_build_band_weights(*band) for band in (COARSE_BAND, FINE_BAND)])
    rows = []
    for blocks in plane.unfold(0, BLOCK_SIZE, stride).unfold(1, BLOCK_SIZE, stride):
        blocks = blocks - (blocks * window).sum((1, 2), keepdim=True) / window.sum()
        spectra = rfft2(blocks * window).flatten(1)
        rows.append(weights @ (spectra * spectra.conj()).real.T)
    is_valid = functional.avg_pool2d(valid.float()[None], BLOCK_SIZE, stride) > 0.9
    power = torch.stack(rows, dim=1) * is_valid
    region_size = max(min(power.shape[1:]) // REGIONS_PER_SIDE, 2)
    coarse, fine = functional.avg_pool2d(power, region_size, stride=1).split(DIRECTION_COUNT)
    levels = fine.mean(0)[fine.mean(0) > 0]
    if not len(levels):
        return 0.0
    noise = levels.quantile(0.1)
    ratio = (fine - 2 * noise).minimum(coarse) / (coarse + 0.1 * coarse.mean() + noise)
    return float(ratio.amin(0).max())


def _build_band_weights(low: float, high: float) -> Tensor:
    """Return for each direction the weights that average the gradient power in a frequency band."""
    rows, columns = torch.fft.fftfreq(BLOCK_SIZE)[:, None], torch.fft.rfftfreq(BLOCK_SIZE)
    frequency = torch.hypot(rows, columns).flatten()
    direction = (torch.atan2(rows, columns).flatten() * DIRECTION_COUNT / math.pi).round()
    members = direction % DIRECTION_COUNT == torch.arange(DIRECTION_COUNT)[:, None]
    members &= (low < frequency) & (frequency <= high)
    return frequency**2 * members / members.sum(1, keepdim=True)


def measure_compactness(taps: NDArray[np.float64]) -> float:
    """Return the effective area of the normalised `taps`, relative to a disk of the same variance.

    It is near 1 for defocus, and lower for the trajectory of a shake.
    """
    positions = np.indices(taps.shape).reshape(2, -1)
    variance = np.cov(positions, aweights=taps.ravel(), bias=True).trace() + 1 / 6
    return float(1 / (2 * math.pi * variance * np.square(taps).sum()))


class RingingStatistics(NamedTuple):
    """Statistics of an image after a Wiener filter."""

    sparsity: float
    """The logarithm of the gradients' root mean square magnitude over their mean magnitude."""
    input_sparsity: float
    """The sparsity before the filter, which can create edges in an image that has none."""
    phase_gain: float
    """The sparsity relative to a zero-phase filter. A wrong phase disperses edges into ripples."""
    overshoot: float
    """The root mean square excess over the input's range, in standard deviations of the input.

    The smaller side counts: thin lines extend the range on one side, and ringing on both.
    """


def measure_ringing(kernel: Tensor, observation: Observation) -> RingingStatistics:
    """Deconvolve `observation` by `kernel`, and measure the result."""
    _, blurred = predict_sharp_image(kernel, observation, observation.image, penalty=0.2)
    transfer = compute_transfer_function(kernel, observation.shape)
    regularisation = 0.005 + 0.5 * observation.noise_variance * observation.laplacian
    spectrum = rfft2(blurred) * torch.exp(-0.25 * observation.laplacian)
    spectrum /= transfer.abs().square() + regularisation
    interior = observation.valid.clone()
    for axis, side in enumerate(kernel.shape):
        interior &= observation.valid.roll(side // 2, axis) & observation.valid.roll(
            -side // 2, axis
        )

    def measure_sparsity(image: Tensor) -> float:
        energy = compute_gradients(image).square().sum(0)[interior]
        return float((energy.mean().sqrt() / energy.sqrt().mean()).log())

    sharp = observation.invert(spectrum * transfer.conj())
    sparsity = measure_sparsity(sharp)
    phase_gain = sparsity - measure_sparsity(observation.invert(spectrum * transfer.abs()))
    inputs, outputs = blurred[observation.valid], sharp[observation.valid]
    if not len(inputs):
        return RingingStatistics(0.0, 0.0, 0.0, 0.0)
    excess = torch.stack([outputs - inputs.max(), inputs.min() - outputs]).relu()
    overshoot = excess.square().mean(1).min().sqrt() / inputs.std(correction=0)
    return RingingStatistics(sparsity, measure_sparsity(blurred), phase_gain, float(overshoot))
