"""The sampling matrix Φ: its initialisation, its training, and its factorisation."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from trapfold.operators.base import Matrix
from trapfold.signal.blocks import Block

MAX_VARIANCE_RATIO = 1e5  # The limit of single precision.


class Projection(NamedTuple):
    """Orthonormal `rows` = `unmixing` @ Φ, where `unmixing` is lower triangular."""

    unmixing: Tensor
    rows: Tensor
    dct_rows: Tensor
    whitening: Tensor
    """Lower triangular. It decorrelates the measurements of `rows`."""

    def truncate(self, row_count: int) -> Projection:
        unmixing, rows, dct_rows, whitening = (matrix[:row_count] for matrix in self)
        whitening = whitening[:, :row_count].contiguous()
        return Projection(unmixing[:, :row_count], rows, dct_rows, whitening)


class Sampler(nn.Module):
    """Φ, and the variance of each DCT coefficient in the training data.

    While Φ is learned, its first row stays constant, so that recovery is equivariant to the
    signal's offset. The rows are orthonormalised in order, so the first m serve the ratio m/size.
    """

    matrix: Tensor
    variances: Tensor
    update: nn.Parameter | None

    def __init__(self, block: Block, row_count: int) -> None:
        super().__init__()
        self.block = block
        self.register_buffer("matrix", torch.zeros(row_count, block.size))
        self.register_buffer("variances", torch.ones(block.size))
        self.register_parameter("update", None)
        self._cache: tuple[Tensor, Projection] | None = None
        self.register_load_state_dict_post_hook(_clear_cache)  # type: ignore[no-untyped-call]

    def initialise_matrix(self, examples: Tensor, exponent: float | None) -> None:
        """Use the strongest DCT basis vectors, or random mixes weighted by variance**exponent."""
        variances = self.block.apply_dct(examples.double()).abs().mean(0).square()
        variances = variances / variances.max().clamp_min(1e-30) + 1e-9
        self.variances.copy_(variances.clamp_min(1 / MAX_VARIANCE_RATIO))
        order = torch.cat([torch.zeros(1).long(), 1 + variances[1:].argsort(descending=True)])
        rows = torch.eye(self.block.size).double()[order[: len(self.matrix)]]
        if exponent is not None:
            rows[1:] = torch.randn_like(rows[1:]) * variances**exponent
        self.matrix = self.block.apply_inverse_dct(torch.linalg.qr(rows.T).Q.T).to(self.matrix)

    def unfreeze_matrix(self, learning_rate_scale: float) -> None:
        """Make Φ trainable, in the DCT basis."""
        self.learning_rate_scale = learning_rate_scale
        self.initial_rows = self.build_projection(self.matrix).dct_rows
        self.update = nn.Parameter(torch.zeros_like(self.matrix[1:]))

    def freeze_matrix(self) -> None:
        """Fix a learned Φ, rounded to float16, which halves its size in the file."""
        if self.update is not None:
            self.matrix, self.update = self.get_matrix(len(self.matrix)).half().float(), None

    @torch.no_grad()
    def get_matrix(self, row_count: int) -> Tensor:
        """Return the first rows of Φ."""
        is_frozen = self.update is None
        return self.matrix[:row_count] if is_frozen else self.get_projection(row_count).rows

    def get_projection(self, row_count: int) -> Projection:
        """Return the projection onto the first rows of Φ."""
        if self.update is None:
            return self._get_cached_projection().truncate(row_count)
        update = self.update[: row_count - 1]
        rows = self.initial_rows[1:row_count].add(update, alpha=self.learning_rate_scale)
        return self._factorise_rows(torch.cat([self.initial_rows[:1], rows]))

    @torch.inference_mode(False)
    def _get_cached_projection(self) -> Projection:
        # `Module.to` replaces the buffer, which invalidates the cache.
        if self._cache is None or self._cache[0] is not self.matrix:
            self._cache = self.matrix, self.build_projection(self.matrix)
        return self._cache[1]

    def build_projection(self, matrix: Tensor) -> Projection:
        """Factorise any `matrix` of independent rows. `unmixing` stays on the CPU, in float64."""
        unmixing, *others = self._factorise_rows(self.block.apply_dct(matrix.cpu().double()))
        return Projection(unmixing, *(tensor.to(self.matrix) for tensor in others))

    def _factorise_rows(self, dct_rows: Tensor) -> Projection:
        unmixing = _invert_cholesky(Matrix(dct_rows).forward(dct_rows))
        dct_rows = Matrix(dct_rows).adjoint(unmixing)
        variances = self.variances.to(dct_rows.device).to(dct_rows.dtype)
        covariance = Matrix(dct_rows).forward(dct_rows * variances)
        rows = self.block.apply_inverse_dct(dct_rows)
        return Projection(unmixing, rows, dct_rows, _invert_cholesky(covariance))

    def estimate_linear(self, projection: Projection, b: Tensor) -> Tensor:
        """Return the linear minimum mean squared error estimate of each block."""
        whitening = Matrix(projection.whitening)
        weights = whitening.adjoint(whitening.forward(b))
        coefficients = Matrix(projection.dct_rows).adjoint(weights) * self.variances
        return self.block.apply_inverse_dct(coefficients)


def _clear_cache(sampler: Sampler, _: object) -> None:
    sampler._cache = None


def _invert_cholesky(gram: Tensor) -> Tensor:
    """Return the inverse of the Cholesky factor of `gram`."""
    identity = torch.eye(len(gram), dtype=gram.dtype, device=gram.device)
    factor = torch.linalg.cholesky_ex(gram).L
    return torch.linalg.solve_triangular(factor, identity, upper=False).contiguous()
