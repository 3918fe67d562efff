"""Inpainting networks: A selects the known pixels, y is their residual, and f is the prior."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from trapfold.networks.base import TaskModel
from trapfold.networks.convolutional import ConvolutionalModel
from trapfold.networks.patches import PatchConfig, PatchModel
from trapfold.operators.base import Chain, Diagonal, Matrix, Operator
from trapfold.optim.penalties import L1, SquaredL2
from trapfold.optim.schemes import Problem
from trapfold.optim.unfolded import Trajectory
from trapfold.signal.colour import from_opponent, to_opponent
from trapfold.signal.normalisation import Normalisation


class InpaintingInputs(NamedTuple):
    initial_estimate: Tensor
    """The image, with its missing pixels interpolated."""
    known: Tensor
    """1 at known pixels, and 0 at missing ones."""


class Inpainter(ConvolutionalModel[InpaintingInputs]):
    task = "inpaint"
    has_side_input = False

    def unroll(self, inputs: InpaintingInputs) -> Trajectory:
        start, known = to_opponent(inputs.initial_estimate), inputs.known
        b = known * start
        prior = self.prior.build_map(start, 2 * known - 1)
        return self.unfolded(Problem(Diagonal(known), b, prior, SquaredL2()), start)._replace(
            initial_estimate=inputs.initial_estimate,
            decode=lambda x, y: from_opponent(b.addcmul(1 - known, x)),
        )


@dataclass
class DictionaryConfig(PatchConfig):
    scheme: str = "a-trapezoid"
    layers: int = 20
    weight: str = "shared"
    alpha: float = 0.1
    step: int = 2


class DictionaryInpainter(PatchModel[InpaintingInputs]):
    """min α‖x‖₁ + ‖y‖²/2 subject to MDx + y = b, for a mask M and standardised patches."""

    task = "inpaint-dictionary"
    config_class = DictionaryConfig
    patch_size = 8
    atom_count = 256

    def unroll(self, inputs: InpaintingInputs) -> Trajectory:
        patches, known = inputs
        mean = patches.mean(1, keepdim=True)
        std = (patches - mean).square().mean(1, keepdim=True).sqrt() + 1e-6
        normalisation = Normalisation(mean, std)
        mask, dictionary = Diagonal(known), Matrix(self.layers.matrix)
        b = known * normalisation.apply(patches)
        problem = Problem(Chain(mask, dictionary), b, L1(self.config.alpha), SquaredL2())
        weights: list[Operator] = [Chain(mask, w) for w in self.layers.build_weights() or []]
        return self.unroll_coding(problem, weights or None)._replace(
            initial_estimate=patches,
            decode=lambda x, y: normalisation.invert(dictionary.forward(x)).lerp(patches, known),
        )


type InpaintingModel = TaskModel[InpaintingInputs]
INPAINTERS: tuple[type[InpaintingModel], ...] = (Inpainter, DictionaryInpainter)
