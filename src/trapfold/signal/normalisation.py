"""The affine map from the data's units to a network's, and its inverse."""

import math
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trapfold.core.arrays import CHUNK_VALUE_COUNT, cast_to_dtype
from trapfold.core.errors import InputError


class Normalisation(NamedTuple):
    """normalised = (value - offset) / scale. Each task computes its own statistics.

    The array methods need float fields. They halve the values, so that no difference overflows.
    """

    offset: float | Tensor
    scale: float | Tensor

    @classmethod
    def from_range(cls, array: NDArray[Any]) -> Self:
        """Map the minimum of `array` to 0, and its maximum to 1."""
        low, high = float(array.min()), float(array.max())
        if high - low == math.inf:
            raise InputError(f"image range overflows float64, got min={low:g} and max={high:g}")
        return cls(low, high - low or 1.0)

    def apply(self, values: Tensor) -> Tensor:
        return (values - self.offset) / self.scale

    def invert(self, normalised: Tensor) -> Tensor:
        return normalised * self.scale + self.offset

    def apply_to_array(self, array: NDArray[Any]) -> Tensor:
        """Normalise in float64, and return float32."""
        halves = np.divide(array, 2, dtype=np.float64, order="C")
        halves -= float(self.offset) / 2
        return torch.from_numpy(halves).div_(self.scale).mul_(2).float()

    def invert_to_array(self, normalised: Tensor) -> NDArray[np.float64]:
        halves = normalised.double().div(2).mul_(self.scale).add_(self.offset / 2)
        return halves.mul_(2).numpy()

    def write_plane(self, target: NDArray[Any], normalised: Tensor) -> None:
        """Invert a (height, width) plane into every channel of `target`, a strip at a time."""
        axis = int(target.shape[1] > target.shape[0])
        strip_count = min(math.ceil(normalised.numel() / CHUNK_VALUE_COUNT), target.shape[axis])
        sources = normalised.tensor_split(strip_count, axis)
        for strip, source in zip(np.array_split(target, strip_count, axis), sources, strict=True):
            strip[...] = cast_to_dtype(self.invert_to_array(source)[..., None], target.dtype)


def normalise_range(array: NDArray[Any]) -> Tensor:
    """Return `array` in float32, with a minimum of 0 and a maximum of 1."""
    return Normalisation.from_range(array).apply_to_array(array)
