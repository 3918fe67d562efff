"""Deconvolution of every volume in an image file, for the command line."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trapfold.core.arrays import cast_to_dtype
from trapfold.core.devices import Device
from trapfold.core.errors import InputError
from trapfold.io.images.image_file import ImageFile
from trapfold.io.images.metadata import convert_to_float32
from trapfold.io.images.missing_pixels import find_missing_pixels
from trapfold.tasks.volume.api import write_deconvolved_volume


def deconvolve_stack(
    image_file: ImageFile, kernel: NDArray[np.float32], sigma: float | None, device: Device
) -> tuple[ImageFile, str]:
    """Deconvolve each channel and time point with a prepared `kernel`; also return a summary.

    Integers become float32 if the result exceeds their range.
    """
    depth_axis = _find_depth_axis(image_file)
    dtype = image_file.pages.dtype
    is_float = dtype.kind == "f"
    result = (
        replace(image_file, pages=image_file.pages.copy())
        if is_float
        else convert_to_float32(image_file)
    )

    def view_as_volumes(colours: NDArray[Any]) -> NDArray[Any]:
        stacked = colours.reshape(*image_file.stack, *colours.shape[1:], copy=False)
        return np.moveaxis(stacked, (depth_axis, -3, -2), (-3, -2, -1))

    volumes = np.ma.MaskedArray(
        view_as_volumes(image_file.colours), view_as_volumes(find_missing_pixels(image_file))
    )
    outputs = view_as_volumes(result.colours)
    peak = max(
        write_deconvolved_volume(volumes[index], kernel, sigma, device, outputs[index])
        for index in np.ndindex(volumes.shape[:-3])
    )
    summary = f"deconvolved {volumes.shape[-3]} planes"
    if is_float:
        return result, summary
    if peak > image_file.full_scale:
        return result, f"{summary}, as float32 because values reach {peak:.0f}"
    integer_result = replace(image_file, pages=image_file.pages.copy())
    for page, values in zip(integer_result.colours, result.colours, strict=True):
        page[...] = cast_to_dtype(values.astype(np.float64), dtype)
    return integer_result, summary


def _find_depth_axis(image_file: ImageFile) -> int:
    """Return the index in `stack` of the Z axis, or else of the only axis that could be Z."""
    codes = image_file.stack_axes.ljust(len(image_file.stack), "Q")
    axes = [axis for axis, size in enumerate(image_file.stack) if size > 1]
    candidates = [axis for axis in axes if codes[axis] == "Z"] or [
        axis for axis in axes if codes[axis] not in "TC"
    ]
    if len(candidates) != 1:
        raise InputError(
            "a 3-D kernel needs a stack with one Z axis, got "
            f"axes={codes + 'YX'!r}, shape={image_file.stack + image_file.pages.shape[1:3]}"
        )
    return candidates[0]
