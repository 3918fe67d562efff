"""From a (height, width, channels) signal to its measurements and back, at any size and scale."""

import math
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trapfold.core.arrays import CHUNK_VALUE_COUNT
from trapfold.core.errors import InputError
from trapfold.operators.base import Matrix
from trapfold.signal.blocks import Block
from trapfold.signal.colour import from_opponent, group_channels, to_opponent
from trapfold.signal.normalisation import Normalisation
from trapfold.signal.tiling import run_tiled_blocks
from trapfold.tasks.sensing.matrices import (
    check_independent_rows,
    compute_fingerprint,
    validate_matrix,
)
from trapfold.tasks.sensing.network import SensingModel
from trapfold.tasks.sensing.sampler import Projection

MIN_SUBSPACE_OVERLAP = 0.98  # Of a matrix's row space with that of the model's own matrix.

_last_projections: WeakKeyDictionary[SensingModel, tuple[object, Projection]] = WeakKeyDictionary()


class DecoderInputs(NamedTuple):
    values: NDArray[Any]
    """Shape (channels, blocks, rows)."""
    matrix: NDArray[Any]
    size: tuple[int, ...]
    """The signal's height and width."""
    dtype: np.dtype[Any]
    sigma: float


def measure_blocks(signal: NDArray[Any], matrix: NDArray[Any], block: Block) -> NDArray[np.float64]:
    """Return (channels, blocks, rows). Incomplete blocks are padded by replication."""
    padding = [(0, -side % step) for side, step in zip(signal.shape, block, strict=False)]
    phi = torch.tensor(matrix, dtype=torch.float64)
    block_count = math.prod(block.get_grid_shape(*signal.shape[:2]))
    values = phi.new_empty(signal.shape[2], block_count, len(phi))
    chunk_size = CHUNK_VALUE_COUNT // block.size
    for plane, target in zip(np.moveaxis(signal, 2, 0), values, strict=True):
        padded = np.pad(plane, padding, "edge")
        grid = padded.reshape(-1, block.height, padded.shape[1] // block.width, block.width)
        blocks = grid.swapaxes(1, 2).reshape(-1, block.size)
        for start in range(0, block_count, chunk_size):
            chunk = slice(start, start + chunk_size)
            target[chunk] = torch.from_numpy(blocks[chunk].astype(np.float64)) @ phi.T
    return values.numpy()


@torch.inference_mode()
def decode_signal(
    model: SensingModel, inputs: DecoderInputs, depth: int | None = None
) -> NDArray[Any]:
    """Recover the (height, width, channels) signal."""
    values, matrix, size, dtype, sigma = inputs
    projection = _prepare_projection(model, matrix)
    unmixing = projection.unmixing
    constant_response = unmixing @ torch.tensor(matrix).double().sum(1)
    sigma *= float(unmixing.square().sum(1).mean().sqrt())
    result = np.empty((*size, len(values)), dtype)
    for group in group_channels(len(values), colour=size[0] > 1):
        b = torch.from_numpy(values[group].astype(np.float64))
        peak = float(b.norm(torch.inf)) or 1.0  # Keeps the squares below in range.
        b = b.div_(peak) @ unmixing.T
        offsets = b.mean(1) @ constant_response / constant_response.square().sum().clamp_min(1)
        b -= offsets[:, None, None] * constant_response
        std = float(b.norm()) / (b[..., 0].numel() * model.block.size) ** 0.5
        scale = std / model.signal_std or 1.0
        b = to_opponent(b.div_(scale).float()[None])[0]
        b = b.unflatten(1, model.block.get_grid_shape(*size))
        planes = _decode_tiles(model, projection, b, sigma / peak / scale / len(b) ** 0.5, depth)
        planes = from_opponent(planes[None])[0, :, : size[0], : size[1]]
        for channel, (plane, offset) in enumerate(zip(planes, offsets, strict=True), group.start):
            normalisation = Normalisation(float(offset) * peak, scale * peak)
            normalisation.write_plane(result[..., channel : channel + 1], plane)
    return result


def _decode_tiles(
    model: SensingModel, projection: Projection, b: Tensor, sigma: float, depth: int | None
) -> Tensor:
    """Map `b` of (planes, block rows, block columns, rows) to (planes, height, width)."""
    sigmas = projection.rows.new_full((1, 1, 1, 1), sigma)

    def decode_tile(tile: Tensor) -> Tensor:
        trajectory = model.unroll_measurements(projection, tile.to(sigmas).contiguous(), sigmas)
        return model.block.split_signal(trajectory.get_estimate(depth))

    return run_tiled_blocks(
        decode_tile,
        b,
        model.block,
        group_size=1,
        tile_size=model.tile_size,
        halo_size=model.halo_size,
    )


def decode_batch(model: SensingModel, projection: Projection, values: Tensor) -> Tensor:
    """Recover grey images from (batch, block rows, block columns, rows), exportably."""
    b, constant_response = Matrix(projection.unmixing).forward(values), projection.rows.sum(1)
    offset = (b * constant_response).sum(3, keepdim=True).mean((1, 2), keepdim=True)
    offset = offset / constant_response.square().sum().clamp_min(1)
    b = b - offset * constant_response
    power = b.square().sum(3, keepdim=True).mean((1, 2), keepdim=True) / model.block.size
    scale = power.sqrt().clamp_min(1e-30) / model.signal_std
    trajectory = model.unroll_measurements(projection, b / scale, values.new_zeros(1, 1, 1, 1))
    return Normalisation(offset, scale).invert(trajectory.get_estimate())


@torch.inference_mode()
def supports_matrix(model: SensingModel, matrix: NDArray[Any]) -> bool:
    """Return whether `model` was trained for `matrix`."""
    try:
        _prepare_projection(model, matrix)
    except InputError:
        return False
    return True


def _prepare_projection(model: SensingModel, matrix: NDArray[Any]) -> Projection:
    """Factorise a `matrix` that `model` was trained for. The last result is cached."""
    sampler, config = model.sampler, model.config
    key = compute_fingerprint(matrix), matrix.dtype, model.device, sampler.matrix.dtype
    if (cached := _last_projections.get(model)) and cached[0] == key:
        return cached[1]
    phi = torch.tensor(validate_matrix(matrix, model.block))
    if is_external := not torch.equal(phi, sampler.get_matrix(len(phi)).cpu().to(phi)):
        check_independent_rows(phi)
    projection = sampler.build_projection(phi)
    if is_external or not config.nested:
        expected = sampler.get_projection(len(phi) if config.nested else config.rows)
        overlap = (projection.rows @ expected.rows.T).square().sum()
        if not overlap >= MIN_SUBSPACE_OVERLAP * max(len(phi), len(expected.rows)):
            raise InputError(
                f"the model was not trained for this matrix of shape {matrix.shape}: pass the "
                f"model that was, or create one with `trapfold train {model.task} --matrix`"
            )
    _last_projections[model] = key, projection
    return projection
