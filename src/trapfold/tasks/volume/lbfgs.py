"""Limited-memory BFGS, as a generator of iterates.

`torch.optim.LBFGS` imports the compiler, which takes longer than deconvolving a small volume.
"""

from collections import deque
from collections.abc import Callable, Iterator

from torch import Tensor

HISTORY_SIZE = 4
MAX_TRIAL_COUNT = 8
BACKTRACKING_FACTOR = 0.3


def iterate_lbfgs(
    evaluate: Callable[[Tensor], tuple[float, Tensor]], x: Tensor, step_size: float
) -> Iterator[tuple[Tensor, float]]:
    """Yield each iterate with its cost, starting at `x`, until a line search fails.

    `evaluate` returns the cost and its gradient. `step_size` estimates the inverse curvature.
    """
    cost, gradient = evaluate(x)
    history: deque[tuple[Tensor, Tensor, float]] = deque(maxlen=HISTORY_SIZE)
    while True:
        yield x, cost
        step = -gradient
        coefficients = []
        for x_change, gradient_change, curvature in reversed(history):
            coefficients.append(_dot(x_change, step) / curvature)
            step.sub_(gradient_change, alpha=coefficients[-1])
        step *= step_size
        for x_change, gradient_change, curvature in history:
            step.add_(x_change, alpha=coefficients.pop() - _dot(gradient_change, step) / curvature)

        for _ in range(MAX_TRIAL_COUNT):
            next_x = x + step
            next_cost, next_gradient = evaluate(next_x)
            if next_cost < cost:
                break
            step *= BACKTRACKING_FACTOR
        else:
            return

        gradient_change = next_gradient - gradient
        if (curvature := _dot(step, gradient_change)) > 0:
            history.append((step, gradient_change, curvature))
            step_size = curvature / _dot(gradient_change, gradient_change)
        x, cost, gradient = next_x, next_cost, next_gradient


def _dot(left: Tensor, right: Tensor) -> float:
    return float(left.flatten() @ right.flatten())
