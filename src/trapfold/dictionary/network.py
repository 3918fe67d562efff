"""The model: Z[i+1] = ρ(Z[i]·A[i]ᵀ), with samples as rows and atoms as the columns of A[i]."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from trapfold.core.validation import check_choice
from trapfold.dictionary.activations import ACTIVATIONS


@dataclass(eq=False)
class Network:
    """A stack of dictionaries. Calling it maps a batch of first codes to signals.

    Parameters
    ----------
    weights : list of Tensor
        One (outputs, atoms) matrix for each layer. The solvers update them in place.
    activation, output_activation : str
        The function ρ of the hidden layers, and that of the last layer.
    biased : bool
        Whether each weight has a bias as an additional last column.

    Raises
    ------
    InputError
        If an activation is unknown.
    """

    weights: list[Tensor]
    activation: str
    output_activation: str
    biased: bool = False

    def __post_init__(self) -> None:
        check_choice("activation", self.activation, ACTIVATIONS)
        check_choice("output_activation", self.output_activation, ACTIVATIONS)
        names = [self.activation] * (len(self.weights) - 1) + [self.output_activation]
        self.activations = [ACTIVATIONS[name] for name in names]

    @classmethod
    def random(
        cls,
        sizes: Sequence[int],
        activation: str,
        output_activation: str,
        *,
        biased: bool = False,
        gain: float = 1.0,
        seed: int = 0,
        dtype: torch.dtype = torch.float32,
    ) -> Self:
        """Sample Gaussian dictionaries of deviation gain·√(2/(rows + columns)), and zero biases."""
        generator = torch.Generator().manual_seed(seed)
        weights = []
        for column_count, row_count in pairwise(sizes):
            noise = torch.randn(row_count, column_count, generator=generator, dtype=torch.float32)
            deviation = gain * math.sqrt(2 / (row_count + column_count))
            weights.append(functional.pad(deviation * noise.to(dtype), (0, int(biased))))
        return cls(weights, activation, output_activation, biased)

    @property
    def dictionaries(self) -> list[Tensor]:
        """Views of the weights without their biases."""
        return [weight[:, :-1] if self.biased else weight for weight in self.weights]

    def compute_norms(self) -> list[float]:
        """Return ‖A[i]‖₂ from i = 1."""
        return [float(torch.linalg.matrix_norm(matrix, 2)) for matrix in self.dictionaries[1:]]

    def normalise_atoms(self, layer: int) -> None:
        """Scale the atoms of `layer` to norm 1, in place."""
        dictionary = self.dictionaries[layer]
        dictionary.copy_(functional.normalize(dictionary, dim=0))

    def append_bias_column(self, codes: Tensor) -> Tensor:
        """Append a column of ones to `codes`, if the network has biases."""
        return functional.pad(codes, (0, 1), value=1.0) if self.biased else codes

    def compute_preactivation(self, layer: int, codes: Tensor) -> Tensor:
        return self.append_bias_column(codes) @ self.weights[layer].T

    def compute_scores(self, codes: Tensor) -> Tensor:
        """Return the last layer's preactivation for the first layer's `codes`."""
        for layer, activation in enumerate(self.activations[:-1]):
            codes = activation.apply(self.compute_preactivation(layer, codes))
        return self.compute_preactivation(-1, codes)

    def __call__(self, codes: Tensor) -> Tensor:
        return self.activations[-1].apply(self.compute_scores(codes))
