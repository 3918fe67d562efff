"""MRI: an image from undersampled k-space of one coil or many, on a grid or a trajectory."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trapfold.core.arrays import Array, Mask, convert_to_input_container
from trapfold.core.devices import Device
from trapfold.core.errors import ConvergenceError, InputError
from trapfold.core.validation import check_choice
from trapfold.operators.mri import (
    CartesianSampling,
    Sampling,
    TrajectorySampling,
    compute_power,
)
from trapfold.operators.nufft import validate_shape, validate_trajectory
from trapfold.optim.data_consistency import compute_rms, is_consistent
from trapfold.signal.kspace import check_convention, check_sample_count
from trapfold.tasks.base import ModelSource, resolve_model
from trapfold.tasks.mri import validation
from trapfold.tasks.mri.calibration import estimate_maps
from trapfold.tasks.mri.coil_axis import check_coil_axis
from trapfold.tasks.mri.encoding import compute_imaginary_fraction
from trapfold.tasks.mri.network import MRINetwork, Reconstruction, reconstruct_slice
from trapfold.tasks.mri.sampling import PATTERNS

MAX_IMAGINARY_FRACTION = 0.25
MAX_ACCELERATION = 20
PEAK_TO_RMS = 3  # Of a typical image. The network expects a peak near 1.


def reconstruct_mri[T: Array](
    kspace: T,
    mask: Array | None = None,
    maps: Array | None = None,
    real: bool = False,
    *,
    trajectory: Array | None = None,
    shape: tuple[int, int] | None = None,
    model: ModelSource = None,
    device: Device = None,
) -> T:
    """Reconstruct the coil-combined image. This is for research, not for diagnosis.

    Parameters
    ----------
    kspace : ndarray or Tensor
        Complex samples at any scale, as (height, width), (coils, height, width) or
        (slices, coils, height, width), in the convention
        ``fftshift(fft2(ifftshift(image), norm="ortho"))``. With `trajectory`, the axes
        ``trajectory.shape[:-1]`` replace height and width, and the convention is that of `NUFFT`.
    mask : ndarray or Tensor, optional
        Non-zero where a Cartesian point is sampled. Points that hold zero or round-off never are.
    maps : ndarray or Tensor, optional
        Coil sensitivities, as (coils, height, width) or (slices, coils, height, width). One more
        leading axis than `kspace` has holds sets of maps. By default ESPIRiT estimates them.
    real : bool
        Whether the image is known to be real.
    trajectory : ndarray or Tensor, optional
        Non-Cartesian coordinates, as (..., 2), from ``-shape / 2`` to ``shape / 2`` as in SigPy.
    shape : tuple of int, optional
        The image's (height, width) for `trajectory`. By default it is that of `maps`, or else the
        smallest even shape that holds the trajectory.
    model : path or model, optional
        Replaces the shipped model.
    device : str or torch.device, optional
        Where the network runs. By default it is the best device present.

    Returns
    -------
    ndarray or Tensor
        (height, width), or (slices, height, width) if `kspace` has a slice axis. It has the
        precision of `kspace`, and is complex unless `real`.

    Raises
    ------
    InputError
        If an argument is invalid, `kspace` is in another convention, maps cannot be estimated, or
        the first of three axes holds different images.
    ConvergenceError
        If no image explains the samples, because `maps` or `trajectory` does not belong to them.

    Warns
    -----
    UserWarning
        If the echo lies in the mask's gaps, or the first of three axes may not hold coils.

    Examples
    --------
    >>> image = np.pad(np.ones((15, 15)), (8, 9))
    >>> kspace = np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(image), norm="ortho"))
    >>> mask = trapfold.mri_mask(image.shape, "radial", 2)
    >>> trapfold.reconstruct_mri(kspace, mask, real=True).shape
    (32, 32)
    """
    network = resolve_model((MRINetwork,), model, device)
    if trajectory is None:
        stack = validation.validate_kspace(kspace, None)
        if shape is not None and validate_shape(shape) != stack.shape[2:]:
            raise InputError(f"shape must be {stack.shape[2:]} without a trajectory, got {shape=}")
        shape, axis_count = stack.shape[2:], np.ndim(kspace)
        is_sampled = validation.find_sampled_points(stack, mask)
        stack = np.where(is_sampled[:, None], stack, 0)
    else:
        if mask is not None:
            raise InputError("mask must be None with a trajectory: remove the samples instead")
        coordinates = validate_trajectory(trajectory)
        stack = validation.validate_kspace(kspace, coordinates.shape[:-1])
        stack, coordinates = stack.reshape(*stack.shape[:2], 1, -1), coordinates.reshape(-1, 2)
        shape = np.shape(maps)[-2:] if shape is None and maps is not None else shape
        shape = validation.choose_image_shape(coordinates, shape)
        axis_count = np.ndim(kspace) - np.ndim(trajectory) + 3
    slice_count, coil_count = stack.shape[:2]
    check_sample_count((slice_count, coil_count, *shape))
    if maps is not None:
        maps = validation.validate_maps(maps, (slice_count, coil_count, *shape), axis_count)
    elif real and coil_count > 1:
        raise InputError(f"real=True needs maps for {coil_count} coils: estimates have any phase")
    peaks = [float(np.abs(coils).max()) for coils in stack]
    if not 0 < np.max(peaks) < math.inf:
        raise InputError(f"kspace must be finite and not all zero, got a peak of {np.max(peaks)}")
    if trajectory is None:
        check_convention(stack / max(peaks))
    else:
        trajectory_sampling = TrajectorySampling(shape, coordinates, network.device)

    images = np.zeros((slice_count, *shape), stack.real.dtype.type if real else stack.dtype.type)
    for index in np.flatnonzero(peaks):
        samples = _convert_to_tensor(stack[index] / peaks[index], network.device)
        if trajectory is None:
            sampling, b = _convert_centred_kspace(samples, is_sampled[index])
        else:
            sampling, b = trajectory_sampling, trajectory_sampling.gains * samples
        slice_maps = None if maps is None else maps[index]
        image = _reconstruct_image(network, sampling, b, slice_maps, real, axis_count == 3)
        images[index] = peaks[index] * image
    return convert_to_input_container(images if axis_count == 4 else images[0], kspace)


def _convert_to_tensor(array: NDArray[Any], device: torch.device) -> Tensor:
    return torch.from_numpy(array.astype(np.complex64, order="C"))[None].to(device)


def _convert_centred_kspace(kspace: Tensor, is_sampled: Mask) -> tuple[Sampling, Tensor]:
    """Return the sampling and the samples in the convention of a plain `fft2` of the image."""
    mask = torch.from_numpy(np.fft.ifftshift(is_sampled)).to(kspace.real)[None, None]
    rows, columns = (
        torch.exp(-2j * torch.pi * (torch.arange(size) * (size // 2) % size) / size).to(kspace)
        for size in is_sampled.shape
    )
    return CartesianSampling(mask), torch.fft.ifftshift(kspace, (2, 3)) * (rows[:, None] * columns)


def _reconstruct_image(
    network: MRINetwork,
    sampling: Sampling,
    b: Tensor,
    maps: NDArray[Any] | None,
    is_real: bool,
    may_be_slices: bool,
) -> NDArray[Any]:
    """Normalise one slice, reconstruct it, check the residual, and restore its scale."""
    shape = sampling.get_coverage().shape[2:]
    scale = PEAK_TO_RMS * math.sqrt(compute_power(b).sum() / math.prod(shape))
    b = b / scale
    gains = np.ones((1, 1, 1))
    if maps is not None:
        maps = maps[[0, *(index for index in range(1, len(maps)) if maps[index].any())]]
        gains = np.linalg.norm(maps.astype(complex), axis=1)
        gains[gains == 0] = 1
        unit_maps = _convert_to_tensor(maps / gains[:, None], b.device)
    elif b.shape[1] == 1:
        unit_maps = b.new_ones(1, 1, 1, *shape)
    else:
        unit_maps = estimate_maps(sampling, b).to(b.device)
    fraction = compute_imaginary_fraction(sampling, b, unit_maps) if is_real else 0
    if fraction > MAX_IMAGINARY_FRACTION:
        raise InputError(
            f"the image is not real: its imaginary part is {fraction:.0%} of it; use real=False"
        )

    result = reconstruct_slice(network, sampling, b, unit_maps, is_real)
    if may_be_slices and maps is None and b.shape[1] > 1:
        check_coil_axis(result)
    if b.shape[1] > 1 or isinstance(sampling, TrajectorySampling):
        _check_residual(result)
    first, *others = images = result.images.numpy() * (scale / gains)
    if not others:
        return first
    return np.linalg.norm(images, axis=0) * np.sign(np.where(first == 0, 1, first))


def _check_residual(result: Reconstruction) -> None:
    (operator, b, _, noise_level), residual = result.problem, result.residual
    sigma = noise_level * operator.sampling.mask.mean().sqrt()  # Unsampled points have no noise.
    if not is_consistent(residual, b, float(sigma)):
        ratio = compute_rms(residual) / compute_rms(b)
        raise ConvergenceError(
            f"no image fits kspace: the RMS residual is {ratio:.0%} of the signal. Check that maps "
            "and trajectory belong to it, with their axes in the same order, and that the object "
            "lies inside the field of view"
        )


def mri_mask(
    shape: tuple[int, int], pattern: str = "lines", acceleration: float = 4, *, seed: int = 0
) -> Mask:
    """Generate a Cartesian sampling mask, with the zero frequency at ``shape // 2``.

    Parameters
    ----------
    shape : tuple of int
        The mask's (height, width).
    pattern : {"radial", "lines", "equispaced", "poisson"}
        Spokes rounded to the grid, random columns, equispaced columns, or a Poisson disc.
    acceleration : float
        The inverse of the sampled fraction, from 1 to 20.
    seed : int
        The seed of the random choices.

    Returns
    -------
    ndarray of bool
        True where k-space is sampled.

    Raises
    ------
    InputError
        If `shape`, `pattern` or `acceleration` is out of range.

    Examples
    --------
    >>> float(trapfold.mri_mask((64, 64), "lines", 4).mean())
    0.25
    """
    check_choice("pattern", pattern, PATTERNS)
    if not (isinstance(acceleration, Real) and 1 <= float(acceleration) <= MAX_ACCELERATION):
        raise InputError(f"acceleration must be from 1 to {MAX_ACCELERATION}, got {acceleration=}")
    validation.check_image_shape(shape := validate_shape(shape))
    if not (isinstance(seed, Integral) and seed >= 0):
        raise InputError(f"seed must be a non-negative integer, got {seed=}")
    if acceleration == 1:
        return np.ones(shape, bool)
    return PATTERNS[pattern](shape, 1 / acceleration, np.random.default_rng(seed))
