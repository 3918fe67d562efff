"""Validation of k-space, masks, trajectories and coil maps."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from trapfold.core.arrays import to_numpy
from trapfold.core.errors import InputError
from trapfold.operators.nufft import validate_shape
from trapfold.signal.kspace import check_sample_count

MIN_SIZE, MAX_SIZE = 8, 2048
MAX_COIL_COUNT = 128
MAX_SET_COUNT = 4
# Relative to a slice's peak, the error of an FFT in float32 is below this, and noise is above.
ROUND_OFF = float(np.finfo(np.float32).eps)
MIN_MASK_AGREEMENT = 0.65  # Of the points of a mask, the fraction that must hold data.
MIN_ECHO_TO_MEDIAN = 8  # The peak of noise alone is below 5 times its median magnitude.
# On training slices, a smaller fraction costs a few dB at most, and a larger one up to 30 dB.
MAX_ECHO_GAP_FRACTION = 0.2


def check_image_shape(shape: tuple[int, ...]) -> None:
    """Raise unless `shape` is a (height, width) within the limits."""
    if len(shape) != 2 or not all(MIN_SIZE <= size <= MAX_SIZE for size in shape):
        raise InputError(
            f"height and width must be from {MIN_SIZE} to {MAX_SIZE}, got shape={shape}"
        )


def validate_kspace(kspace: Any, sample_shape: tuple[int, ...] | None) -> NDArray[Any]:
    """Return `kspace` as (slices, coils, height, width), or (slices, coils, *sample_shape)."""
    array = kspace.filled(0) if np.ma.is_masked(kspace) else to_numpy(kspace)
    if array.dtype.kind != "c":
        raise InputError(f"kspace must be complex, got dtype={array.dtype}; is it an image?")
    ndim = 4 if sample_shape is None else 2 + len(sample_shape)
    stack = array.reshape((1,) * (ndim - array.ndim) + array.shape)
    if sample_shape is None:
        is_valid = stack.ndim == 4 and all(MIN_SIZE <= n <= MAX_SIZE for n in stack.shape[2:])
        is_valid = is_valid and stack.shape[1] <= max(32, 2 * stack.shape[3])  # Coils are not last.
        axes, limits = "height, width", f"sides from {MIN_SIZE} to {MAX_SIZE} and "
    else:
        is_valid = stack.shape[2:] == sample_shape
        axes, limits = ", ".join(map(str, sample_shape)), "the trajectory's axes last and "
    if not is_valid or stack.shape[1] > MAX_COIL_COUNT:
        raise InputError(
            f"kspace must be ({axes}), (coils, {axes}) or (slices, coils, {axes}), with {limits}"
            f"at most {MAX_COIL_COUNT} coils, got shape={array.shape}"
        )
    check_sample_count(stack.shape)
    return stack


def find_sampled_points(kspace: NDArray[Any], mask: Any) -> NDArray[np.bool_]:
    """Return (slices, height, width): where any `mask` is set and `kspace` is not round-off."""
    magnitudes = np.stack([np.abs(coils).max(0) for coils in kspace])
    is_marked = True if mask is None else _broadcast_mask(mask, kspace.shape)
    peaks = np.max(magnitudes, (1, 2), keepdims=True, initial=0, where=is_marked)
    if not np.isfinite(peaks).all():
        raise InputError("kspace must be finite where it is sampled, got NaN or infinite values")
    has_data = ~(magnitudes <= ROUND_OFF * peaks)
    is_marked = np.broadcast_to(is_marked & has_data.any((1, 2), keepdims=True), has_data.shape)
    is_sampled: NDArray[np.bool_] = is_marked & has_data
    if is_sampled.sum() < MIN_MASK_AGREEMENT * min(is_marked.sum(), has_data.sum()):
        raise InputError(
            f"kspace is zero at {1 - is_sampled.sum() / is_marked.sum():.0%} of the mask's points; "
            "is the mask transposed?"
        )
    if not is_sampled.any():
        raise InputError("kspace is zero wherever it is sampled")
    magnitudes = np.where(is_sampled, magnitudes, 0)
    _check_centre_is_sampled(is_sampled.any(0), magnitudes.max(0))
    _warn_if_echo_is_undersampled(magnitudes[peaks.argmax()], has_coils=kspace.shape[1] > 1)
    return is_sampled


def _broadcast_mask(mask: Any, shape: tuple[int, ...]) -> NDArray[np.bool_]:
    """Return a boolean (slices, height, width) mask for k-space of `shape`."""
    array = to_numpy(mask)
    mask_shape = array.shape
    if array.dtype.kind not in "biufc" or np.isnan(array).any():
        raise InputError(
            f"mask must hold booleans or numbers other than NaN, got dtype={array.dtype}"
        )
    if array.shape == shape[2:3] != shape[3:]:  # One value for each row.
        array = array[:, None]
    if array.ndim == 3 and len(array) == shape[0]:  # One mask for each slice.
        array = array[:, None]
    try:
        is_marked = np.broadcast_to(array != 0, shape)
    except ValueError:
        raise InputError(
            f"mask must have the shape {shape[2:]}, or that of a row, a column or kspace, "
            f"got shape={mask_shape}"
        ) from None
    if (is_marked != is_marked[:, :1]).any():
        raise InputError(f"mask must be the same for every coil, got shape={mask_shape}")
    return is_marked[:, 0]


def _check_centre_is_sampled(is_sampled: NDArray[np.bool_], magnitudes: NDArray[Any]) -> None:
    """Reject a mask that is inverted or not centred, unless it surrounds an off-centre echo."""

    def compute_density(*index: Any) -> float:
        window = np.ix_(
            *(
                np.arange(centre - 2, centre + 3) % size
                for centre, size in zip(index, is_sampled.shape, strict=True)
            )
        )
        return float(is_sampled[window].mean())

    if (
        compute_density(*np.unravel_index(magnitudes.argmax(), magnitudes.shape)) == 1
        and compute_density(0, 0) < 1
    ):
        return
    density = compute_density(*(size // 2 for size in is_sampled.shape))
    if not density or (compute_density(0, 0) == 1 and density < 0.7):
        raise InputError(
            f"the centre of k-space is not sampled: {density:.0%} of its central 5×5 points are. "
            "In a mask, non-zero means sampled. If the mask or kspace has the zero frequency in "
            "the corner, apply numpy.fft.fftshift"
        )


def _warn_if_echo_is_undersampled(magnitudes: NDArray[Any], has_coils: bool) -> None:
    """Warn if a slice's echo is displaced from a fully sampled centre to the mask's gaps.

    The gaps then hold much of the image's energy. `magnitudes` is zero where it is not sampled.
    """
    is_sampled = is_known = magnitudes > 0
    for axis in (0, 1) if has_coils else ():  # Parallel imaging resolves a gap of one point.
        is_known = is_known | (np.roll(is_sampled, 1, axis) & np.roll(is_sampled, -1, axis))
    gap_fractions = ndimage.uniform_filter(1.0 * ~is_known, 3, mode="wrap")
    centre = np.array(magnitudes.shape) // 2
    offset = np.unravel_index(magnitudes.argmax(), magnitudes.shape) - centre
    if (
        gap_fractions[*centre] < 0.1
        and np.abs(offset).max() > 1
        and magnitudes.max() > MIN_ECHO_TO_MEDIAN * np.median(magnitudes[is_sampled])
    ):
        fraction = np.average(gap_fractions, weights=(magnitudes / magnitudes.max()) ** 4)
        if fraction > MAX_ECHO_GAP_FRACTION:
            warnings.warn(
                "the echo lies outside the fully sampled centre of k-space: the strongest sample "
                f"is at an offset of {tuple(offset.tolist())}, and {fraction:.0%} of the points "
                "around the echo are not sampled, so the image may have strong artefacts. Centre "
                "the mask on the echo",
                stacklevel=4,
            )


def choose_image_shape(trajectory: NDArray[Any], shape: Any) -> tuple[int, int]:
    """Return `shape`, by default the smallest even one that holds the (count, 2) `trajectory`."""
    extents = np.abs(trajectory).max(0)
    if extents.max() < MIN_SIZE / 2 - 0.5:
        raise InputError(
            "trajectory must be in cycles per field of view, from -size/2 to size/2, got a maximum "
            f"of {extents.max():.4g}. Multiply cycles per pixel by the size, or radians by size/2π"
        )
    if shape is None:
        # Spokes and spirals reach the same radius in every direction, but may miss an axis.
        radii = np.full(2, extents.max()) if extents.min() > 0.9 * extents.max() else extents
        shape = [2 * int(radius) for radius in np.ceil(radii - 1e-3).clip(max=2**30)]
    shape = validate_shape(shape)
    check_image_shape(shape)
    if (extents > np.divide(shape, 2) + 1).any():
        raise InputError(
            f"trajectory must be within half of shape={shape}, got maxima of "
            f"({extents[0]:.4g}, {extents[1]:.4g})"
        )
    return shape


def validate_maps(maps: Any, shape: tuple[int, ...], kspace_ndim: int) -> NDArray[Any]:
    """Return `maps` as (slices, sets, coils, height, width), for images of `shape` without sets.

    An axis before those of the user's k-space, which has `kspace_ndim` of `shape`, is the sets.
    """
    array = to_numpy(maps)
    has_sets = array.ndim == max(kspace_ndim, 3) + 1
    sets = array if has_sets else array[None]
    sets = sets.reshape(len(sets), *(1,) * (5 - sets.ndim), *sets.shape[1:])
    if (
        sets.shape[2:] != shape[1:]
        or sets.shape[1] not in (1, shape[0])
        or len(sets) > MAX_SET_COUNT
    ):
        raise InputError(
            f"maps must have the shape {shape[1:]} or {shape}, with an optional first axis of up "
            f"to {MAX_SET_COUNT} sets, got shape={array.shape}"
        )
    if array.dtype.kind not in "iufc" or not np.isfinite(array).all() or not array.any():
        raise InputError(f"maps must hold finite numbers, not all zero, got dtype={array.dtype}")
    return np.broadcast_to(sets, (len(sets), *shape)).swapaxes(0, 1)
