"""Division of a volume into overlapping tiles of bounded memory."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise, product

from trapfold.tasks.volume.solver import compute_padded_shape

type Region = tuple[slice, ...]

# The solver holds about 35 arrays of this size.
MAX_PADDED_VOXEL_COUNT = (
    8_300_000  # Under 32 MiB of float32, above which glibc maps each array anew.
)
HALO = 16


def plan_tiles(
    shape: Sequence[int], kernel_shape: Sequence[int]
) -> Iterator[tuple[Region, Region, Region]]:
    """Yield each tile's region with its halo, its core in the volume, and its core in the tile."""

    def count_padded_voxels(tile_counts: Sequence[int]) -> int:
        tile_shape = [
            math.ceil(size / count) + HALO * min(count - 1, 2)
            for size, count in zip(shape, tile_counts, strict=True)
        ]
        return math.prod(compute_padded_shape(tile_shape, kernel_shape))

    tile_counts = [1] * len(shape)
    while count_padded_voxels(tile_counts) > MAX_PADDED_VOXEL_COUNT:
        longest_axis = max(range(len(shape)), key=lambda axis: shape[axis] / tile_counts[axis])
        tile_counts[longest_axis] += 1
    spans = [
        pairwise([size * index // count for index in range(count + 1)])
        for size, count in zip(shape, tile_counts, strict=True)
    ]
    for core in product(*spans):
        yield (
            tuple(slice(max(start - HALO, 0), stop + HALO) for start, stop in core),
            tuple(slice(start, stop) for start, stop in core),
            tuple(slice(min(start, HALO), min(start, HALO) + stop - start) for start, stop in core),
        )
