import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar

from trapfold.optim.penalties import L1, ElasticNet, Garrote, GroupL1, SquaredL2


@pytest.mark.parametrize("penalty_class", [L1, SquaredL2, ElasticNet, GroupL1, Garrote])
@given(st.floats(-5, 5), st.floats(0, 3, allow_subnormal=False), st.floats(0.1, 3))
def test_map_minimises_penalty_plus_distance(penalty_class, v, weight, step):
    penalty, step = penalty_class(weight), step if penalty_class.is_convex else 1.0

    def compute_cost(z):
        return float(penalty.value(torch.tensor([[z]]).double())) + (z - v) ** 2 / (2 * step)

    expected = minimize_scalar(compute_cost, bounds=(-6, 6), method="bounded").x
    assert float(penalty(torch.tensor([[v]]), torch.tensor(step))) == pytest.approx(
        expected, abs=2e-3
    )


def test_negative_weight_is_rejected():
    with pytest.raises(ValueError, match=r"weight.*-1"):
        L1(-1)
