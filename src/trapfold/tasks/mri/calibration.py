"""Coil maps from the centre of k-space, by ESPIRiT (Uecker et al., 2014), on the CPU."""

import math

import torch
from torch import Tensor
from torch.fft import fft2, fftshift, ifft2, ifftshift
from torch.nn import functional

from trapfold.core.errors import InputError
from trapfold.operators.mri import (
    CartesianSampling,
    Sampling,
    SenseOperator,
    TrajectorySampling,
    compute_power,
)
from trapfold.optim.data_consistency import DataConsistency
from trapfold.tasks.mri.encoding import estimate_noise_level

MAX_REGION_SIZE, MAX_KERNEL_SIZE = 24, 6  # The defaults of BART and SigPy.
MIN_REGION_SIZE = 6
MAX_VIRTUAL_COIL_COUNT = 12
GRID_SIZE = 56  # Maps are smooth, so they are computed at this size and interpolated.
# The following were chosen on training slices with simulated coils.
# Relative to the largest singular value of the calibration matrix. The noise level usually sets a
# higher threshold. A small, dim object has singular values far below 1% of the body's.
RANK_TOLERANCE = 1e-3
MAX_NOISE_EDGE_TO_QUARTILE = 8  # For the singular values of white noise, the ratio is at most 5.
MIN_EIGENVALUES = 0.3, 0.9  # Below these, the first and the second set of maps are zero.
MIN_FOLDED_ENERGY = 3e-4  # The fraction of the image's energy that warrants a second set.
MIN_COIL_COUNT_FOR_TWO_SETS = 4
LOW_RESOLUTION_SIZE = 40
TRAJECTORY_REGION_SIZE = 10
MIN_TRAJECTORY_COVERAGE = 0.3  # The mean over the central MIN_REGION_SIZE² grid points.


def estimate_maps(sampling: Sampling, b: Tensor) -> Tensor:
    """Return (1, sets, coils, height, width) maps for the samples `b` of one slice.

    A calibration region below `MAX_REGION_SIZE` gives first maps, with which a low-resolution
    SENSE reconstruction fills in the region of full size.
    """
    shape = sampling.get_coverage().shape[2:]
    noise_level = float(estimate_noise_level(sampling, b))
    if isinstance(sampling, TrajectorySampling):
        sampling, b, region = _crop_trajectory(sampling, b.cpu())
    else:
        sampling, b, region = _crop_cartesian(sampling.mask.cpu(), b.cpu())
    low_resolution_shape = sampling.get_coverage().shape[2:]
    if min(region.shape[1:]) < min(MAX_REGION_SIZE, *low_resolution_shape):
        maps = run_espirit(region, low_resolution_shape, noise_level)
        operator = SenseOperator(sampling, maps, is_real=False)
        fit = DataConsistency(operator, b, 15, rtol=1e-3, apply_normal=operator.apply_normal)
        x = fit(torch.zeros(1, 2 * maps.shape[1], *low_resolution_shape), 1e-2)
        region = _crop_centre(_fit_kspace(sampling, b, operator.expand_coils(x)), MAX_REGION_SIZE)
    return run_espirit(region, shape, noise_level)


def run_espirit(region: Tensor, shape: tuple[int, ...], noise_level: float) -> Tensor:
    """Return (1, sets, coils, *shape) maps from a (coils, height, width) block of the FFT.

    There is a second set if the object folds over the field of view. The phase is relative to
    the first principal component of the coils.
    """
    basis = torch.linalg.svd(region.flatten(1), full_matrices=False).U[:, :MAX_VIRTUAL_COIL_COUNT]
    region = torch.tensordot(basis.mH, region, 1)
    eigenvalues, eigenvectors = torch.linalg.eigh(_compute_pixel_matrices(region, noise_level))
    eigenvalues = eigenvalues.flip(-1)[..., :2].movedim(2, 0)
    maps = eigenvectors.flip(-1)[..., :2].permute(3, 2, 0, 1)
    maps = maps * torch.exp(-1j * maps[:, :1].angle())

    rows, columns = (torch.hann_window(size + 1)[1:] for size in region.shape[1:])
    images = ifft2(region * rows[:, None] * columns, (GRID_SIZE, GRID_SIZE))
    folded = (maps[1].conj() * images).sum(0) * (eigenvalues[1] > MIN_EIGENVALUES[1])
    is_folded = bool(folded.norm() ** 2 > MIN_FOLDED_ENERGY * images.norm() ** 2)

    sets: list[Tensor] = []
    for index in range(2 if is_folded and len(region) >= MIN_COIL_COUNT_FOR_TWO_SETS else 1):
        vectors = _interpolate(maps[index], shape)
        for previous in sets:  # Interpolation does not preserve orthogonality.
            vectors = vectors - previous * (previous.conj() * vectors).sum(0)
        support = _interpolate(eigenvalues[index, None], shape) > MIN_EIGENVALUES[index]
        sets.append(vectors * (support / (compute_power(vectors).sum(0).sqrt() + 1e-12)))
    return torch.einsum("cv,svhw->schw", basis, torch.stack(sets)).contiguous()[None]


