"""A signal as a grid of flattened blocks, and the cosine transform of a block."""

from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from trapfold.core.linear_algebra import multiply_rows


class Block(NamedTuple):
    height: int
    width: int

    @property
    def size(self) -> int:
        return self.height * self.width

    def get_grid_shape(self, height: int, width: int) -> tuple[int, int]:
        """Return the numbers of block rows and block columns that cover a signal."""
        return -(-height // self.height), -(-width // self.width)

    def split_signal(self, signal: Tensor) -> Tensor:
        """Reshape (batch, 1, height, width) to (batch, block rows, block columns, size)."""
        tiles = signal[:, 0].unflatten(2, (-1, self.width)).unflatten(1, (-1, self.height))
        return tiles.transpose(2, 3).flatten(3)

    def merge_blocks(self, blocks: Tensor) -> Tensor:
        """Invert `split_signal`."""
        return blocks.unflatten(3, self).transpose(2, 3).flatten(3).flatten(1, 2)[:, None]

    def apply_dct(self, blocks: Tensor) -> Tensor:
        """Apply the orthonormal DCT-II to the flattened blocks on the last axis."""
        return self._transform_blocks(blocks, is_inverse=False)

    def apply_inverse_dct(self, blocks: Tensor) -> Tensor:
        return self._transform_blocks(blocks, is_inverse=True)

    def _transform_blocks(self, blocks: Tensor, is_inverse: bool) -> Tensor:
        # Tracing for export must not leave its fake tensors in the cache.
        build = (
            _build_dct_matrix.__wrapped__ if torch.compiler.is_exporting() else _build_dct_matrix
        )
        matrices = (build(side, blocks.dtype, blocks.device) for side in self)
        vertical, horizontal = (matrix.T if is_inverse else matrix for matrix in matrices)
        return (vertical @ multiply_rows(blocks.unflatten(-1, self), horizontal)).flatten(-2)


@cache
@torch.inference_mode(False)
def _build_dct_matrix(size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    index = torch.arange(size, dtype=torch.float64, device="cpu")
    basis = torch.cos(torch.pi / size * index[:, None] * (index + 0.5))
    return (basis / basis.norm(dim=1, keepdim=True)).to(dtype).to(device)
