"""Small seeded problems, and independent solvers for them."""

import numpy as np
from scipy.optimize import linprog
from sklearn.linear_model import ElasticNet


def generate_sparse_problem(sample_count, row_count=20, column_count=40, seed=0, density=0.1):
    """Return A with unit columns, b = Ax + y, and sparse x and y, with a row for each sample."""
    rng = np.random.default_rng(seed)
    A = rng.standard_normal((row_count, column_count))
    A /= np.linalg.norm(A, axis=0)
    x, y = (
        rng.standard_normal((sample_count, size)) * (rng.random((sample_count, size)) < density)
        for size in (column_count, row_count)
    )
    return A, x @ A.T + y, x, y


def generate_dense_problem(row_count=20, column_count=40, seed=0):
    rng = np.random.default_rng(seed)
    return rng.standard_normal((row_count, column_count)), rng.standard_normal(row_count)


def compute_l1_optimum(A, b, alpha):
    """Return min alpha·‖x‖₁ + ‖b - Ax‖₁, by linear programming."""
    row_count, column_count = A.shape
    costs = np.r_[np.full(2 * column_count, alpha), np.ones(2 * row_count)]
    return linprog(costs, A_eq=np.c_[A, -A, np.eye(row_count), -np.eye(row_count)], b_eq=b).fun


def solve_elastic_net(A, b, alpha, l1_ratio=1.0):
    """Return argmin alpha·(l1_ratio·‖x‖₁ + (1 - l1_ratio)·‖x‖²/2) + ‖b - Ax‖²/2."""
    model = ElasticNet(alpha / len(A), l1_ratio=l1_ratio, fit_intercept=False)
    return model.set_params(tol=1e-12, max_iter=10**6).fit(A, b).coef_
