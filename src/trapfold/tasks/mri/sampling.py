"""Sampling masks: True = sampled, with the zero frequency at (height // 2, width // 2)."""

from collections.abc import Callable
from itertools import count

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from trapfold.core.arrays import Mask
from trapfold.signal.masks import Patterns, Shape

CENTRE_FRACTION = 0.32  # Of the sampled lines, as in fastMRI's masks.


def sample_radial(shape: Shape, fraction: float, rng: Generator) -> Mask:
    """Return equiangular spokes through the centre, rounded to the grid."""
    rows, columns = _compute_frequencies(shape)
    size = max(shape)
    rotation = rng.random() * (rng.random() < 0.5)
    rows, columns = rows * size / 2, columns * size / 2
    angle = np.arctan2(rows, columns)
    masks = []
    for spoke_count in count(max(1, int(0.9 * fraction * size))):
        spoke_indices = np.round(angle * spoke_count / np.pi - rotation)
        spoke_angles = (spoke_indices + rotation) * np.pi / spoke_count
        sine, cosine = np.sin(spoke_angles), np.cos(spoke_angles)
        masks.append(
            np.abs(rows * cosine - columns * sine) <= np.maximum(abs(sine), abs(cosine)) / 2
        )
        if masks[-1].mean() >= fraction:
            break
    return min(masks[-2:], key=lambda mask: abs(mask.mean() - fraction))


def sample_random_lines(
    shape: Shape, fraction: float, rng: Generator, falloff: float = 0.0
) -> Mask:
    """Return the central columns and random ones, which `falloff` concentrates at the centre."""

    def choose_columns(candidates: NDArray[np.intp], sample_count: int) -> NDArray[np.intp]:
        weights = (1.01 - np.abs(_compute_frequencies(shape)[1][candidates])) ** falloff
        return rng.choice(candidates, sample_count, replace=False, p=weights / weights.sum())

    return _sample_columns(shape, fraction, choose_columns)


def sample_equispaced_lines(shape: Shape, fraction: float, rng: Generator) -> Mask:
    """Return the central columns and equispaced ones."""

    def choose_columns(candidates: NDArray[np.intp], sample_count: int) -> NDArray[np.intp]:
        positions = (np.arange(sample_count) + rng.random()) * len(candidates) / sample_count
        return candidates[positions.astype(int)]

    return _sample_columns(shape, fraction, choose_columns)


def sample_poisson_disc(shape: Shape, fraction: float, rng: Generator) -> Mask:
    """Return a central square and points whose minimum distance grows with the frequency."""
    rows, columns = _compute_frequencies(shape)
    centre = np.maximum(abs(rows), abs(columns)) <= 0.3 * fraction**0.5
    profile = (1 + 2 * np.hypot(rows, columns)).ravel()
    points = np.indices(shape).reshape(2, -1).T + rng.random((profile.size, 2))
    sample_count = round(fraction * profile.size)
    spacing = (0.5 * np.mean(profile**-2.0) / fraction) ** 0.5
    while (
        mask := centre | _select_separated_points(points, spacing * profile, rng).reshape(shape)
    ).sum() < sample_count:
        spacing *= 0.9
    removable = rng.permutation(np.flatnonzero(mask & ~centre))
    mask.flat[removable[: mask.sum() - sample_count]] = False
    return mask


def _select_separated_points(
    points: NDArray[np.float64], radii: NDArray[np.float64], rng: Generator
) -> Mask:
    """Return a maximal set of `points` that are `radii` apart, by parallel dart throwing."""
    from scipy.spatial import KDTree

    pairs = KDTree(points, balanced_tree=False).query_pairs(radii.max(), output_type="ndarray").T
    left, right = pairs
    is_close = np.square(points[left] - points[right]).sum(1) < radii[left] * radii[right]
    left, right = left[is_close], right[is_close]
    priorities = rng.permutation(len(points))
    is_selected, is_available = np.zeros(len(points), bool), np.ones(len(points), bool)
    while is_available.any():
        is_accepted = is_available.copy()
        is_accepted[np.where(priorities[left] < priorities[right], right, left)] = False
        is_selected |= is_accepted
        is_available[is_accepted] = False
        is_available[right[is_accepted[left]]] = is_available[left[is_accepted[right]]] = False
        is_pending = is_available[left] & is_available[right]
        left, right = left[is_pending], right[is_pending]
    return is_selected


def _sample_columns(
    shape: Shape,
    fraction: float,
    choose_columns: Callable[[NDArray[np.intp], int], NDArray[np.intp]],
) -> Mask:
    sample_count = max(1, round(fraction * shape[1]))
    central_count = max(1, round(CENTRE_FRACTION * sample_count))
    is_sampled = np.zeros(shape[1], bool)
    is_sampled[shape[1] // 2 - central_count // 2 :][:central_count] = True
    if sample_count > central_count:
        is_sampled[choose_columns(np.flatnonzero(~is_sampled), sample_count - central_count)] = True
    return np.tile(is_sampled, (shape[0], 1))


def _compute_frequencies(shape: Shape) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the row and the column frequencies, from -1 to 1."""
    rows, columns = (2 * np.fft.fftshift(np.fft.fftfreq(size)) for size in shape)
    return rows[:, None], columns


PATTERNS: Patterns = {
    "radial": sample_radial,
    "lines": sample_random_lines,
    "equispaced": sample_equispaced_lines,
    "poisson": sample_poisson_disc,
}
