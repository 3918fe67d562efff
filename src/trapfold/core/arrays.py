"""Conversion between users' arrays, NumPy and torch, and validation of images."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trapfold.core.errors import InputError

type Array = NDArray[Any] | Tensor
type Mask = NDArray[np.bool_]

MAX_CHANNEL_COUNT = 64
MAX_SQUARE_CHANNEL_COUNT = 16  # Above it, (few, n, n) is a stack of pages rather than an image.
CHUNK_VALUE_COUNT = 2**20  # Values that are converted to float64 at a time.
MIN_OPAQUE_FRACTION = 0.1  # Antialiased thin text exceeds this; a saturated stain does not.


def to_numpy(array: Any) -> NDArray[Any]:
    """Return the values as a NumPy array, which may share memory with `array`."""
    if isinstance(array, Tensor):
        return (array.float() if array.dtype == torch.bfloat16 else array).numpy(force=True)
    try:
        return np.asarray(array)
    except ValueError as error:
        raise InputError(f"expected a rectangular array: {error}") from error


def to_tensor(array: Any, name: str) -> Tensor:
    """Return the parameter `name` as a finite tensor in single or double precision."""
    if not isinstance(array, Tensor):
        if np.ma.is_masked(array):
            raise InputError(f"{name} has {np.ma.count_masked(array)} masked entries; fill them")
        array = np.asarray(array)
        if array.dtype.kind not in "biufc":
            raise InputError(f"{name} must hold numbers, got dtype={array.dtype}")
        array = torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W"]))
    is_integer = not (array.is_floating_point() or array.is_complex())
    min_dtype = torch.float64 if is_integer else torch.float32
    tensor = array.to(torch.promote_types(array.dtype, min_dtype))
    if not tensor.numel():
        raise InputError(f"{name} is empty, got shape={tuple(tensor.shape)}")
    if not tensor.sum().isfinite() and not tensor.isfinite().all():
        raise InputError(f"{name} has NaN or infinite values")
    return tensor


def convert_to_input_container(result: NDArray[Any], original: Any) -> Any:
    """Return `result` as a tensor on the device of `original`, if that is a tensor."""
    return torch.from_numpy(result).to(original.device) if torch.is_tensor(original) else result


def convert_to_input_type[T: Array](result: NDArray[Any], original: T) -> T:
    """Like `convert_to_input_container`; a tensor also gets the dtype of `original`."""
    converted = convert_to_input_container(result, original)
    return converted.to(original.dtype) if torch.is_tensor(original) else converted


def convert_to_input_precision(result: Tensor, original: Any) -> Any:
    """Return the real or complex `result` in the container and precision of `original`."""
    if isinstance(original, Tensor):
        is_inexact = original.is_floating_point() or original.is_complex()
        dtype = original.dtype.to_real() if is_inexact else None
        if dtype and result.is_complex():
            dtype = torch.promote_types(dtype, torch.complex64)
        return result.to(original.device, dtype)
    values, real_dtype = result.numpy(force=True), np.asarray(original).real.dtype
    if real_dtype.kind != "f":
        return values
    min_dtype = np.complex64 if result.is_complex() else np.float16
    return values.astype(np.promote_types(real_dtype, min_dtype), copy=False)


def promote_to_floating(x: Tensor) -> Tensor:
    """Return `x` in at least single precision."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def cast_to_dtype(values: NDArray[np.float64], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Round and clip `values` to the nearest that `dtype` can represent."""
    if dtype.kind == "b":
        return values > 0.5
    if dtype.kind == "f":
        return values.clip(np.finfo(dtype).min, np.finfo(dtype).max).astype(dtype)
    # float64 rounds the largest 64-bit integers up, out of range.
    high = np.nextafter(float(np.iinfo(dtype).max), 0)
    return np.rint(values.clip(np.iinfo(dtype).min, high)).astype(dtype)


def validate_image(array: Any) -> NDArray[Any]:
    """Return `array` as a real (height, width, channels) NumPy array."""
    image = to_numpy(array)
    if image.dtype.kind not in "biuf":
        raise InputError(f"image must hold real numbers, got dtype={image.dtype}")
    if image.ndim not in (2, 3) or image.size == 0:
        raise InputError(
            "image must have shape (height, width) or (height, width, channels), "
            f"got shape={image.shape}"
        )
    image = np.atleast_3d(image)
    height, width, channel_count = image.shape
    is_square_stack = max(height, MAX_SQUARE_CHANNEL_COUNT) < width == channel_count
    if channel_count > MAX_CHANNEL_COUNT or is_square_stack:
        raise InputError(
            f"image must have at most {MAX_CHANNEL_COUNT} channels, on the last axis, and not be a "
            f"stack of pages; got shape={image.shape}. denoise takes grey pages as stack[..., None]"
        )
    return image


def find_missing_values(array: Any) -> Mask | None:
    """Return the (height, width, channels) mask of non-finite and masked values, if any."""
    image = np.atleast_3d(to_numpy(array))
    if np.ma.is_masked(array):
        return np.ma.getmaskarray(array).reshape(image.shape) | ~np.isfinite(image)
    return None if np.isfinite([image.min(), image.max()]).all() else ~np.isfinite(image)


def has_opacity(images: NDArray[Any]) -> bool:
    """Return whether the last of four channels is opacity: often at full scale, where not zero."""
    if images.shape[-1] != 4:
        return False
    alpha = images[..., 3]
    full_scales = (1, 255) if alpha.dtype.kind in "bf" else (np.iinfo(alpha.dtype).max,)
    if (maximum := alpha.max()) not in full_scales:
        return False
    opaque_count = np.count_nonzero(alpha == maximum)
    return bool(alpha.min() >= 0 and opaque_count >= MIN_OPAQUE_FRACTION * np.count_nonzero(alpha))


def sample_seeded_noise(like: Tensor, seed: int) -> Tensor:
    """Sample standard normal values that depend on neither the device nor the global seed."""
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(like.shape, dtype=like.dtype, generator=generator).to(like.device)
