"""The lifted problem, in which every layer's codes are variables, as the dictionaries are.

    ½‖S - Z[n]‖² + Σ θ·B(Z[i+1], Z[i]·A[i]ᵀ) + λ_Z‖Z[i+1]‖₁ + λ_A‖A[i]‖₁

B(Z, U) = Σ G*(Z) + G(U) - Z∘U, where G' = ρ, is at least 0, and is 0 exactly where Z = ρ(U).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from trapfold.core.validation import check_count, check_flag, check_number
from trapfold.dictionary.divergence import check_finite
from trapfold.dictionary.network import Network


@dataclass(frozen=True)
class Settings:
    """The parameters of the lifted solvers.

    Parameters
    ----------
    theta : float
        The weight θ of the coupling between a layer's codes and its preactivations.
    sweeps : int
        The number of passes over the codes before each dictionary step.
    ridge : float or sequence of float
        The damping ε of the dictionary steps, for all layers or for each; the last one repeats.
    code_alpha, dictionary_alpha : float
        The l1 weights λ_Z and λ_A.
    accelerated : bool
        Whether the dictionary steps have momentum.
    boost : float
        Multiplies the mini-batch learning rate of every layer but the last.

    Raises
    ------
    InputError
        If a parameter is out of range.
    """

    theta: float = 2.0
    sweeps: int = 3
    ridge: float | Sequence[float] = 2.0
    code_alpha: float = 1e-5
    dictionary_alpha: float = 1e-5
    accelerated: bool = True
    boost: float = 1.0

    def __post_init__(self) -> None:
        check_number("theta", self.theta)
        check_number("boost", self.boost)
        check_flag("accelerated", self.accelerated)
        check_count("sweeps", self.sweeps)
        check_number("code_alpha", self.code_alpha, allow_zero=True)
        check_number("dictionary_alpha", self.dictionary_alpha, allow_zero=True)
        ridges: Sequence[object] = self._get_ridges()
        for ridge in ridges or [self.ridge]:
            check_number("ridge", ridge)

    def get_ridge(self, layer: int) -> float:
        return self._get_ridges()[: layer + 1][-1]

    def _get_ridges(self) -> Sequence[float]:
        return self.ridge if isinstance(self.ridge, Sequence) else [self.ridge]


class LiftedState:
    """The codes of a batch, initialised by a forward pass.

    The sweeps update `variables`. `codes[i + 1]` is ρ(`variables[i]`), and `preactivations[i]`
    is U = Z[i]·A[i]ᵀ.
    """

    def __init__(self, network: Network, settings: Settings, inputs: Tensor) -> None:
        self.network = network
        self.settings = settings
        self.codes = [inputs]
        self.preactivations = []
        for layer, activation in enumerate(network.activations):
            self.preactivations.append(network.compute_preactivation(layer, self.codes[-1]))
            self.codes.append(activation.apply(self.preactivations[-1]))
        self.variables = list(self.preactivations)

    def set_codes(self, layer: int, codes: Tensor) -> None:
        """Set the input `codes` of `layer`, and recompute its preactivation."""
        self.codes[layer] = codes
        self.preactivations[layer] = self.network.compute_preactivation(layer, codes)

    def compute_residual(self, layer: int) -> Tensor:
        """Return ρ(U) - Z, the gradient of the B of `layer` with respect to U."""
        activation = self.network.activations[layer]
        return activation.apply(self.preactivations[layer]) - self.codes[layer + 1]

    def sweep_layers(self, targets: Tensor, norms: Sequence[float]) -> None:
        """Update every layer's codes once, the output first. `norms` is ‖A[i]‖₂ from i = 1."""
        theta, lipschitz = self.settings.theta, self.network.activations[-1].lipschitz
        gradient = (self.codes[-1] - targets) / theta
        self.codes[-1] = self._update_variable(-1, gradient, lipschitz / theta)
        self.sweep_hidden_layers(norms)

    def sweep_hidden_layers(self, norms: Sequence[float]) -> None:
        activations, dictionaries = self.network.activations, self.network.dictionaries
        for layer in range(len(norms), 0, -1):
            lipschitz = activations[layer - 1].lipschitz * activations[layer].lipschitz
            gradient = self.compute_residual(layer) @ dictionaries[layer]
            curvature = lipschitz * norms[layer - 1] ** 2
            self.set_codes(layer, self._update_variable(layer - 1, gradient, curvature))

    def _update_variable(self, layer: int, gradient: Tensor, curvature: float) -> Tensor:
        """Take the fixed-point step V = U - `gradient`, damped so that it cannot overshoot."""
        activation = self.network.activations[layer]
        damping = 1 / (1 + curvature)
        variable = self.variables[layer].lerp(self.preactivations[layer] - gradient, damping)
        threshold = damping * self.settings.code_alpha / self.settings.theta
        self.variables[layer] = activation.apply_l1_step(variable, threshold)
        return activation.apply(self.variables[layer])


def factorise_gram(rows: Tensor, ridge: float) -> Tensor:
    """Return the Cholesky factor of rowsᵀ·rows + ridge·I, with `ridge` above the rounding error."""
    gram = rows.T @ rows
    diagonal = gram.diagonal()
    diagonal += (torch.finfo(gram.dtype).eps * diagonal.sum()).clamp_min(ridge)
    factor, error_code = torch.linalg.cholesky_ex(gram)
    check_finite(diagonal, factor.diagonal() / (error_code == 0))
    return factor
