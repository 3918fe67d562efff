"""Checking and identifying sampling matrices."""

import hashlib
import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from trapfold.core.arrays import to_numpy
from trapfold.core.errors import InputError
from trapfold.signal.blocks import Block

MAX_CONDITION = 1e5
BLOCK_SIDES = range(2, 65)  # Of an image's blocks.


def validate_matrix(values: Any, block: Block) -> NDArray[Any]:
    """Return a copy, in float32 if that is exact and otherwise in float64."""
    matrix = to_numpy(values)
    if matrix.ndim != 2 or matrix.shape[1] != block.size or not 1 <= len(matrix) <= block.size:
        raise InputError(
            f"the matrix has shape {matrix.shape}, and must have (rows, {block.size}) with at "
            f"most {block.size} rows: a column for each value of a block"
            + f", which may be any square up to {BLOCK_SIDES[-1]}²"
            * (block.height > 1)
        )
    if matrix.dtype.kind not in "biuf" or not np.isfinite(matrix).all():
        raise InputError(f"matrix must hold finite real numbers, got dtype={matrix.dtype}")
    with np.errstate(over="ignore"):
        single = matrix.astype(np.float32, order="C")
    return single if np.array_equal(single, matrix) else matrix.astype(np.float64, order="C")


def infer_block(matrix: Any, default: Block) -> Block:
    """Return the block that `matrix` measures. That of an image may be any square."""
    column_count = (0, *np.shape(matrix))[-1]
    side = math.isqrt(column_count)
    return (
        Block(side, side)
        if default.height > 1 and side**2 == column_count and side in BLOCK_SIDES
        else default
    )


def check_independent_rows(matrix: Tensor) -> None:
    directions = torch.nn.functional.normalize(matrix.double(), eps=1e-300)
    if not (condition_number := torch.linalg.cond(directions)) < MAX_CONDITION:
        raise InputError(
            f"matrix must have independent rows, got a condition number of {condition_number:.3g}: "
            "remove zero and repeated rows"
        )


def compute_fingerprint(matrix: NDArray[Any]) -> str:
    """Return the SHA-256 of the entries, in row-major order as little-endian float32."""
    return hashlib.sha256(np.ascontiguousarray(matrix, "<f4").data).hexdigest()


def find_rows_by_fingerprint(matrix: NDArray[Any], fingerprint: str) -> NDArray[Any] | None:
    """Return the leading rows of `matrix` that have this `fingerprint`, if any do."""
    digest = hashlib.sha256()
    for row_count, row in enumerate(np.ascontiguousarray(matrix, "<f4"), 1):
        digest.update(row.data)
        if digest.hexdigest() == fingerprint:
            return matrix[:row_count]
    return None
