"""Order of convergence of each scheme to its differential equation (An et al., 2024)."""

from benchmarks.harness.results import Table
from tests.helpers.continuous_limits import (
    SCHEMES,
    compute_system_errors,
    compute_x_errors,
    estimate_order,
)
from trapfold import L1, SquaredL2

STEP_COUNTS = (64, 128)  # To t = 1. With more, the error of the reference solution shows.


def tabulate_orders(data):
    rows = []
    for name, scheme in SCHEMES.items():
        errors = {
            "Quadratic f and g": compute_system_errors(scheme, SquaredL2, STEP_COUNTS),
            "l1 f and g": compute_system_errors(scheme, L1, STEP_COUNTS),
        }
        if not scheme.accelerated:
            errors["x alone, f = 0"] = compute_x_errors(scheme, STEP_COUNTS)
        rows.append({"Scheme": name} | {key: estimate_order(each) for key, each in errors.items()})
    return Table(
        title="Order of convergence to the continuous limit",
        data="One random problem, with A of 6×4.",
        protocol=f"log₂ of the ratio of the errors at t = 1, for h = 1/{STEP_COUNTS[0]} and "
        f"1/{STEP_COUNTS[1]}. The last column fixes y and λ at 0.",
        peer="SciPy's LSODA solves the differential equation, which is of second order for the "
        "accelerated schemes.",
        rows=rows,
    )
