"""Measurement of an image's noise by the blind denoiser's head, on a few patches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, mode
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from trapfold.noise.kinds import NoiseKind
from trapfold.signal.tiling import TILE_SIZE, check_finite_output, pad_to_multiple
from trapfold.tasks.denoising.blind import BlindDenoiser, BlindInputs
from trapfold.tasks.denoising.frames import Frame, interpolate_missing
from trapfold.tasks.denoising.gaussian import MISSING, VALID

PATCH_SIZE = 64
MIN_PATCH_COUNT, MAX_PATCH_COUNT = 4, 32
SAMPLED_FRACTION = 1 / 16  # Of the image, between those counts.
MAX_WHOLE_PIXEL_COUNT = 8 * PATCH_SIZE**2  # Up to this, patches would save too little.

KIND_NAMES = {
    NoiseKind.NONE: "none",
    NoiseKind.GAUSSIAN: "Gaussian",
    NoiseKind.SIGNAL_DEPENDENT: "signal-dependent",
    NoiseKind.CORRELATED: "correlated",
}


@dataclass(frozen=True)
class Noise:
    """The noise of an image.

    Attributes
    ----------
    sigma : float
        The standard deviation, in the image's units; 0 for a clean image.
    gain : float
        The increase of the variance per unit of brightness; 0 for Gaussian noise.
    impulses : float
        The fraction of the values that are salt or pepper.
    hot_pixels : int
        The number of hot pixels.
    kind : str
        "none", "Gaussian" (white, of one level), "signal-dependent" or "correlated".

    Examples
    --------
    >>> print(trapfold.Noise(sigma=5.0, hot_pixels=2, kind="Gaussian"))
    Gaussian noise (sigma 5) and 2 hot pixels
    """

    sigma: float = 0.0
    gain: float = 0.0
    impulses: float = 0.0
    hot_pixels: int = 0
    kind: str = "none"

    @classmethod
    def from_parts(cls, parts: Sequence[Noise], hot_pixel_count: int) -> Self:
        """Average the noise of several channels or pages."""
        return cls(
            fmean(part.sigma for part in parts),
            fmean(part.gain for part in parts),
            fmean(part.impulses for part in parts),
            hot_pixel_count,
            mode([part.kind for part in parts if part.sigma] or ["none"]),
        )

    def __str__(self) -> str:
        amounts = {
            f"{self.kind} noise (sigma {self.sigma:.3g})": self.sigma,
            f"{100 * self.impulses:.3g}% salt and pepper": self.impulses,
            f"{self.hot_pixels:,} hot pixel{'s' * (self.hot_pixels > 1)}": self.hot_pixels,
        }
        return " and ".join(text for text, amount in amounts.items() if amount) or "no noise"


class NoiseMeasurement(NamedTuple):
    """In the units of a `Frame`."""

    sigma: float
    log_sigma_std: float
    """The variation of sigma between patches."""
    gain: float
    kind_probabilities: list[float]
    estimate: Tensor | None
    """The blind model's result, if it ran on the whole frame."""


@torch.inference_mode()
def measure_noise(model: BlindDenoiser, frame: Frame) -> NoiseMeasurement:
    """Average the head's outputs over a small frame, or over patches of a larger one."""
    height, width = frame.noisy.shape[2:]
    is_whole = height * width <= MAX_WHOLE_PIXEL_COUNT and max(height, width) <= TILE_SIZE
    parts = (frame.noisy, frame.states) if is_whole else _select_patches(frame)
    noisy, states = (pad_to_multiple(part.to(model.device), model.stride) for part in parts)
    noisy = interpolate_missing(noisy, states)
    estimate, maps = model.estimate_with_maps(BlindInputs(noisy, states))

    def sum_patches(cells: Tensor) -> Tensor:
        size = PATCH_SIZE * cells.shape[2] // noisy.shape[2]
        padded = functional.pad(cells, (0, -cells.shape[3] % size, 0, -cells.shape[2] % size))
        return functional.avg_pool2d(padded, size, divisor_override=1).flatten()

    known, valid = map(maps.average_cells, (states != MISSING, states == VALID))
    probabilities = maps.kind_logits.softmax(1)
    # Clipping a fraction f of Gaussian noise scales sigma by about (1 - f)^0.8, for f up to 0.5.
    unclipped = (valid / known.clamp_min(1e-6)).clamp_min(0.3)
    attenuation = unclipped ** (0.8 * probabilities[:, NoiseKind.GAUSSIAN, None])
    weights = known * attenuation**3 + 1e-6
    patch_weights = sum_patches(weights)
    log_sigma, brightness = (
        sum_patches(values * weights) / patch_weights
        for values in (maps.log_sigma - attenuation.log(), maps.average_cells(noisy))
    )

    def average_patches(values: Tensor) -> float:
        return float(values @ patch_weights / patch_weights.sum())

    mean_log_sigma = average_patches(log_sigma)
    brightness = brightness - average_patches(brightness)
    covariance = average_patches(brightness * (2 * log_sigma).exp())
    probabilities = (probabilities * weights).sum((0, 2, 3)) / weights.sum()
    return NoiseMeasurement(
        math.exp(mean_log_sigma),
        average_patches((log_sigma - mean_log_sigma).square()) ** 0.5,
        max(0.0, covariance / max(average_patches(brightness.square()), 1e-12)),
        probabilities.tolist(),
        check_finite_output(estimate[..., :height, :width].cpu()) if is_whole else None,
    )


def _select_patches(frame: Frame) -> tuple[Tensor, Tensor]:
    """Return the values and states of patches at evenly spaced ranks of brightness."""
    height, width = (min(size, PATCH_SIZE) for size in frame.noisy.shape[2:])
    noisy, states = (
        images[0].unfold(1, height, height).unfold(2, width, width).movedim(0, 2)
        for images in (frame.noisy, frame.states)
    )
    known_counts = torch.stack([(row != MISSING).sum((1, 2, 3)) for row in states])
    rows, columns = (known_counts >= 0.75 * known_counts.max()).nonzero().T
    brightness = (noisy.sum((2, 3, 4)) / known_counts.clamp_min(1))[rows, columns]
    count = min(max(round(len(rows) * SAMPLED_FRACTION), MIN_PATCH_COUNT), MAX_PATCH_COUNT)
    ranks = torch.linspace(0, len(rows) - 1, min(count, len(rows))).round().long()
    indices = brightness.argsort(stable=True)[ranks]
    return noisy[rows[indices], columns[indices]], states[rows[indices], columns[indices]]
