"""Running a network on images of any size, one tile at a time."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise, product

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from trapfold.core.arrays import Mask
from trapfold.signal.blocks import Block

TILE_SIZE = 512
HALO_SIZE = 32
# A mask is sparse if it covers at most this fraction of every cell. Its pixels then depend on
# little beyond their known neighbours, so a smaller halo loses no accuracy.
SPARSE_CELL_SIZE, SPARSE_FRACTION, SPARSE_HALO_SIZE = 64, 0.25, 16

type Box = tuple[tuple[int, int], ...]
"""A start and a stop for the rows and for the columns."""


def run_tiled(
    network: Callable[..., Tensor],
    inputs: Sequence[Tensor],
    *,
    stride: int,
    device: torch.device,
    compute_mask: Tensor | None = None,
    tile_size: int = TILE_SIZE,
    halo_size: int = HALO_SIZE,
    output: Tensor | None = None,
) -> Tensor:
    """Write `network(*inputs)` to `output`, by default a copy of the first input.

    Each tile is computed on `device` with a halo of context. Its size and offset are multiples of
    `stride`. With `compute_mask`, only the surroundings of its true pixels are computed.
    """
    output = inputs[0].clone() if output is None else output
    halo_size = _round_up(halo_size, stride)
    intervals = [_split_axis(size, tile_size, stride) for size in output.shape[-2:]]
    boxes: list[Box] = list(product(*intervals))
    if compute_mask is not None:
        mask = compute_mask.reshape(-1, *output.shape[-2:]).any(0).numpy(force=True)
        boxes = [part for box in boxes for part in _cover_mask(mask, box, stride, halo_size)]
    for (top, bottom), (left, right) in boxes:
        tile = (..., slice(top, bottom), slice(left, right))
        row, column = max(top - halo_size, 0), max(left - halo_size, 0)
        window = (..., slice(row, bottom + halo_size), slice(column, right + halo_size))
        result = run_padded(network, [image[window].to(device) for image in inputs], stride)
        output[tile] = result[..., top - row : bottom - row, left - column : right - column]
    return check_finite_output(output)


def choose_halo_size(compute_mask: Tensor | None) -> int:
    if compute_mask is None:
        return HALO_SIZE
    coverage = functional.avg_pool2d(compute_mask.float(), SPARSE_CELL_SIZE, ceil_mode=True)
    return SPARSE_HALO_SIZE if coverage.max() <= SPARSE_FRACTION else HALO_SIZE


def run_tiled_blocks(
    network: Callable[[Tensor], Tensor],
    values: Tensor,
    block: Block,
    *,
    group_size: int,
    tile_size: int,
    halo_size: int,
) -> Tensor:
    """Map `values` of (planes, block rows, block columns, count) to (planes, height, width).

    `network` maps each block's values to its flattened pixels, for `group_size` planes at a time.
    `tile_size` and `halo_size` are in blocks.
    """
    plane_count, row_count, column_count, _ = values.shape
    image = values.new_empty(plane_count, row_count, block.height, column_count, block.width)

    def decode_tile(tile: Tensor) -> Tensor:
        return network(tile.movedim(1, 3)).unflatten(3, block).permute(0, 3, 4, 1, 2)

    sources, targets = values.movedim(3, 1), image.permute(0, 2, 4, 1, 3)
    run = partial(run_tiled, decode_tile, stride=1, tile_size=tile_size, halo_size=halo_size)
    for source, target in zip(sources.split(group_size), targets.split(group_size), strict=True):
        run([source], device=values.device, output=target)
    return image.flatten(3).flatten(1, 2)


def run_padded(network: Callable[..., Tensor], inputs: Sequence[Tensor], stride: int) -> Tensor:
    """Return `network(*inputs)` without tiling, for sizes that are no multiple of `stride`."""
    height, width = inputs[0].shape[-2:]
    padded = (pad_to_multiple(image, stride) for image in inputs)
    return network(*padded).narrow(-2, 0, height).narrow(-1, 0, width)


def pad_to_multiple(image: Tensor, stride: int) -> Tensor:
    """Pad the last two axes by reflection. Replication would turn edge noise into lines."""
    for axis in (-2, -1):
        size = image.shape[axis]
        if torch.compiler.is_exporting() or size % stride:
            index = torch.arange(_round_up(size, stride), device=image.device)
            image = image.index_select(axis, index.minimum(2 * size - 2 - index).clamp_min(0))
    return image


def check_finite_output(output: Tensor) -> Tensor:
    if not output.sum().isfinite():
        raise FloatingPointError("the model returns NaN; train it at a lower learning rate")
    return output


def _cover_mask(mask: Mask, box: Box, stride: int, halo_size: int) -> list[Box]:
    """Cover the true pixels in `box` by their bounding box, bisected where that costs less."""
    (top, bottom), (left, right) = box
    window = mask[top:bottom, left:right]
    if not window.any():
        return []
    indices = np.flatnonzero(window.any(1)), np.flatnonzero(window.any(0))
    box = tuple(
        (
            start + int(index[0]) // stride * stride,
            min(stop, start + _round_up(int(index[-1]) + 1, stride)),
        )
        for (start, stop), index in zip(box, indices, strict=True)
    )
    lengths = [stop - start for start, stop in box]
    if max(lengths) <= 2 * max(halo_size, stride):
        return [box]
    axis = lengths.index(max(lengths))
    start, stop = box[axis]
    middle = start + _round_up(lengths[axis] // 2, stride)
    halves = ((*box[:axis], half, *box[axis + 1 :]) for half in ((start, middle), (middle, stop)))
    parts = [part for half in halves for part in _cover_mask(mask, half, stride, halo_size)]

    def count_pixels(boxes: list[Box]) -> int:
        return sum(math.prod(stop - start + 2 * halo_size for start, stop in b) for b in boxes)

    return min([box], parts, key=count_pixels)


def _split_axis(size: int, tile_size: int, stride: int) -> list[tuple[int, int]]:
    """Return nearly equal intervals that cover an axis."""
    length = _round_up(math.ceil(size / math.ceil(size / tile_size)), stride)
    return list(pairwise([*range(0, size, length), size]))


def _round_up(size: int, stride: int) -> int:
    return (size + stride - 1) // stride * stride
