import numpy as np
import pytest
import torch

from tests.helpers.accelerator import SimulatedAccelerator
from tests.helpers.problems import generate_sparse_problem
from trapfold import L1, Box, GroupL1, SquaredL2, UnfoldedLADMM, solve

A, B, X, _ = generate_sparse_problem(8)


@pytest.mark.parametrize(
    ("offset", "f", "g"), [(0, L1(), SquaredL2()), (5, GroupL1(1, 4), Box(-np.ones(20), 1))]
)
def test_solve_follows_device_rules(offset, f, g):
    with SimulatedAccelerator() as accelerator:
        solve(A + offset, torch.tensor(B[:1]).float().to("mps"), f, g, tol=0.5)
    assert not accelerator.violations


def test_fit_with_hard_example_sampling_follows_device_rules(monkeypatch):
    monkeypatch.setattr("trapfold.solvers.fitting.POOL_REFRESH_INTERVAL", 1)
    network = UnfoldedLADMM(A, layers=1)
    with SimulatedAccelerator() as accelerator:
        for parameter in network.to("mps").parameters():
            parameter.simulated = True
        network.fit(B, X, steps=2, rate=1e-3)
    assert not accelerator.violations
