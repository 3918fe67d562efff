"""The lifted solver on mini-batches: sweeps over a batch's codes, then a step on each dictionary.

    D = (ρ(U) - Z⁺)ᵀ·Z·(ZᵀZ + εI)⁻¹/L     M ← 0.9M + D
    W ← W - s(D + 0.9M)     t ← t + s·λ_A/θLε     A = soft_threshold(W, t)

The threshold t accumulates over the steps, as in dual averaging. Thresholding A in each step
would leave few zeros, because the gradient noise of the next batch perturbs them.
"""

import torch
from torch import Tensor

from trapfold.core.arrays import sample_seeded_noise
from trapfold.dictionary.divergence import check_finite, compute_checked_error
from trapfold.dictionary.lifted import LiftedState, Settings, factorise_gram
from trapfold.dictionary.network import Network

MOMENTUM = 0.9
INITIAL_POWER_ITERATION_COUNT = 20


class MiniBatch:
    """A solver that trains a network in place, one batch of tensors at a time.

    Parameters
    ----------
    network : Network
        The dictionaries to train.
    settings : Settings
        The solver's parameters.

    Attributes
    ----------
    velocities : list of Tensor
        The momentum M of each layer.
    """

    def __init__(self, network: Network, settings: Settings) -> None:
        self.network = network
        self.settings = settings
        self.velocities = [torch.zeros_like(weight) for weight in network.weights]
        self._thresholds = [0.0] * len(network.weights)
        self._shrinkages = [torch.zeros_like(matrix) for matrix in network.dictionaries]  # W - A.
        self._singular_vectors = [
            sample_seeded_noise(matrix[0], seed=0) for matrix in network.dictionaries[1:]
        ]
        for _ in range(INITIAL_POWER_ITERATION_COUNT):
            self.estimate_norms()

    @torch.no_grad()
    def step(self, inputs: Tensor, targets: Tensor, rate: float) -> float:
        """Train on one batch, and return its mean squared error before the step.

        The learning rate `rate` should decay from about 1 to 0 during training.
        """
        state = LiftedState(self.network, self.settings, inputs)
        norms = self.estimate_norms()
        error = compute_checked_error(inputs, state.codes[-1], targets)
        for _ in range(self.settings.sweeps):
            state.sweep_layers(targets, norms)
        self.update_dictionaries(state, rate)
        return error

    @torch.no_grad()
    def update_dictionaries(
        self, state: LiftedState, learning_rate: float, unit_atoms: bool = False
    ) -> None:
        """Take one step on each dictionary, towards mapping its codes to the next layer's.

        `unit_atoms` keeps every atom at norm 1, and requires a network without biases.
        """
        network, settings = self.network, self.settings
        momentum = MOMENTUM if settings.accelerated else 0.0
        for layer, dictionary in enumerate(network.dictionaries):
            boost = settings.boost if layer < len(network.weights) - 1 else 1.0
            step_size = boost * learning_rate / network.activations[layer].lipschitz
            ridge = settings.get_ridge(layer)
            direction = _compute_direction(
                network.append_bias_column(state.codes[layer]),
                state.compute_residual(layer),
                ridge,
                dictionary if unit_atoms else None,
            )
            velocity = self.velocities[layer]
            torch.add(direction, velocity, alpha=momentum, out=velocity)
            network.weights[layer].sub_(direction.add_(velocity, alpha=momentum), alpha=step_size)
            increment = step_size * settings.dictionary_alpha / (settings.theta * ridge)
            self._thresholds[layer] += increment
            if threshold := self._thresholds[layer]:
                shrinkage = self._shrinkages[layer]
                dictionary += shrinkage
                dictionary -= torch.clamp(dictionary, -threshold, threshold, out=shrinkage)
            if unit_atoms:
                network.normalise_atoms(layer)
        check_finite(*network.weights)

    @torch.no_grad()
    def estimate_norms(self) -> list[float]:
        """Return ‖A[i]‖₂ from i = 1. Dictionaries change slowly: one power iteration suffices."""
        norms = []
        for matrix, vector in zip(
            self.network.dictionaries[1:], self._singular_vectors, strict=True
        ):
            product = matrix @ vector @ matrix
            eigenvalue = product.norm()
            norms.append(float(eigenvalue) ** 0.5)
            if eigenvalue > 0:
                vector.copy_(product / eigenvalue)
        return norms


def _compute_direction(
    codes: Tensor, residual: Tensor, ridge: float, unit_atoms: Tensor | None
) -> Tensor:
    """Return the ridge regression of `residual` on `codes`, using the smaller Gram matrix."""
    if unit_atoms is None and len(codes) <= codes.shape[1]:
        inverse = torch.cholesky_inverse(factorise_gram(codes.T, ridge))
        return torch.linalg.multi_dot([residual.T, inverse, codes])
    gradient = residual.T @ codes
    if unit_atoms is not None:  # The inverse would mix an atom's radial component into the others.
        gradient -= unit_atoms * (unit_atoms * gradient).sum(0)
    return torch.cholesky_solve(gradient.T, factorise_gram(codes, ridge)).T
