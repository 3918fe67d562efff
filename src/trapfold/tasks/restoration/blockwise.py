"""Recovery from a block matrix that no model was trained for."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trapfold.core.errors import InputError
from trapfold.operators.base import FunctionOperator, Matrix
from trapfold.optim.plug_and_play import restore_image
from trapfold.signal.blocks import Block
from trapfold.signal.colour import iterate_distinct_planes
from trapfold.signal.normalisation import Normalisation
from trapfold.signal.tiling import HALO_SIZE, TILE_SIZE, run_tiled_blocks
from trapfold.tasks.denoising.gaussian import GaussianModel
from trapfold.tasks.restoration.prior import bind_denoiser

MIN_RELATIVE_SINGULAR_VALUE = 1e-5  # Smaller ones would amplify the round-off of float32 values.


@torch.inference_mode()
def recover_blocks(
    values: NDArray[Any],
    matrix: NDArray[Any],
    size: tuple[int, ...],
    dtype: np.dtype[Any],
    sigma: float,
    block: Block,
    network: GaussianModel,
) -> NDArray[Any]:
    """Return the (height, width, channels) image from `values` of (channels, blocks, rows)."""
    phi, b = (torch.from_numpy(array.astype(np.float64, order="C")) for array in (matrix, values))
    if not (max_entry := float(phi.abs().max())):
        raise InputError(f"matrix must have a non-zero entry, got zeros of shape={matrix.shape}")
    phi, b, sigma = phi / max_entry, b / max_entry, sigma / max_entry
    if not sigma:
        phi, b = _orthonormalise_rows(phi, b)
    block_operator = Matrix(phi)
    operator = FunctionOperator(
        lambda x: block_operator.forward(block.split_signal(x[0, :, None]))[None],
        lambda y: block.merge_blocks(block_operator.adjoint(y[0])).transpose(0, 1),
    )

    def recover_tile(tile_b: Tensor) -> Tensor:
        tile = restore_image(operator, tile_b[None], sigma, bind_denoiser(network))
        return block.split_signal(tile[0, :, None])

    result = np.empty((*size, len(b)), dtype)
    for planes, targets in iterate_distinct_planes(np.moveaxis(b.numpy(), 0, 2), result):
        image = run_tiled_blocks(
            recover_tile,
            torch.from_numpy(planes).unflatten(1, block.get_grid_shape(*size)),
            block,
            group_size=len(planes),
            tile_size=TILE_SIZE // block.height,
            halo_size=-(-HALO_SIZE // block.height),
        )
        for target, plane in zip(targets, image, strict=True):
            Normalisation(0, 1).write_plane(target, plane[: size[0], : size[1]])
    return result


def _orthonormalise_rows(phi: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Return an equivalent noiseless system, which conjugate gradients solve in one iteration."""
    row_norms = phi.norm(dim=1).clamp_min(1e-300)
    u, singular_values, vh = torch.linalg.svd(phi / row_norms[:, None], full_matrices=False)
    is_significant = singular_values > MIN_RELATIVE_SINGULAR_VALUE * singular_values[0]
    return vh[is_significant], (b / row_norms) @ (u / singular_values)[:, is_significant]
