"""Conversion between a user's arrays and the solver's scaled tensors."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

type NumpyArray = NDArray[Any]

# A range below these fractions of a feature's magnitude is rounding error: a few units in the
# last place in float32, and what a long float64 computation accumulates.
ROUNDING_TOLERANCES = {"float32": 5e-7, "float64": 1e-12}


def choose_working_dtype(X: NumpyArray) -> np.dtype[Any]:
    """Return float32 if it represents the dtype of `X` exactly, and otherwise float64."""
    return np.dtype(np.float32 if np.can_cast(X.dtype, np.float32) else np.float64)


def get_torch_dtype(dtype: np.dtype[Any]) -> torch.dtype:
    return getattr(torch, dtype.name)


class Scaling(NamedTuple):
    """(rows - offset)/scale. It is applied to each batch, so the data are never copied whole."""

    offset: NumpyArray
    scale: NumpyArray

    @classmethod
    def from_scalar(cls, feature_count: int, dtype: np.dtype[Any], scale: float = 1.0) -> Scaling:
        return cls(np.zeros(feature_count, dtype), np.full(feature_count, scale, dtype))

    @classmethod
    def from_ranges(cls, X: NumpyArray, dtype: np.dtype[Any], centre: bool) -> Scaling:
        """Give each feature a range of 1. A variance of 1 would amplify rarely nonzero features."""
        offset = X.mean(0, dtype=float) * centre
        low, high = X.min(0).astype(float), X.max(0).astype(float)
        magnitude = np.maximum(-low, high)
        span = high - low if centre else magnitude
        tolerance = ROUNDING_TOLERANCES[choose_working_dtype(X).name] * magnitude
        is_varying = span > np.maximum(tolerance, np.finfo(dtype).tiny)
        # A constant feature may vary in later data, so it gets the largest plausible scale.
        max_span = span[is_varying].max(initial=0) or magnitude.max().astype(dtype) or 1
        scale = np.where(is_varying, span, np.maximum(max_span, magnitude))
        return cls(offset.astype(dtype), scale.astype(dtype))

    def normalise(self, rows: NumpyArray) -> Tensor:
        scaled = ((rows - self.offset) / self.scale).astype(self.scale.dtype, order="C", copy=False)
        return torch.from_numpy(scaled)

    def denormalise(self, rows: Tensor) -> NumpyArray:
        return rows.numpy() * self.scale + self.offset
