"""Strips of rows, for operations on large images in bounded memory."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trapfold.core.arrays import CHUNK_VALUE_COUNT, Mask
from trapfold.signal.normalisation import Normalisation


class Strip(NamedTuple):
    rows: slice
    window: slice
    """`rows` with their halo."""
    interior: slice
    """`rows`, relative to `window`."""


def split_rows(height: int, max_height: int, halo_size: int = 0) -> Iterator[Strip]:
    """Yield strips whose windows have at most `max_height` rows."""
    start = 0
    while start < height:
        top = max(start - halo_size, 0)
        bottom = min(top + max_height, height)
        stop = height if bottom == height else bottom - halo_size
        yield Strip(slice(start, stop), slice(top, bottom), slice(start - top, stop - top))
        start = stop


def normalise_planes(normalisation: Normalisation, planes: NDArray[Any], is_known: Mask) -> Tensor:
    """Normalise (..., height, width) `planes` to float32, with NaN where `is_known` is false."""
    result = torch.empty(planes.shape)
    for strip in split_rows(planes.shape[-2], 1 + CHUNK_VALUE_COUNT // planes.shape[-1]):
        index = ..., strip.rows, slice(None)
        values = np.where(is_known[index], planes[index], np.float64("nan"))
        result[index] = normalisation.apply_to_array(values)
    return result
