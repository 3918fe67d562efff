"""Sparse coding: the lifted problem with Z[0] as a variable and the output fixed at the signals S.

    min α‖Z[0]‖₁ + Σ B(Z[i+1], Z[i]·A[i]ᵀ) + (λ_Z/θ)‖Z[i+1]‖₁

With one linear layer B is ½‖S - Z[0]·Aᵀ‖², and this is the Lasso.
"""

from collections.abc import Sequence

from torch import Tensor

from trapfold.dictionary.lasso import DouglasRachfordLasso
from trapfold.dictionary.lifted import LiftedState, Settings
from trapfold.dictionary.network import Network


def encode_signals(
    network: Network,
    settings: Settings,
    signals: Tensor,
    alpha: float,
    step_count: int,
    norms: Sequence[float],
) -> LiftedState:
    """Alternate sweeps over the hidden codes with Lasso steps on a quadratic bound of the first B.

    `network` must have no biases. A sample's codes do not depend on the other samples.
    """
    dictionary, lipschitz = network.weights[0], network.activations[0].lipschitz
    is_lasso = not norms and network.output_activation == "linear"
    if is_lasso:
        codes = DouglasRachfordLasso(dictionary, alpha, signals).run_steps(signals, step_count)
    else:
        codes = signals.new_zeros(len(signals), dictionary.shape[1])
    state = LiftedState(network, settings, codes)
    state.codes[-1] = signals
    if is_lasso:
        return state

    def update_targets() -> Tensor:
        state.sweep_hidden_layers(norms)
        return state.preactivations[0] - state.compute_residual(0) / lipschitz

    lasso = DouglasRachfordLasso(dictionary, alpha / lipschitz, update_targets())
    for _ in range(step_count):
        state.set_codes(0, lasso.run_steps(update_targets(), 1))
    return state
