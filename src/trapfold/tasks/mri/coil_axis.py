"""The check that the first of three axes holds coils, and not slices or echoes."""

import warnings

import numpy as np
from numpy.polynomial import legendre
from numpy.typing import NDArray
from scipy import ndimage

from trapfold.core.errors import InputError
from trapfold.tasks.mri.encoding import compute_unexplained_fraction
from trapfold.tasks.mri.network import Reconstruction

BANDWIDTH = 8  # Of the Gaussian filter that suppresses noise, in cycles per field of view.
GRID_SIZE = 48
POLYNOMIAL_DEGREE = 6
MIN_VARIATION = 0.01  # Smaller differences between the channels' gains are no evidence of coils.
# On training slices, coils give under 0.15, or 0.2 with folding. Slices and echoes give over 0.3.
MAX_ROUGHNESS = 0.25
# On training slices, coils leave under 0.04 unexplained, and stacks of different slices over 0.2.
MAX_UNEXPLAINED_FRACTION = 0.15


def check_coil_axis(result: Reconstruction) -> None:
    """Warn unless the channels differ by smooth gains; raise InputError if no image fits either.

    Slices and echoes differ where the anatomy does, or by noise alone. Small surface coils and
    noisy coils can too, so that alone is not an error.
    """
    operator = result.problem.operator
    kspace_correction = operator.sampling.adjoint(result.residual)
    channels = (operator.expand_coils(result.x) + kspace_correction) * result.phase[:, :1].conj()
    if (roughness := _compute_roughness(channels[0].cpu().numpy())) <= MAX_ROUGHNESS:
        return
    subject = f"the {channels.shape[1]} channels of kspace"
    remedy = (
        "For slices or echoes, pass kspace[:, None] or --stack-axis slices. For coils, pass "
        "kspace[None] or --stack-axis coils"
    )
    fraction = compute_unexplained_fraction(result.problem, result.residual)
    if fraction > MAX_UNEXPLAINED_FRACTION:
        raise InputError(
            f"{subject} do not look like coils of one image: the residual is {fraction:.0%} of "
            f"their detail. {remedy}"
        )
    warnings.warn(
        f"{subject} are combined as coils, but smooth gains leave {roughness:.0%} of their "
        f"differences unexplained. {remedy}",
        stacklevel=4,
    )


def _compute_roughness(images: NDArray[np.complexfloating]) -> float:
    """Return the fraction of the variation of the channels' gains that polynomials do not fit."""
    shape = np.array(images.shape[1:])
    smoothed = ndimage.gaussian_filter(images, shape / (2 * np.pi * BANDWIDTH), axes=(1, 2))
    row_step, column_step = np.maximum(shape // GRID_SIZE, 1)
    magnitudes = np.abs(smoothed[:, ::row_step, ::column_step]).astype(float)
    rows, columns = np.meshgrid(
        *(np.linspace(-1, 1, size) for size in magnitudes.shape[1:]), indexing="ij"
    )
    degrees = np.arange(POLYNOMIAL_DEGREE + 1)
    basis = legendre.legvander2d(rows.ravel(), columns.ravel(), [POLYNOMIAL_DEGREE] * 2)
    basis = basis[:, np.add.outer(degrees, degrees).ravel() <= POLYNOMIAL_DEGREE]
    # A gain is a magnitude over the root sum of squares, and is weighted by the square of that.
    magnitudes = magnitudes.reshape(len(images), -1).T
    combined = np.linalg.norm(magnitudes, axis=1, keepdims=True)
    gains, basis = magnitudes * combined, basis * combined**2
    variation, residual = (
        np.linalg.norm(gains - terms @ np.linalg.lstsq(terms, gains)[0])
        for terms in (basis[:, :1], basis)
    )
    return float(residual / variation) if variation > MIN_VARIATION * np.linalg.norm(gains) else 1.0
