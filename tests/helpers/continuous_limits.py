"""The error of each scheme against SciPy's solution of its differential equation, as h → 0."""

from functools import cache

import numpy as np
import torch
from scipy.integrate import solve_ivp

from trapfold import L1, SquaredL2
from trapfold.operators.base import Matrix
from trapfold.optim.schemes import Problem, Scheme, State, StepSizes

THETA, ETA, BETA, WEIGHT = 3.0, 1.5, 2.0, 0.3
SMOOTHING = 1e-5  # Of the Moreau-Yosida approximation of the l1 norm.
SCHEMES = {
    "Euler": Scheme(0, accelerated=False),
    "explicit trapezoid": Scheme(1, accelerated=False),
    "implicit trapezoid": Scheme(10, accelerated=False),
    "accelerated Euler": Scheme(0, accelerated=True),
    "accelerated trapezoid": Scheme(1, accelerated=True),
}
GRADIENTS = {SquaredL2: lambda v: WEIGHT * v, L1: lambda v: (v / SMOOTHING).clip(-WEIGHT, WEIGHT)}

_rng = np.random.default_rng(0)
A, B = _rng.standard_normal((6, 4)) / 2, 2 * _rng.standard_normal(6)


def integrate_field(field, size, rtol):
    """Return z(1) for z' = field(z) and z(0) = 0."""
    initial_value = np.zeros(size)
    solution = solve_ivp(
        lambda _, z: field(z), (0, 1), initial_value, "LSODA", rtol=rtol, atol=rtol / 100
    )
    return solution.y[:, -1]


@cache
def compute_limit(penalty_class, accelerated):
    """Return (x, y, λ) at t = 1."""

    def compute_field(z):
        x, y, multiplier = z[:4], z[4:10], z[10:]
        residual, gradient = A @ x + y - B, GRADIENTS[penalty_class]
        x_slope = -A.T @ (multiplier + BETA * residual) - gradient(x)
        y_slope = -(multiplier / BETA + residual) - gradient(y)
        return np.concatenate([x_slope / THETA, y_slope / ETA, BETA * residual])

    inertia = np.repeat([1 / THETA, 1 / ETA, BETA], [4, 6, 6])

    def compute_second_order_field(z):
        return np.concatenate([z[16:], (compute_field(z[:16]) - z[16:]) / inertia])

    if accelerated:
        return integrate_field(compute_second_order_field, 32, rtol=1e-6)[:16]
    return integrate_field(compute_field, 16, rtol=1e-8)


def build_initial_state(f, g):
    problem = Problem(Matrix(torch.tensor(A)), torch.tensor(B), f, g)
    return problem, State.from_point(torch.zeros(4).double(), problem.operator)


def compute_system_errors(scheme, penalty_class, step_counts):
    """Return the error of (x, y, λ) at t = 1, for each number of steps."""
    expected, errors = compute_limit(penalty_class, scheme.accelerated), []
    for step_count in step_counts:
        # The differential equation's step for g is beta times that of the schemes.
        problem, state = build_initial_state(penalty_class(WEIGHT), penalty_class(BETA * WEIGHT))
        steps = StepSizes(*torch.tensor([1 / step_count, THETA, ETA, BETA]).double())
        previous = None
        for _ in range(step_count):
            state, previous = scheme.step(problem, steps, state, previous), state
        errors.append(np.linalg.norm(np.r_[state.x, state.y, state.multiplier] - expected))
    return errors


def compute_x_errors(scheme, step_counts):
    """Like `compute_system_errors`, for x alone: f = 0, and y and λ are fixed at 0."""
    expected = integrate_field(lambda x: BETA / THETA * A.T @ (B - A @ x), 4, rtol=1e-11)
    errors = []
    for step_count in step_counts:
        problem, state = build_initial_state(SquaredL2(0), None)
        a, beta = torch.tensor([THETA * step_count, BETA]).double()
        for _ in range(step_count):
            state = scheme.update_x(problem, state, a, beta)
        errors.append(np.linalg.norm(state.x.numpy() - expected))
    return errors


def estimate_order(errors):
    """Return the order of convergence, from the last halving of h."""
    return np.log2(errors[-2] / errors[-1])
