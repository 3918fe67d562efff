"""Model files: safetensors, with one JSON record in the header. Reading one runs no code."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from trapfold.core.errors import FileFormatError
from trapfold.io.paths import open_atomic

FORMAT_VERSION = 1
_METADATA_KEY = "trapfold"


def write_model_file(path: Path, tensors: Mapping[str, Tensor], record: Mapping[str, Any]) -> None:
    """Write `tensors` and the JSON `record` atomically."""
    header = {_METADATA_KEY: json.dumps({"format_version": FORMAT_VERSION, **record})}
    content = safetensors.torch.save(
        {name: _pack_tensor(tensor) for name, tensor in tensors.items()}, header
    )
    with open_atomic(path) as file:
        file.write(content)


def read_model_file(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return the tensors of `path`, on the CPU, and its record."""
    if not path.is_file():
        raise FileNotFoundError(f"{path}: no such model file")
    try:
        with safe_open(path, "pt") as file:
            record = json.loads((file.metadata() or {})[_METADATA_KEY])
            version = int(record.pop("format_version"))
            names = file.keys()
            tensors = {name: _unpack_tensor(file.get_tensor(name)) for name in names}
    except (SafetensorError, KeyError, ValueError, TypeError, AttributeError) as error:
        raise FileFormatError(f"{path}: not a trapfold model file, or a corrupt one") from error
    if version > FORMAT_VERSION:
        raise FileFormatError(
            f"{path}: format_version must be at most {FORMAT_VERSION}, got {version}; "
            "upgrade trapfold"
        )
    return tensors, record


def _pack_tensor(tensor: Tensor) -> Tensor:
    """Convert float32 to float16 if that is lossless."""
    tensor = tensor.detach().cpu().contiguous()
    is_lossless = tensor.dtype == torch.float32 and torch.equal(tensor.half().float(), tensor)
    return tensor.half() if is_lossless else tensor


def _unpack_tensor(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.dtype == torch.float16 else tensor.clone()
