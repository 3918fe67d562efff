"""The lifted solver on all samples at once, with or without Nesterov acceleration."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import torch
from torch import Tensor

from trapfold.dictionary.divergence import check_finite, compute_checked_error
from trapfold.dictionary.lasso import DouglasRachfordLasso
from trapfold.dictionary.lifted import LiftedState, Settings, factorise_gram
from trapfold.dictionary.network import Network

DICTIONARY_STEP_COUNT = 5
LASSO_STEP_COUNT = 3  # In each dictionary step.


def generate_momenta() -> Iterator[float]:
    """Yield Nesterov's extrapolation weights (μ - 1)/μ⁺, from μ = 1."""
    mu = 1.0
    while True:
        previous_mu, mu = mu, (1 + math.sqrt(1 + 4 * mu**2)) / 2
        yield (previous_mu - 1) / mu


@torch.no_grad()
def train_full_batch(
    network: Network, settings: Settings, inputs: Tensor, targets: Tensor, unit_atoms: bool = False
) -> Iterator[float]:
    """Train `network` in place indefinitely, and yield each iteration's mean squared error.

    `unit_atoms` keeps the last dictionary's atoms at norm 1. Otherwise B can decrease just by
    scaling the hidden codes down and the last dictionary up.
    """
    extrapolated = replace(network, weights=[weight.clone() for weight in network.weights])
    state = LiftedState(extrapolated, settings, inputs)
    momenta = generate_momenta()
    previous_error = math.inf
    while True:
        norms = extrapolated.compute_norms()
        for _ in range(settings.sweeps):
            state.sweep_layers(targets, norms)
        previous_weights = [weight.clone() for weight in network.weights]
        for layer, weight in enumerate(network.weights):
            weight.copy_(_fit_dictionary(state, layer))
        if unit_atoms:
            network.normalise_atoms(-1)
        error = compute_checked_error(inputs, network(inputs), targets)
        check_finite(*network.weights)
        if error > previous_error:
            momenta = generate_momenta()
        previous_error = error
        momentum = next(momenta) if settings.accelerated else 0.0
        for layer, weight in enumerate(network.weights):
            extrapolated.weights[layer] = weight.lerp(previous_weights[layer], -momentum)
            state.set_codes(layer, state.codes[layer])
        yield error


def _fit_dictionary(state: LiftedState, layer: int) -> Tensor:
    """Run accelerated proximal gradient on the B of `layer`, in the metric H = ZᵀZ + εI."""
    network, settings = state.network, state.settings
    activation = network.activations[layer]
    codes = network.append_bias_column(state.codes[layer])
    factor = factorise_gram(codes, settings.get_ridge(layer))
    inverse = torch.cholesky_inverse(factor) / activation.lipschitz
    weight = extrapolated = network.weights[layer]
    alpha = torch.zeros_like(weight[0])
    atom_count = state.codes[layer].shape[1]  # The bias is not penalised.
    alpha[:atom_count] = settings.dictionary_alpha / (settings.theta * activation.lipschitz)
    lasso = None
    for momentum in islice(generate_momenta(), DICTIONARY_STEP_COUNT):
        residual = activation.apply(codes @ extrapolated.T) - state.codes[layer + 1]
        previous_weight, weight = weight, extrapolated - residual.T @ codes @ inverse
        if settings.dictionary_alpha:  # The proximal map in H = R·Rᵀ is a Lasso with matrix Rᵀ.
            targets = weight @ factor
            lasso = lasso or DouglasRachfordLasso(factor.T, alpha, targets, previous_weight)
            weight = lasso.run_steps(targets, LASSO_STEP_COUNT)
        extrapolated = weight.lerp(previous_weight, -momentum)
    return weight
