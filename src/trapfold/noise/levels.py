"""Estimation of a plane's white noise from its flattest patches.

Patches are selected by their low frequencies, and measured by their high ones. For white noise
the two are independent, so the selection adds no bias (Ponomarenko et al.).
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from trapfold.signal.blocks import Block

PATCH = Block(8, 8)
MAX_PATCH_COUNT = 8000
FLAT_PATCH_FRACTION = 0.35
MAX_TEXTURE = 3.0
MIN_PALETTE_STEP = 0.3  # Between a dithered image's levels, relative to its standard deviation.


class PatchStatistics(NamedTuple):
    """The statistics of the flattest patches in each brightness bin."""

    variance: Tensor
    texture: Tensor
    """1 for white noise; more if middle frequencies are stronger, or the patches differ.
    Infinite for dithering, which is signal."""
    weight: Tensor

    @property
    def is_dithered(self) -> bool:
        return bool(self.weight[self.texture.isinf()].sum() > self.weight.sum() / 2)

    def select_white(self, max_texture: float = MAX_TEXTURE) -> PatchStatistics:
        """Return the bins that are consistent with white noise."""
        is_white = (self.texture < max_texture) & (not self.is_dithered)
        return PatchStatistics(*(field[is_white] for field in self))

    def estimate_sigma(self) -> float:
        """Return the weighted median of the bins' standard deviations, or 0 without bins."""
        if not len(self.variance):
            return 0.0
        order = self.variance.argsort()
        is_upper_half = self.weight[order].cumsum(0) >= self.weight.sum() / 2
        return math.sqrt(self.variance[order][is_upper_half][0])


def compute_patch_statistics(plane: Tensor) -> PatchStatistics:
    """Measure a (height, width) `plane`, whose minimum and maximum may be clipped values."""
    rows = []
    if min(plane.shape) >= PATCH.height:
        stride = max(1, math.ceil((plane.numel() / MAX_PATCH_COUNT) ** 0.5))
        patches = plane.unfold(0, 8, stride).unfold(1, 8, stride).reshape(-1, PATCH.size)
        means, bounds = patches.mean(1), plane.aminmax()
        power = PATCH.apply_dct(patches - means[:, None]).square()
        frequency = (torch.arange(8)[:, None] + torch.arange(8)).flatten()
        limits = (2, 7), (4, 7), (9, 14)
        bands = torch.stack([(frequency >= start) & (frequency <= end) for start, end in limits])
        low, middle, high = (bands / bands.sum(1, keepdim=True)).to(power) @ power.T
        is_varying = patches.amin(1) < patches.amax(1)
        # Noise leaves no patch constant. If many are, the extreme values are signal.
        max_clipped_fraction = 0.6 if is_varying.float().mean() > 0.9 else 0.15
        for indices in _bin_by_brightness(means, is_varying):
            flat = indices[low[indices].argsort()[: math.ceil(FLAT_PATCH_FRACTION * len(indices))]]
            tails = torch.stack([(patches[flat] == bound).double().mean() for bound in bounds])
            if tails.sum() < max_clipped_fraction:
                attenuation = compute_clipped_variance(tails)
                variance = high[flat].mean().clamp_min(1e-20)
                dispersion = high[flat].var(correction=0) * (attenuation / variance) ** 2
                dispersion = (dispersion * bands[2].sum() / 2).clamp_min(1)
                texture = middle[flat].mean() / variance * dispersion
                if _is_dithered(patches[flat], *bounds):
                    texture = texture + torch.inf
                rows.append([variance / attenuation, texture, len(flat) * attenuation**4])
    return PatchStatistics(*torch.tensor(rows, dtype=torch.float64).reshape(-1, 3).T)


def compute_clipped_variance(tails: Tensor) -> Tensor:
    """Return the variance of a standard normal variable with both `tails` (fractions) clipped."""
    tails = tails.clamp_min(1e-12)
    quantiles = torch.special.ndtri(tails)
    density = torch.exp(-quantiles.square() / 2) / math.sqrt(2 * math.pi)
    shifts = quantiles * tails + density
    return 1 + (quantiles * shifts - tails).sum() - shifts.diff()[0].square()


def _bin_by_brightness(means: Tensor, mask: Tensor) -> list[Tensor]:
    """Split the indices in `mask` into bins, by the average of their rank and their value."""
    order = mask.nonzero()[:, 0][means[mask].argsort()]
    if len(order) < 400:
        return [order] if len(order) > 0.05 * len(means) else []
    offsets = means[order] - means[order[0]]
    positions = torch.linspace(0, 0.5, len(order)) + 0.499 * offsets / offsets[-1].clamp_min(1e-30)
    bins = order.split((positions * min(12, len(order) // 200)).long().bincount().tolist())
    return [indices for indices in bins if len(indices) >= 60]


def _is_dithered(patches: Tensor, low: Tensor, high: Tensor) -> bool:
    """Return whether the values take a few unevenly spaced levels. Noise would fill the gaps."""
    values = patches.flatten()[:: 1 + patches.numel() // 2000]
    values = values[(values > low) & (values < high)]
    levels, counts = values.unique(return_counts=True)
    if len(levels) < 2:
        return False
    collision_probability = (counts * (counts - 1)).sum() / len(values) ** 2
    equivalent_step = 2 * math.sqrt(math.pi) * collision_probability  # In standard deviations.
    return bool(equivalent_step > max(MIN_PALETTE_STEP, 2.5 * levels.diff().min() / values.std()))
