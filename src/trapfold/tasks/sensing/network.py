"""Recovery from block measurements: A is Φ with orthonormal rows, y the noise, f the prior."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from numbers import Real
from typing import ClassVar, NamedTuple

from torch import Tensor

from trapfold.core.errors import InputError
from trapfold.core.validation import check_count
from trapfold.networks.convolutional import ConvolutionalConfig, ConvolutionalModel
from trapfold.operators.base import Matrix
from trapfold.optim.schemes import Problem
from trapfold.optim.unfolded import Trajectory
from trapfold.signal.blocks import Block
from trapfold.tasks.sensing.matrices import check_independent_rows
from trapfold.tasks.sensing.sampler import Projection, Sampler


class SensingInputs(NamedTuple):
    """Signals to measure and recover. Orthonormal rows keep their white noise white."""

    signal: Tensor
    sigma: Tensor
    row_count: int


@dataclass
class SensingConfig(ConvolutionalConfig):
    """Φ has `rows` rows. If they are `nested`, the network supports any leading subset."""

    channels: int = 1
    rows: int = 512
    nested: bool = True


class SensingModel(ConvolutionalModel[SensingInputs]):
    config_class: ClassVar[type[SensingConfig]] = SensingConfig
    config: SensingConfig
    block: ClassVar[Block]
    ratio_range: ClassVar[tuple[float, float]]
    signal_std: ClassVar[float]
    """The standard deviation of a signal in the network's units."""
    tile_size: ClassVar[int]
    halo_size: ClassVar[int]
    """Both are in blocks."""

    def __init__(self, config: SensingConfig) -> None:
        check_count("rows", config.rows, self.block.size)
        super().__init__(config)
        self.sampler = Sampler(self.block, config.rows)

    def set_matrix(self, matrix: Tensor) -> None:
        """Use all rows of the user's `matrix` as Φ."""
        check_independent_rows(matrix)
        self.sampler.matrix = matrix.to(self.sampler.matrix)
        self.config.rows, self.config.nested = len(matrix), False

    def finish_training(self) -> None:
        super().finish_training()
        self.sampler.freeze_matrix()

    def get_row_count(self, ratio: float | None) -> int:
        low, high = self.ratio_range
        if not self.config.nested:
            if ratio is not None:
                raise InputError(f"this model has one fixed matrix, so leave out ratio={ratio}")
            return self.config.rows
        if not (isinstance(ratio, Real) and low <= float(ratio) <= high):
            raise InputError(f"ratio must be from {low} to {high}, got ratio={ratio!r}")
        return math.floor(ratio * self.block.size + 1e-9)

    @abstractmethod
    def compute_condition(self, projection: Projection, initial_estimate: Tensor) -> Tensor:
        """Return the prior's `condition`."""

    def unroll(self, inputs: SensingInputs) -> Trajectory:
        row_count = inputs.row_count if self.config.nested else self.config.rows
        projection = self.sampler.get_projection(row_count)
        b = Matrix(projection.rows).forward(self.block.split_signal(inputs.signal))
        return self.unroll_measurements(projection, b, inputs.sigma)

    def unroll_measurements(self, projection: Projection, b: Tensor, sigma: Tensor) -> Trajectory:
        """Run on `b` of (batch, block rows, block columns, rows), with a `sigma` per sample."""
        operator, block = Matrix(projection.rows), self.block
        start = self.sampler.estimate_linear(projection, b)
        initial_estimate = block.merge_blocks(start)
        condition = self.compute_condition(projection, initial_estimate).detach()
        refine = self.prior.build_map(initial_estimate, condition, sigma)

        def apply_prior(v: Tensor, step: Tensor) -> Tensor:
            return block.split_signal(refine(block.merge_blocks(v), step))

        def estimate_noise(v: Tensor, step: Tensor | None = None) -> Tensor:
            """Return the part of each block's residual that noise explains (James and Stein)."""
            power = v.square().mean(-1, keepdim=True)
            return v * (sigma**2 / power.maximum(sigma**2).clamp_min(1e-15))

        def decode(x: Tensor, y: Tensor) -> Tensor:
            residual = b - operator.forward(x)
            return block.merge_blocks(x + operator.adjoint(residual - estimate_noise(residual)))

        trajectory = self.unfolded(Problem(operator, b, apply_prior, estimate_noise), start)
        return trajectory._replace(initial_estimate=initial_estimate, decode=decode)
