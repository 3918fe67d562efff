"""The networks' opponent colour space, and the grouping of an image's channels."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trapfold.core.arrays import Mask

# Structure shows in the differences of adjacent cells, and a camera's noise in those of pixels.
CELL_SIZE, MIN_CELL_COUNT, MAX_SAMPLE_SIZE = 8, 36, 512
# Beyond these, joint denoising of simulated stains is worse than denoising each alone.
MAX_AMPLITUDE_RATIO, MIN_CORRELATION = 5.0, 0.3
MIN_STRUCTURE_TO_NOISE = 1.6

# Orthogonal rows of equal norm, so errors keep their proportions. Grey maps to (grey, 0, 0).
_RGB_TO_OPPONENT = torch.tensor(
    [
        [1 / 3, 1 / 3, 1 / 3],
        [1 / math.sqrt(6), 0, -1 / math.sqrt(6)],
        [1 / math.sqrt(18), -2 / math.sqrt(18), 1 / math.sqrt(18)],
    ],
    dtype=torch.float32,
    device="cpu",
)


def to_opponent(image: Tensor) -> Tensor:
    """Convert (batch, 3, height, width) RGB to luminance and two chroma planes. Grey is kept."""
    return _mix_channels(image, _RGB_TO_OPPONENT)


def from_opponent(image: Tensor) -> Tensor:
    """Invert `to_opponent`."""
    return _mix_channels(image, 3 * _RGB_TO_OPPONENT.T)


def _mix_channels(image: Tensor, matrix: Tensor) -> Tensor:
    if image.shape[1] == 1:
        return image
    return (matrix.to(image, non_blocking=image.is_cuda) @ image.flatten(2)).view(image.shape)


def is_colour_image(image: NDArray[Any], missing: Mask | None = None) -> bool:
    """Return whether the first three of three or four channels share structure, as RGB does.

    Otherwise, as for a microscope's stains, restoring them together would copy one into another.
    """
    if image.shape[2] not in (3, 4):
        return False
    step = 1 + min(image.shape[:2]) // MAX_SAMPLE_SIZE
    rows, columns = (size // step // CELL_SIZE for size in image.shape[:2])
    window = np.s_[: rows * CELL_SIZE * step : step, : columns * CELL_SIZE * step : step, :3]
    if rows * columns < MIN_CELL_COUNT:
        return True
    is_missing = False if missing is None else np.broadcast_to(missing, image.shape)[window]
    values = np.ma.masked_invalid(np.ma.MaskedArray(image[window], is_missing, float))
    values = values / (np.abs(values).max() or 1)
    cells = values.reshape(rows, CELL_SIZE, columns, CELL_SIZE, 3).mean((1, 3))
    coarse, fine = _compute_differences(cells), _compute_differences(values)
    amplitudes, noise_amplitudes = np.abs(coarse).mean(0), np.abs(fine).mean(0) / CELL_SIZE
    if amplitudes.max() > MAX_AMPLITUDE_RATIO * amplitudes.min():
        return False
    if (amplitudes <= MIN_STRUCTURE_TO_NOISE * noise_amplitudes).all():
        return True  # There is no structure to copy.
    return max(map(_compute_max_correlation, (coarse, fine))) > MIN_CORRELATION


def _compute_differences(image: np.ma.MaskedArray[Any, Any]) -> NDArray[Any]:
    """Return the (count, 3) differences along both axes, with zero for a masked one."""
    parts = (np.ma.diff(image, axis=axis).filled(0).reshape(-1, 3) for axis in (0, 1))
    return np.concatenate(list(parts))


def _compute_max_correlation(samples: NDArray[Any]) -> float:
    columns = samples / np.linalg.norm(samples, axis=0).clip(1e-30)
    return float(np.abs(np.triu(columns.T @ columns, 1)).max())


def group_channels(channel_count: int, colour: bool) -> list[slice]:
    """Return the channels to process together: with `colour`, the first three of three or four."""
    has_rgb = colour and channel_count in (3, 4)
    return [slice(0, 3)] * has_rgb + [slice(c, c + 1) for c in range(3 * has_rgb, channel_count)]


def iterate_distinct_planes(
    image: NDArray[Any], result: NDArray[Any], colour: bool = True
) -> Iterator[tuple[NDArray[Any], list[NDArray[Any]]]]:
    """Yield each channel group's planes, and for each plane the view of `result` that it fills.

    Three equal channels, as in grey that was saved as RGB, are one plane.
    """
    for group in group_channels(image.shape[2], colour):
        planes = np.moveaxis(image[..., group], 2, 0)
        planes = planes[:1] if all(np.array_equal(p, planes[0]) for p in planes[1:]) else planes
        yield planes, np.array_split(result[..., group], len(planes), axis=2)
