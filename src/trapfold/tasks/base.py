"""The `model` argument that every task's functions take."""

import os
from collections.abc import Sequence
from functools import cache
from typing import Any, cast

import torch

from trapfold.core.devices import Device, choose_device
from trapfold.core.errors import InputError
from trapfold.io.model_file import read_model_file
from trapfold.networks.base import Model, TaskModel
from trapfold.weights import build_model, get_stored_task, locate_model

type ModelSource = Model | str | os.PathLike[str] | None
"""A loaded model, a model file, a shipped model's name, or None for the task's default."""


def resolve_model[M: TaskModel[Any]](
    model_classes: Sequence[type[M]], model: ModelSource, device: Device
) -> M:
    """Return `model` as one of `model_classes`; for None, the shipped model of the first."""
    classes = {model_class.task: model_class for model_class in model_classes}
    if model is None:
        return _load_shipped_model(model_classes[0], choose_device(device))
    if isinstance(model, str | os.PathLike):
        tensors, record = read_model_file(path := locate_model(model))
        model_class = classes[get_stored_task(path, record, classes)]
        return build_model(model_class, path, tensors, record, device)
    if not isinstance(model, Model):
        raise InputError(f"model must be a path or a loaded model, got a {type(model).__name__}")
    if model.task not in classes:
        raise InputError(f"model is for {model.task!r}, not for {' or '.join(classes)}")
    if device is not None and choose_device(device) != model.device:
        raise InputError(f"model is on {model.device}, got device={device!r}: load it there")
    return cast("M", model)


@cache
def _load_shipped_model(model_class: type[TaskModel[Any]], device: torch.device) -> Any:
    return resolve_model([model_class], model_class.task, device)
