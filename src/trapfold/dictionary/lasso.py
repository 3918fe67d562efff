"""min ½‖t - z·Aᵀ‖² + α‖z‖₁ for each row t, by Douglas-Rachford splitting.

The linear solve uses the eigenvectors of AAᵀ, so coherent atoms barely slow convergence, and each
row has its own step size.
"""

import torch
from torch import Tensor

from trapfold.optim.penalties import clip_magnitude

PENALTY_SCALE = 8.0  # Times α/‖t·A‖∞, in units of the atoms' mean squared norm.
MIN_PENALTY = 0.01
RELAXATION = 1.8


class DouglasRachfordLasso:
    """A resumable iteration whose targets may change. `alpha` is a scalar, or one for each atom."""

    def __init__(
        self, matrix: Tensor, alpha: float | Tensor, targets: Tensor, start: Tensor | None = None
    ) -> None:
        eigenvalues, self._basis = _diagonalise_row_gram(matrix)
        self._rotated_matrix = self._basis.T @ matrix
        tiny = torch.finfo(matrix.dtype).tiny ** 0.5
        alpha = matrix.new_ones(()) * alpha

        def compute_peaks(rows: Tensor) -> Tensor:
            return rows.abs().amax(1, keepdim=True).clamp_min(alpha.max() + tiny)

        correlations = targets @ matrix
        peaks = compute_peaks(correlations)
        penalty = (PENALTY_SCALE * alpha.max() / peaks).clamp_min(MIN_PENALTY)
        penalty = (penalty * matrix.square().sum(0).mean()).clamp_min(tiny)
        self._gain = 1 / (eigenvalues + penalty)
        self._threshold = alpha / penalty
        if start is not None:
            correlations -= start @ matrix.T @ matrix
            peaks = compute_peaks(correlations)
        # The codes plus a feasible dual variable, so that an optimal `start` is a fixed point.
        dual = correlations.mul_(self._threshold / peaks)
        self._iterate = dual if start is None else dual + start

    def run_steps(self, targets: Tensor, step_count: int) -> Tensor:
        """Return the codes after `step_count` more steps. Their zeros are exact."""
        iterate, matrix = self._iterate, self._rotated_matrix
        rotated_targets = targets @ self._basis
        for _ in range(step_count):
            dual = clip_magnitude(iterate, self._threshold)
            residual = rotated_targets.addmm(iterate.sub(dual, alpha=2), matrix.T, alpha=-1)
            iterate.sub_(dual, alpha=RELAXATION)
            iterate.addmm_(residual.mul_(self._gain), matrix, alpha=RELAXATION)
        return iterate - clip_magnitude(iterate, self._threshold)


def _diagonalise_row_gram(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """Return the min(m, n) largest eigenvalues of AAᵀ and their eigenvectors."""
    if len(matrix) > matrix.shape[1]:
        basis, singular_values, _ = torch.linalg.svd(matrix, full_matrices=False)
        return singular_values**2, basis
    eigenvalues, basis = torch.linalg.eigh(matrix @ matrix.T)  # Three times as fast as the SVD.
    return eigenvalues.relu(), basis
