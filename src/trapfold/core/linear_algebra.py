"""Dense matrix products."""

import torch
from torch import Tensor
from torch.nn import functional

MIN_CONVOLUTION_COST = 2**23  # In multiplications.


def multiply_rows(rows: Tensor, matrix: Tensor) -> Tensor:
    """Return rows @ matrixᵀ. Large products run as 1x1 convolutions, twice as fast on AMD CPUs."""
    matrix = matrix.to(rows.dtype) if rows.is_complex() else matrix
    is_eligible = rows.is_cpu and rows.dtype == torch.float32 and not torch.compiler.is_exporting()
    if not is_eligible or rows.numel() * len(matrix) < MIN_CONVOLUTION_COST:
        return rows @ matrix.mT
    pixels = rows.reshape(1, -1, 1, rows.shape[-1]).permute(0, 3, 1, 2)
    product = functional.conv2d(pixels, matrix[..., None, None])
    return product.permute(0, 2, 3, 1).reshape(*rows.shape[:-1], -1)
