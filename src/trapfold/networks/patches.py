"""Models that code each patch sparsely in a dictionary, and average the overlapping patches."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from trapfold.core.errors import InputError
from trapfold.core.validation import check_count
from trapfold.networks.base import MAX_LAYER_COUNT, UnfoldedModel
from trapfold.networks.operator_layers import OperatorLayers
from trapfold.operators.base import Operator
from trapfold.optim.scaling import estimate_initial_beta
from trapfold.optim.schemes import Problem, Scheme
from trapfold.optim.unfolded import Trajectory
from trapfold.signal.patches import average_patches, extract_patches


@dataclass
class PatchConfig:
    """`step` is the stride between patches at inference, and `alpha` the weight of ‖x‖₁."""

    scheme: str
    layers: int
    weight: str
    alpha: float
    step: int
    channels: ClassVar[int] = 1

    def __post_init__(self) -> None:
        Scheme.from_name(self.scheme)
        check_count("layers", self.layers, MAX_LAYER_COUNT)
        if self.step not in (1, 2, 4, 8, 16):
            raise InputError(f"step must be a power of two up to 16, got step={self.step}")


class PatchModel[Inputs: Sequence[Tensor | None]](UnfoldedModel[Inputs]):
    """`forward` takes images, and a task's `unroll` takes their flattened patches as rows."""

    config: PatchConfig
    patch_size: ClassVar[int]
    atom_count: ClassVar[int]

    def __init__(self, config: PatchConfig) -> None:
        super().__init__(config)
        self.stride = self.patch_size
        dictionary = torch.zeros(self.patch_size**2, self.atom_count)
        self.layers = OperatorLayers(config.scheme, config.layers, config.weight, dictionary)

    @classmethod
    def split_images(cls, images: Tensor) -> Tensor:
        """Return the non-overlapping patches of `images`, as rows."""
        return extract_patches(images, cls.patch_size, cls.patch_size)

    def unroll_coding(self, problem: Problem, weights: list[Operator] | None) -> Trajectory:
        start = problem.b.new_zeros(problem.b.shape[0], self.atom_count)
        return self.layers(
            problem, start, estimate_initial_beta(problem, self.layers.norm), weights
        )

    def forward(self, inputs: Inputs, depth: int | None = None) -> Tensor:
        record_class: Any = type(inputs)
        return average_patches(
            lambda *rows: self.unroll(record_class(*rows)).get_estimate(depth),
            [image for image in inputs if image is not None],
            self.patch_size,
            min(self.config.step, self.patch_size),
            self.atom_count,
        )
