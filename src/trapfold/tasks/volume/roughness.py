"""The roughness penalty: total variation for points and edges, and a smoother term for the rest.

The constants were chosen on simulated points, beads, filaments, cells and textures.
"""

import torch
from torch import Tensor

# The axial factors are below 1 because planes usually lie further apart than pixels.
VARIATION_WEIGHT = 0.07
VARIATION_AXIS_FACTORS = (0.5, 1.0, 1.0)
WINDOW_WEIGHT = 0.035
WINDOW_AXIS_FACTORS = (0.12, 1.0, 1.0)
ENERGY_FLOOR = 0.003  # Makes the square roots differentiable at 0.


def compute_roughness(amplitude: Tensor, scale: float) -> tuple[float, Tensor]:
    """Return the penalty of the periodic volume `amplitude / scale`, and its gradient.

    The penalty is VARIATION_WEIGHT · Σ √V + WINDOW_WEIGHT · Σ √W. V is the energy of a voxel's
    differences to its neighbours, and W that of the first and second differences in its 3x3x3
    window.
    """
    variation_energy = torch.full_like(amplitude, ENERGY_FLOOR)
    window_energy = torch.full_like(amplitude, ENERGY_FLOOR)
    buffer = torch.empty_like(amplitude)
    differences = []
    for axis in range(3):
        first = _add_rolled(-amplitude, amplitude, -1, axis).div_(scale)
        second = _add_rolled(-first, first, 1, axis)
        differences.append((first, second))
        squares = torch.mul(first, first, out=buffer)
        window_energy.add_(squares, alpha=WINDOW_AXIS_FACTORS[axis])
        window_energy.addcmul_(second, second, value=WINDOW_AXIS_FACTORS[axis])
        squares *= VARIATION_AXIS_FACTORS[axis] / 2
        _add_rolled(variation_energy.add_(squares), squares, 1, axis)
    variation = variation_energy.sqrt_()
    window_variation = _apply_box_filter(window_energy).sqrt_()
    penalty = VARIATION_WEIGHT * sum_precisely(variation)
    penalty += WINDOW_WEIGHT * sum_precisely(window_variation)

    variation_weights = variation.reciprocal_().mul_(VARIATION_WEIGHT / scale)
    window_weights = _apply_box_filter(window_variation.reciprocal_()).mul_(WINDOW_WEIGHT / scale)
    gradient = torch.zeros_like(amplitude)
    for axis, (first, second) in enumerate(differences):
        weights = _add_rolled(buffer.copy_(variation_weights), variation_weights, -1, axis)
        weights *= VARIATION_AXIS_FACTORS[axis] / 2
        weights.add_(window_weights, alpha=WINDOW_AXIS_FACTORS[axis])
        second.mul_(window_weights).mul_(WINDOW_AXIS_FACTORS[axis])
        flux = _add_rolled(first.mul_(weights).sub_(second), second, -1, axis)
        _add_rolled(gradient.sub_(flux), flux, 1, axis)
    return penalty, gradient


def sum_precisely(volume: Tensor) -> float:
    """Sum the rows on the device, which may lack float64, and their sums in float64."""
    return float(volume.sum(-1).cpu().double().sum())


def _apply_box_filter(volume: Tensor) -> Tensor:
    """Return the periodic 3x3x3 mean of `volume`, which is overwritten."""
    sums = torch.empty_like(volume)
    for axis in range(3):
        _add_rolled(sums.copy_(volume), volume, 1, axis)
        volume, sums = _add_rolled(sums, volume, -1, axis), volume
    return volume.div_(27)


def _add_rolled(target: Tensor, source: Tensor, shift: int, axis: int) -> Tensor:
    """Add `source.roll(shift, axis)` to `target` in place, without the cost of a temporary."""
    size = source.shape[axis]
    shift %= size
    target.narrow(axis, shift, size - shift).add_(source.narrow(axis, 0, size - shift))
    target.narrow(axis, 0, shift).add_(source.narrow(axis, size - shift, shift))
    return target
