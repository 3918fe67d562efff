"""The base classes of models. A model handles tensors only."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from trapfold.core.errors import InputError
from trapfold.io.model_file import write_model_file
from trapfold.optim.unfolded import Trajectory
from trapfold.signal.tiling import choose_halo_size, run_padded, run_tiled

MAX_LAYER_COUNT = 200


class CustomComponentError(InputError):
    """A model file is valid, but part of its network is the user's own code."""


class Model(nn.Module, ABC):
    """A network that can be stored in a model file.

    Attributes
    ----------
    task : str
        The task's name, as in `trapfold train`.
    config : dataclass
        The architecture.
    card : dict
        How the model was trained: data, terms, budget, command and scores.

    Examples
    --------
    >>> model = trapfold.load("sense-speech")
    >>> model.config.layers
    6
    >>> model.save("copy.safetensors")
    """

    task: ClassVar[str]

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.config = config
        self.card: dict[str, Any] = {}

    @classmethod
    @abstractmethod
    def from_config(cls, config: dict[str, Any], tensors: dict[str, Tensor]) -> Self:
        """Build the network into which a model file's `tensors` can be loaded."""

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a safetensors file to `path`, which `trapfold.load` reads."""
        record = {"task": self.task, "config": asdict(self.config), "card": self.card}
        write_model_file(Path(path), self.state_dict(), record)


class TaskModel[Inputs](Model):
    """The model of a task. `Inputs` is a named tuple that holds a batch."""

    config_class: ClassVar[type[Any]]
    """A dataclass with `layers` and `channels`."""
    stride: int
    """`forward` needs a height and a width that are multiples of this."""

    @classmethod
    def from_config(cls, config: dict[str, Any], tensors: dict[str, Tensor]) -> Self:
        return cls(cls.config_class(**config)).float()

    @abstractmethod
    def forward(self, inputs: Inputs, depth: int | None = None) -> Tensor:
        """Return the estimate after `depth` layers: 0 gives the initial one, None the last."""

    def extend_layers(self, layer_count: int) -> Self:
        """Return a copy with `layer_count` layers, to continue training."""
        raise InputError(f"--init fixes the layers of {self.task}, got --layers {layer_count}")

    def extend_widths(self, widths: tuple[int, ...]) -> Self:
        """Return a copy with more channels that computes the same function."""
        raise InputError(f"--widths does not apply to {self.task}, got {widths}")

    def finish_training(self) -> None:
        """Round the convolution kernels to float16, which halves the model file."""
        for parameter in self.parameters():
            if parameter.ndim == 4:
                parameter.detach().copy_(parameter.half())


class UnfoldedModel[Inputs](TaskModel[Inputs]):
    """A task model that is an unfolded iteration, and is trained by backpropagation."""

    @abstractmethod
    def unroll(self, inputs: Inputs) -> Trajectory:
        """Run every layer on a batch."""

    def forward(self, inputs: Inputs, depth: int | None = None) -> Tensor:
        return self.unroll(inputs).get_estimate(depth)

    def compute_regularisation(self, trajectory: Trajectory) -> Tensor | float:
        """Return the model's own term of the training loss."""
        return 0.0


def estimate_tiled[Inputs: Sequence[Tensor]](
    model: TaskModel[Inputs],
    inputs: Inputs,
    depth: int | None = None,
    compute_mask: Tensor | None = None,
) -> Tensor:
    """Run `model` in tiles on `inputs`, whose fields are images of one size."""
    record_class: Any = type(inputs)
    return run_tiled(
        lambda *tiles: model(record_class(*tiles), depth),
        inputs,
        stride=model.stride,
        device=model.device,
        compute_mask=compute_mask,
        halo_size=choose_halo_size(compute_mask),
    )


def estimate_padded[Inputs: Sequence[Tensor]](model: TaskModel[Inputs], inputs: Inputs) -> Tensor:
    """Like `estimate_tiled`, without tiles and in exportable operations."""
    record_class: Any = type(inputs)
    return run_padded(lambda *images: model(record_class(*images)), inputs, model.stride)
