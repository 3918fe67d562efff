"""The angular range of a scan whose angles are not given."""

from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy import optimize

from trapfold.tasks.ct.sinogram import Sinogram

# (stop in degrees, whether it is included), in order of preference.
USUAL_RANGES = ((180, False), (180, True), (360, False), (360, True))
MAX_MOMENT_ORDER = 24
MIN_SAMPLE_COUNT = 8  # Of detectors, and of angles.
RESIDUAL_FLOOR = 1e-8  # The discretisation error, relative to the energy of the sinogram.
# A later range must reduce the mean log residual by this much, for errors that are not noise,
# and by this likelihood ratio statistic over the number of moments.
MIN_IMPROVEMENT = 0.03
MIN_CHI_SQUARED = 10.0
SYMMETRY_MARGIN_FACTOR = 4.0
CENTER_GRID_SIZE = 17


def estimate_angles(sinogram: Sinogram) -> NDArray[np.float64]:
    """Return the equally spaced angles of the usual range that is most consistent with the data."""
    angle_count = len(sinogram.angles)
    best_angles, best_residual = sinogram.angles, np.inf
    if min(sinogram.values.shape) < MIN_SAMPLE_COUNT or not sinogram.values.any():
        return best_angles
    is_truncated, values = sinogram.is_truncated(), sinogram.interpolate_missing()
    values /= np.linalg.norm(values)
    max_order = min(MAX_MOMENT_ORDER, min(values.shape) // 4)
    margin = MIN_IMPROVEMENT + MIN_CHI_SQUARED / (angle_count * (max_order + 1))
    centers = (len(values) - 1) * np.linspace(0.25, 0.75, CENTER_GRID_SIZE)

    def minimise_residual(bases: list[NDArray[np.float64]]) -> float:
        measure = partial(_measure_residual, values, bases, is_truncated)
        bounds = min(centers, key=measure) + (centers[1] - centers[0]) * np.array([-1, 1])
        return float(optimize.minimize_scalar(measure, bounds=bounds, options={"xatol": 0.01}).fun)

    for stop, endpoint in USUAL_RANGES:
        angles = np.linspace(0, stop, angle_count, endpoint=endpoint)
        residual = minimise_residual(_build_bases(angles, max_order, is_truncated))
        if residual < best_residual - margin:
            best_angles, best_residual = angles, residual
    # A circularly symmetric object has constant moments, and fits every range.
    constant_bases = [np.full((angle_count, 1), angle_count**-0.5)] * (max_order + 1)
    is_symmetric = (
        minimise_residual(constant_bases) < best_residual + SYMMETRY_MARGIN_FACTOR * margin
    )
    return sinogram.angles if is_symmetric else best_angles


def _build_bases(
    angles: NDArray[np.float64], max_order: int, is_truncated: bool
) -> list[NDArray[np.float64]]:
    """Return an orthonormal basis of the possible moments of each order, as functions of `angles`.

    By the Helgason-Ludwig conditions, order k has only the harmonics k, k - 2, and so on.
    Truncation adds higher harmonics of the same parity. The constant absorbs detector offsets.
    """
    bases = []
    for order in range(max_order + 1):
        max_harmonic = max_order if is_truncated else order
        phases = np.outer(np.deg2rad(angles), np.arange(2 - order % 2, max_harmonic + 1, 2))
        harmonics = np.column_stack([np.ones_like(angles), np.cos(phases), np.sin(phases)])
        bases.append(np.linalg.qr(harmonics).Q)
    return bases


def _measure_residual(
    values: NDArray[np.float64], bases: list[NDArray[np.float64]], is_truncated: bool, center: float
) -> float:
    """Return the mean log variance of the Legendre moments about `center` outside `bases`.

    That is the likelihood for an unknown variance at each order, since scatter and drift of the
    beam disturb the low orders most.
    """
    offsets = np.arange(len(values)) - center
    radius = (min if is_truncated else max)(-offsets[0], offsets[-1])
    polynomials = np.polynomial.legendre.legvander(offsets / radius, len(bases) - 1)
    if is_truncated:
        polynomials *= (1 - (offsets[:, None] / radius) ** 2).clip(0)
    moments = (polynomials / np.linalg.norm(polynomials, axis=0)).T @ values
    residuals = [row - basis @ (row @ basis) for row, basis in zip(moments, bases, strict=True)]
    free_fractions = [1 - basis.shape[1] / len(basis) for basis in bases]
    return float(np.log(np.square(residuals).sum(1) / free_fractions + RESIDUAL_FLOOR).mean())
