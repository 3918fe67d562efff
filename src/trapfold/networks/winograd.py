"""3×3 convolution on a CPU with a quarter of the multiplications: F(4×4, 3×3) of Lavin and Gray.

A 6×6 tile d and a kernel g give the 4×4 output Aᵀ[(G g Gᵀ) ⊙ (Bᵀ d B)]A. Summed over the input
channels, the 36 products are 36 matrix products. The result differs from a direct convolution by
about 2e-6 of its RMS.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from trapfold.core.devices import CACHED_ENTRY_COUNT

INPUT_SIZE, OUTPUT_SIZE = 6, 4  # Of a tile.
POINTS = 0, 1, -1, 2, -0.5  # And infinity. Their round-off is lower than with the usual ±2.
# Below these, the transforms cost more than they save.
MIN_CHANNEL_COUNT = 48
MIN_PIXEL_COUNT = 512
MAX_THREAD_COUNT = 4  # A chunk is too small to share among more.


class Chunk(NamedTuple):
    """Whole rows of tiles, as indices of pixels in the flattened batch."""

    sources: Tensor
    """The pixel for each (row in tile, column in tile, tile)."""
    padding: Tensor
    """The entries of `sources` that are outside the image."""
    outputs: Tensor
    """For each pixel that the chunk computes, its (row in tile, column in tile, tile)."""


def convolve_3x3(features: Tensor, weight: Tensor) -> Tensor:
    """Return the zero-padded convolution of channels-last `features`, by the faster algorithm."""
    if _is_winograd_faster(features, weight):
        return convolve_winograd(features, weight)
    return functional.conv2d(features, weight, padding=1)


def _is_winograd_faster(features: Tensor, weight: Tensor) -> bool:
    return (
        not torch.is_grad_enabled()
        and not torch.compiler.is_compiling()
        and not torch.is_autocast_enabled("cpu")
        and features.is_cpu
        and features.dtype == torch.float32
        and torch.get_num_threads() <= MAX_THREAD_COUNT
        and min(weight.shape[:2]) >= MIN_CHANNEL_COUNT
        and features.numel() >= MIN_PIXEL_COUNT * features.shape[1]
    )


def convolve_winograd(features: Tensor, weight: Tensor) -> Tensor:
    """Return `conv2d(features, weight, padding=1)`, for a square `weight` and without autograd."""
    batch_size, channel_count, height, width = features.shape
    kernels = KERNEL_TRANSFORM @ weight.permute(2, 3, 0, 1).reshape(9, -1)
    kernels = kernels.unflatten(1, weight.shape[:2])
    pixels = features.movedim(1, 3).reshape(-1, channel_count)
    result = torch.empty_like(pixels)
    chunks = _plan_chunks(batch_size, channel_count, height, width)
    # Two buffers alternate as source and destination, and stay in the cache.
    buffers = pixels.new_empty(2, len(chunks[0].sources), channel_count)
    targets = result.split([len(chunk.outputs) for chunk in chunks])
    for (sources, padding, outputs), target in zip(chunks, targets, strict=True):
        tiles, scratch = buffers[:, : len(sources)]
        torch.index_select(pixels, 0, sources, out=tiles).index_fill_(0, padding, 0)
        _transform_tiles(INPUT_TRANSFORM, tiles, scratch)
        shape = INPUT_SIZE**2, -1, channel_count
        torch.bmm(tiles.view(shape), kernels.mT, out=scratch.view(shape))
        _transform_tiles(OUTPUT_TRANSFORM, scratch, tiles)
        torch.index_select(scratch, 0, outputs, out=target)
    return result.view(batch_size, height, width, channel_count).movedim(3, 1)


def _transform_tiles(matrix: Tensor, tiles: Tensor, scratch: Tensor) -> None:
    """Replace the leading entries of `tiles` by M d Mᵀ, for each tile d and each channel."""
    size = len(matrix)
    partial = scratch.view(INPUT_SIZE, -1)[:size]
    torch.mm(matrix, tiles.view(INPUT_SIZE, -1), out=partial)
    result = tiles.view(INPUT_SIZE**2, -1)[: size**2].view(size, size, -1)
    torch.bmm(matrix.expand(size, -1, -1), partial.view(size, INPUT_SIZE, -1), out=result)


@lru_cache(24)
def _plan_chunks(batch_size: int, channel_count: int, height: int, width: int) -> list[Chunk]:
    indices = torch.arange(batch_size * height * width, device="cpu").view(-1, height, width)
    padded = functional.pad(
        indices, (1, 1 + -width % OUTPUT_SIZE, 1, 1 + -height % OUTPUT_SIZE), value=-1
    )
    tile_rows = padded.unfold(1, INPUT_SIZE, OUTPUT_SIZE).unfold(2, INPUT_SIZE, OUTPUT_SIZE)
    entry_count = tile_rows.numel() * channel_count
    chunks = []
    for rows in tile_rows.flatten(0, 1).chunk(-(-entry_count // CACHED_ENTRY_COUNT)):
        sources = rows.permute(2, 3, 0, 1)
        centres, order = sources[1:-1, 1:-1].flatten().sort()
        sources = sources.flatten()
        chunks.append(Chunk(sources.relu(), (sources < 0).nonzero()[:, 0], order[centres >= 0]))
    return chunks


def _build_evaluation_matrix(coefficient_count: int) -> Tensor:
    """Return the matrix that evaluates a polynomial at `POINTS` and at infinity."""
    rows = np.vander(POINTS, coefficient_count, increasing=True), np.eye(coefficient_count)[-1]
    return torch.from_numpy(np.vstack(rows))


INPUT_TRANSFORM = _build_evaluation_matrix(INPUT_SIZE).inverse().T.float().contiguous()
OUTPUT_TRANSFORM = _build_evaluation_matrix(OUTPUT_SIZE).T.float().contiguous()
KERNEL_TRANSFORM = torch.kron(*[_build_evaluation_matrix(3)] * 2).float()