def _compute_pixel_matrices(region: Tensor, noise_level: float) -> Tensor:
    """Return a (coils, coils) matrix for each pixel, with its maps as eigenvectors of value 1."""
    height, width = (min(MAX_KERNEL_SIZE, size // 2) for size in region.shape[1:])
    patches = region.unfold(1, height, 1).unfold(2, width, 1).permute(0, 3, 4, 1, 2)
    matrix = patches.flatten(3).flatten(0, 2)
    vectors, values, _ = torch.linalg.svd(matrix, full_matrices=False)
    noise_edge = noise_level * sum(map(math.sqrt, matrix.shape))  # Marchenko and Pastur's.
    # `noise_level` includes the signal of sharp edges. The lower quartile is another upper bound.
    noise_edge = min(noise_edge, MAX_NOISE_EDGE_TO_QUARTILE * float(values.quantile(0.25)))
    vectors = vectors[:, values > max(RANK_TOLERANCE * float(values[0]), noise_edge)]
    projection = (vectors @ vectors.mH).reshape(2 * patches.shape[:3])

    def compute_phases(size: int) -> Tensor:
        offsets = torch.arange(size)[:, None] - torch.arange(size)
        positions = torch.arange(GRID_SIZE)[:, None, None] / GRID_SIZE
        return torch.exp(2j * torch.pi * positions * offsets) / size

    matrices = torch.einsum("yip,cijdpq->ycjdq", compute_phases(height), projection)
    return torch.einsum("xjq,ycjdq->yxcd", compute_phases(width), matrices)


def _interpolate(planes: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Resample the last two axes linearly and periodically."""
    for dim, size in zip((-2, -1), shape, strict=True):
        positions = torch.arange(size) * (GRID_SIZE / size)
        distances = (positions[:, None] - torch.arange(GRID_SIZE)).abs()
        weights = (1 - torch.minimum(distances, GRID_SIZE - distances)).clamp_min(0)
        planes = (planes.movedim(dim, -1) @ weights.T.to(planes)).movedim(-1, dim)
    return planes


def _crop_cartesian(mask: Tensor, b: Tensor) -> tuple[Sampling, Tensor, Tensor]:
    """Return the low-resolution sampling and samples, and the fully sampled region in them.

    The region surrounds the echo or, if that gives a larger one, the zero frequency.
    """
    echo = divmod(int(compute_power(b).sum(1).argmax()), b.shape[3])
    candidates = []
    for row, column in (echo, (0, 0)):
        cropped_mask, kspace = (
            _crop_centre(fftshift(array.roll((-row, -column), (2, 3)), (2, 3)), LOW_RESOLUTION_SIZE)
            for array in (mask, b)
        )
        region = kspace[0, :, *_find_central_rectangle(cropped_mask[0, 0])]
        sampling = CartesianSampling(ifftshift(cropped_mask, (2, 3)))
        candidates.append((sampling, ifftshift(kspace, (2, 3)), region))
    best = max(candidates, key=lambda candidate: min(candidate[2].shape[1:]))
    height, width = best[2].shape[1:]
    if min(height, width) < MIN_REGION_SIZE:
        raise InputError(
            "coil maps cannot be estimated: the fully sampled centre of k-space must be at least "
            f"{MIN_REGION_SIZE}×{MIN_REGION_SIZE}, got {height}×{width}; pass maps"
        )
    return best


def _find_central_rectangle(mask: Tensor) -> tuple[slice, slice]:
    """Grow a rectangle from the centre, one side at a time, while it stays inside `mask`."""
    padded = functional.pad(mask, (1, 1, 1, 1)).numpy()
    row, column = (size // 2 + 1 for size in mask.shape)
    bounds = [row, row + 1, column, column + 1]
    for side, step in MAX_REGION_SIZE * [(0, -1), (2, -1), (1, 1), (3, 1)]:
        top, bottom, left, right = candidate = [
            *bounds[:side],
            bounds[side] + step,
            *bounds[side + 1 :],
        ]
        if (
            max(bottom - top, right - left) <= MAX_REGION_SIZE
            and padded[top:bottom, left:right].all()
        ):
            bounds = candidate
    top, bottom, left, right = (bound - 1 for bound in bounds)
    return slice(top, bottom), slice(left, right)


def _crop_trajectory(sampling: TrajectorySampling, b: Tensor) -> tuple[Sampling, Tensor, Tensor]:
    """Return the low-resolution sampling and samples, and the centre of k-space on a grid."""
    coverage = float(_crop_centre(fftshift(sampling.get_coverage()), MIN_REGION_SIZE).mean())
    if coverage < MIN_TRAJECTORY_COVERAGE:
        raise InputError(
            "coil maps cannot be estimated: the trajectory must cover "
            f"{MIN_TRAJECTORY_COVERAGE:.0%} of the centre of k-space, got {coverage:.0%}; pass maps"
        )
    trajectory, size = sampling.nufft.trajectory[0], LOW_RESOLUTION_SIZE
    is_central = abs(trajectory).max(1) < size / 2 - 1
    cropped = TrajectorySampling((size, size), trajectory[is_central], b.device)
    b = (b / sampling.gains.cpu())[..., is_central] * cropped.gains
    kspace = _fit_kspace(cropped, b, b.new_zeros(1, b.shape[1], size, size))
    return cropped, b, _crop_centre(kspace, TRAJECTORY_REGION_SIZE)


def _fit_kspace(sampling: Sampling, b: Tensor, coil_images: Tensor) -> Tensor:
    """Return the shifted FFT of the images that fit `b` and are nearest to `coil_images`."""
    fit = DataConsistency(sampling, b, 20, rtol=1e-3, apply_normal=sampling.apply_normal)
    return fftshift(fft2(fit(coil_images, 1e-3)[0], norm="ortho"), (1, 2))


def _crop_centre(array: Tensor, size: int) -> Tensor:
    top, left = (max(0, side // 2 - size // 2) for side in array.shape[-2:])
    return array[..., top : top + size, left : left + size]
