"""Hadamard patterns, as single-pixel cameras use them."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trapfold.core.arrays import promote_to_floating, to_numpy
from trapfold.core.errors import InputError
from trapfold.operators.base import Operator


class Hadamard(Operator):
    """Whole-image ±1 patterns, applied by the fast Walsh-Hadamard transform.

    Parameters
    ----------
    shape : tuple of int
        The image's (height, width), both powers of two. A channel axis may follow them.
    rows : int or array_like of int
        Row indices of ``scipy.linalg.hadamard(height * width)``, for an image flattened row by
        row; or a count of patterns, which are taken in order of increasing frequency.

    Raises
    ------
    InputError
        If a side is not a power of two, or `rows` is out of range.

    Examples
    --------
    >>> trapfold.Hadamard((4, 4), rows=3).forward(torch.ones(1, 4, 4))
    tensor([[16.,  0.,  0.]])
    """

    def __init__(self, shape: tuple[int, int], rows: Any) -> None:
        if len(shape) != 2 or any(side < 1 or side & (side - 1) for side in shape):
            raise InputError(f"shape must be two powers of two, got shape={shape}")
        self.shape = int(shape[0]), int(shape[1])
        pixel_count = math.prod(self.shape)
        indices = to_numpy(rows)
        if indices.ndim == 0 and indices.dtype.kind in "iu" and 1 <= indices <= pixel_count:
            sequencies = np.outer(*(_count_sign_changes(side) + 1.0 for side in self.shape))
            indices = sequencies.argsort(None, kind="stable")[: int(indices)]
        is_index_vector = indices.ndim == 1 and indices.size and indices.dtype.kind in "iu"
        if not (is_index_vector and indices.min() >= 0 and indices.max() < pixel_count):
            raise InputError(
                f"rows must be a count up to {pixel_count}, or indices below it; "
                f"got rows={np.array2string(indices, threshold=8)}"
            )
        self.rows = torch.from_numpy(indices.astype(np.int64))

    def forward(self, x: Tensor) -> Tensor:
        return _apply_hadamard_transform(x.flatten(1, 2))[:, self.rows.to(x.device)]

    def adjoint(self, y: Tensor) -> Tensor:
        y = promote_to_floating(y)
        coefficients = y.new_zeros(len(y), math.prod(self.shape), *y.shape[2:])
        coefficients.index_add_(1, self.rows.to(y.device), y)
        return _apply_hadamard_transform(coefficients).unflatten(1, self.shape)


def _apply_hadamard_transform(x: Tensor) -> Tensor:
    """Transform the second axis of `x`."""
    x = promote_to_floating(x)
    for _ in range(x.shape[1].bit_length() - 1):
        even, odd = x[:, ::2], x[:, 1::2]
        x = torch.cat([even + odd, even - odd], 1)
    return x


def _count_sign_changes(size: int) -> np.ndarray[Any, Any]:
    """Return the number of sign changes in each row of the Hadamard matrix of order `size`."""
    counts = np.zeros(1, int)
    while len(counts) < size:
        counts = np.r_[2 * counts + counts % 2, 2 * counts + 1 - counts % 2]
    return counts
