"""Inpainting in the data's own units: for arrays of any size, and as an exportable graph."""

import sys
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trapfold.core.arrays import Mask, cast_to_dtype
from trapfold.core.errors import InputError
from trapfold.networks.base import estimate_padded, estimate_tiled
from trapfold.signal.colour import group_channels, is_colour_image
from trapfold.signal.filters import fill_missing
from trapfold.signal.normalisation import Normalisation
from trapfold.signal.strips import split_rows
from trapfold.signal.tiling import HALO_SIZE, TILE_SIZE
from trapfold.tasks.inpainting.network import InpaintingInputs, InpaintingModel

STRIP_HEIGHT = 2 * TILE_SIZE - 2 * HALO_SIZE
CONTEXT_SIZE = 64  # The least margin about the missing pixels.


def inpaint_array(
    model: InpaintingModel, image: NDArray[Any], missing: Mask, depth: int | None = None
) -> NDArray[Any]:
    """Return a copy of the (height, width, channels) `image` with the `missing` values filled."""
    missing = np.broadcast_to(missing, image.shape)
    result = np.array(image, order="C")
    first, *others = np.moveaxis(missing, 2, 0)[:3]
    colour = model.config.channels == 3 and all(np.array_equal(first, mask) for mask in others)
    for group in group_channels(image.shape[2], colour and is_colour_image(image, missing)):
        _fill_planes(model, np.moveaxis(result[..., group], 2, 0), missing[..., group.start], depth)
    return result


@torch.inference_mode()
def _fill_planes(
    model: InpaintingModel, planes: NDArray[Any], missing: Mask, depth: int | None
) -> None:
    """Fill, in place, the grey or RGB `planes` that share the mask `missing`."""
    if not missing.any():
        return
    if missing.all():
        raise InputError("every pixel is missing; is the mask inverted? (non-zero = missing)")
    is_known = ~missing
    statistics = [_compute_statistics(plane, is_known) for plane in planes]
    scale = min(max(high - low for low, _, high in statistics), sys.float_info.max) or 1.0
    window = _find_bounding_box(missing)
    planes, missing, is_known = planes[:, *window], missing[window], is_known[window]
    known = torch.from_numpy(is_known).float()[None, None]
    start = known.new_empty(1, *planes.shape)
    for target, plane, (_, median, _) in zip(start.split(1, 1), planes, statistics, strict=True):
        target.copy_(Normalisation(median, scale).apply_to_array(np.where(is_known, plane, median)))
        target.copy_(fill_missing(target, known))
    # Writing each strip back avoids a second float32 copy of the image.
    for strip in split_rows(len(missing), STRIP_HEIGHT, HALO_SIZE):
        inputs = InpaintingInputs(start[:, :, strip.window], known[:, :, strip.window])
        estimates = estimate_tiled(model, inputs, depth, inputs.known == 0)[0, :, strip.interior]
        mask, targets = missing[strip.window][strip.interior], planes[:, strip.window]
        for plane, estimate, (low, median, high) in zip(
            targets, estimates, statistics, strict=True
        ):
            values = Normalisation(median, scale).invert_to_array(
                torch.from_numpy(estimate.numpy()[mask])
            )
            plane[strip.interior][mask] = cast_to_dtype(values.clip(low, high), plane.dtype)


def _find_bounding_box(missing: Mask) -> tuple[slice, ...]:
    """Return the rows and the columns of the `missing` pixels, with a margin of context."""
    indices = (np.flatnonzero(missing.any(axis)) // CONTEXT_SIZE for axis in (1, 0))
    return tuple(
        slice(max(cells[0] - 1, 0) * CONTEXT_SIZE, (cells[-1] + 2) * CONTEXT_SIZE)
        for cells in indices
    )


def _compute_statistics(plane: NDArray[Any], is_known: Mask) -> tuple[float, float, float]:
    """Return the minimum, approximate median and maximum of the known values."""
    values = plane.ravel().compress(is_known.ravel())
    low, high = float(values.min()), float(values.max())
    if not np.isfinite([low, high]).all():
        raise InputError("image has NaN or infinite values that the mask does not cover")
    sample = np.sort(values[:: 1 + values.size // 1000])
    return low, sample[sample.size // 2].astype(np.float64), high


def inpaint_batch(model: InpaintingModel, image: Tensor, missing: Tensor) -> Tensor:
    """Inpaint a (batch, channels, height, width) `image`, in exportable operations."""
    low = torch.where(missing, torch.inf, image).amin((2, 3), keepdim=True)
    high = torch.where(missing, -torch.inf, image).amax((2, 3), keepdim=True)
    scale = (high - low).amax(1, keepdim=True)
    normalisation = Normalisation(low, torch.where(scale > 0, scale, 1))
    known = (~missing).to(image.dtype)
    start = fill_missing(torch.where(missing, 0, normalisation.apply(image)), known)
    estimate = normalisation.invert(estimate_padded(model, InpaintingInputs(start, known)))
    return torch.where(missing, estimate.clamp(low, high), image)
