"""The schemes against SciPy's solution of their differential equations."""

import pytest

from tests.helpers.continuous_limits import (
    SCHEMES,
    compute_system_errors,
    compute_x_errors,
    estimate_order,
)
from trapfold import L1, SquaredL2

STEP_COUNTS = 64, 128


@pytest.mark.parametrize("penalty_class", [SquaredL2, L1])
@pytest.mark.parametrize("name", SCHEMES)
def test_scheme_converges_to_limit_at_first_order(name, penalty_class):
    errors = compute_system_errors(SCHEMES[name], penalty_class, STEP_COUNTS)
    assert estimate_order(errors) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("name", "order"), [("Euler", 1), ("explicit trapezoid", 2), ("implicit trapezoid", 2)]
)
def test_trapezoid_has_second_order_for_one_smooth_block(name, order):
    errors = compute_x_errors(SCHEMES[name], STEP_COUNTS)
    assert estimate_order(errors) == pytest.approx(order, abs=0.1)
