"""Processing an image as overlapping patches."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from trapfold.core.devices import choose_chunk_size


def extract_patches(images: Tensor, patch_size: int, stride: int) -> Tensor:
    """Return the flattened patches of grey `images`, as rows."""
    return functional.unfold(images, patch_size, stride=stride).mT.flatten(0, 1)


def average_patches(
    function: Callable[..., Tensor],
    inputs: Sequence[Tensor],
    patch_size: int,
    stride: int,
    code_size: int,
) -> Tensor:
    """Apply `function` to the patches of `inputs`, and average the overlapping results.

    It runs on chunks whose codes, of `code_size` entries for each patch, fit in the cache.
    """
    rows = [extract_patches(image, patch_size, stride) for image in inputs]
    chunks: Any = [rows]
    if not torch.compiler.is_exporting():
        chunk_size = choose_chunk_size(rows[0], code_size)
        chunks = zip(*(part.split(chunk_size) for part in rows), strict=True)
    patches = torch.cat([function(*chunk) for chunk in chunks])
    columns = patches.reshape(inputs[0].shape[0], -1, patch_size**2).mT
    sums, counts = (
        functional.fold(part, inputs[0].shape[2:], patch_size, stride=stride)
        for part in (columns, torch.ones_like(columns[:1]))
    )
    return sums / counts
