"""Detection of divergence during training."""

from torch import Tensor
from torch.nn import functional

from trapfold.core.errors import InputError

MAX_RELATIVE_ERROR = 1e4  # In units of the data's mean square.


class DivergenceError(InputError):
    def __str__(self) -> str:
        return "training diverged: decrease learning_rate, increase ridge, or scale the data"


def check_finite(*tensors: Tensor) -> None:
    if not all(tensor.sum().isfinite() for tensor in tensors):
        raise DivergenceError


def compute_checked_error(inputs: Tensor, outputs: Tensor, targets: Tensor) -> float:
    """Return the mean squared error of `outputs`, or raise if it indicates divergence."""
    error = float(functional.mse_loss(outputs, targets))
    mean_square = float(inputs.square().mean() + targets.square().mean())
    if not error < MAX_RELATIVE_ERROR * (1 + mean_square):
        raise DivergenceError
    return error
