"""The shipped models, and the construction of a network from a model file."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import torch

from trapfold.core.devices import Device, choose_device
from trapfold.core.errors import FileFormatError, InputError
from trapfold.networks.base import CustomComponentError, Model


def list_shipped_models() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("*.safetensors"))}


def locate_model(source: str | os.PathLike[str]) -> Path:
    """Return the file of the shipped model named `source`, or else `source` as a path."""
    is_name = isinstance(source, str) and source in (shipped := list_shipped_models())
    return shipped[str(source)] if is_name else Path(source)


def get_stored_task(path: Path, record: Mapping[str, Any], tasks: Collection[str]) -> str:
    """Return the task in the `record` of the file `path`, which must be one of `tasks`."""
    if "task" not in record:
        raise InputError(f"{path}: is a checkpoint; continue its training with --resume")
    if (task := str(record["task"])) not in tasks:
        raise InputError(f"{path}: is a model for {task!r}, not for {' or '.join(tasks)}")
    return task


def build_model[M: Model](
    model_class: type[M],
    path: Path,
    tensors: dict[str, torch.Tensor],
    record: Mapping[str, Any],
    device: Device,
) -> M:
    """Build the network from the `tensors` and `record` of the model file `path`."""
    try:
        with torch.random.fork_rng(devices=[]):  # Preserve the caller's random state.
            model = model_class.from_config(record["config"], tensors)
        model.load_state_dict(tensors)
        model.card = dict(record["card"])
    except CustomComponentError as error:
        raise InputError(f"{path}: {error}") from None
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise FileFormatError(f"{path}: its weights or configuration are damaged") from error
    if not all(tensor.sum().isfinite() for tensor in tensors.values()):
        raise FileFormatError(f"{path}: has NaN or infinite weights")
    return model.to(choose_device(device))
