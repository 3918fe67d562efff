"""Recovery of sparse x and y from b = Ax + y by learned solvers (An et al., 2024, section V-A)."""

from collections import defaultdict
from functools import partial
from itertools import islice, product
from typing import NamedTuple

import numpy as np
import torch

from benchmarks.harness.results import Table
from benchmarks.harness.timing import measure_median_times, time_call
from benchmarks.replication.variants import Variant, list_variants
from trapfold import L1, Garrote, UnfoldedLADMM, solve
from trapfold.operators.base import Matrix
from trapfold.optim.schemes import SCHEMES, Problem, State, StepSizes

ROW_COUNT, COLUMN_COUNT = 250, 500
LAYER_COUNT = 15
ALPHAS = (0.5, 0.7, 0.85, 1.0, 1.2)
BETAS = (0.5, 1, 2, 4, 8)
TOLERANCE_DB = 0.1  # The distance from the classical limit that counts as converged.
MAX_ITERATION_COUNT = 1000
DATA_DESCRIPTION = (
    f"Generated. A is {ROW_COUNT}×{COLUMN_COUNT} with unit columns, and each entry of x and y is "
    "N(0, 1) with probability p. 10,000 samples train, 200 tune, and 1,000 test."
)


class Samples(NamedTuple):
    b: torch.Tensor
    x: torch.Tensor
    y: torch.Tensor


class Simulation:
    """A random matrix, and samples in which a fraction `density` of the entries is nonzero."""

    def __init__(self, density):
        self.density = density
        self.rng = np.random.default_rng(0)
        matrix = torch.tensor(self.rng.standard_normal((ROW_COUNT, COLUMN_COUNT))).float()
        self.matrix = matrix / matrix.norm(dim=0)
        self.norm = float(torch.linalg.matrix_norm(self.matrix, 2))
        self.training, self.validation, self.test = map(self.generate_samples, (10_000, 200, 1000))

    def generate_samples(self, count):
        x, y = (
            torch.tensor(
                self.rng.standard_normal(shape) * (self.rng.random(shape) < self.density)
            ).float()
            for shape in [(count, COLUMN_COUNT), (count, ROW_COUNT)]
        )
        return Samples(x @ self.matrix.T + y, x, y)

    def iterate_ladmm(self, b, alpha, beta):
        """Yield the iterates of classical LADMM, with the largest stable step."""
        problem = Problem(Matrix(self.matrix), b, L1(alpha), L1())
        step_sizes = StepSizes(*torch.tensor([1, 1.001 * beta * self.norm**2, 1, beta]))
        state = State.from_point(b.new_zeros(len(b), COLUMN_COUNT), problem.operator)
        for _ in range(MAX_ITERATION_COUNT):
            yield (state := SCHEMES["euler"].step(problem, step_sizes, state))

    def run_ladmm(self, b, alpha, beta, iteration_count):
        return next(islice(self.iterate_ladmm(b, alpha, beta), iteration_count - 1, None))

    def compute_limit_nmse(self, samples, alpha):
        return compute_nmse(solve(self.matrix, samples.b, L1(alpha), tol=1e-3), samples)

    def count_iterations(self, samples, alpha, beta, limit_nmse):
        """Return how many iterations LADMM needs to come within `TOLERANCE_DB` of the limit."""
        for count, state in enumerate(self.iterate_ladmm(samples.b, alpha, beta), 1):
            if compute_nmse(state, samples) <= limit_nmse + TOLERANCE_DB:
                return count
        return MAX_ITERATION_COUNT


def compute_nmse(estimate, samples):
    """Return 10·log10(‖x - x*‖²/‖x*‖² + ‖y - y*‖²/‖y*‖²)."""
    pairs = (estimate.x, samples.x), (estimate.y, samples.y)
    ratio = sum((actual - true).square().sum() / true.square().sum() for actual, true in pairs)
    return 10 * ratio.log10().item()


def tabulate_schemes(data, step_count=300):
    cells = defaultdict(dict)
    for density in (0.08, 0.1):
        simulation = Simulation(density)
        solvers, test = _build_solvers(simulation, step_count), simulation.test
        durations = _time_solvers(solvers.values(), test)
        for (variant, solver), seconds in zip(solvers.items(), durations, strict=True):
            cells[variant][f"p = {density}"] = compute_nmse(solver(test.b), test)
            cells[variant].setdefault("Time at p = 0.08 (ms)", round(1e3 * seconds))
    return Table(
        title="Sparse recovery: NMSE in dB",
        data=DATA_DESCRIPTION,
        protocol="NMSE is the sum of the relative squared errors of x and y. Each network has one "
        f"W per layer, and trains for {step_count} steps on the error of every layer. Times are "
        "for the 1,000 test samples.",
        peer="Classical LADMM, with alpha and beta tuned. The publication gives only a plot.",
        rows=[variant.get_cells() | scores for variant, scores in cells.items()],
        formats={"p = 0.08": ".1f", "p = 0.1": ".1f"},
    )


def tabulate_default_fit(data, step_count=None):
    simulation = Simulation(0.1)
    test_sets = [simulation.generate_samples(1000) for _ in range(20)]
    rows = []
    for penalty_class in (L1, Garrote):
        network = UnfoldedLADMM(simulation.matrix, penalty_class(), penalty_class())
        _, seconds = time_call(partial(network.fit, *simulation.training, steps=step_count))
        network.requires_grad_(False)
        scores = np.array([compute_nmse(network(samples.b), samples) for samples in test_sets])
        rows.append(
            {
                "f and g": f"`{penalty_class.__name__}`",
                "Pooled": 10 * np.log10(np.mean(10 ** (scores / 10))),
                "Best set": scores.min(),
                "Worst set": scores.max(),
                "Training (s)": round(seconds),
            }
        )
    return Table(
        title="`UnfoldedLADMM` with default settings: NMSE in dB",
        data=f"{DATA_DESCRIPTION} p is 0.1, and the scores are of 20 further test sets.",
        protocol="NMSE is the sum of the relative squared errors of x and y. With `Garrote` a few "
        "samples hold much of the error, so the sets differ.",
        peer="",
        rows=rows,
        formats=dict.fromkeys(("Pooled", "Best set", "Worst set"), ".1f"),
    )


def tabulate_classical_limit(data, step_count=250, layer_counts=range(6, LAYER_COUNT)):
    simulation = Simulation(0.1)
    validation, test = simulation.validation, simulation.test
    limit, alpha = min((simulation.compute_limit_nmse(validation, a), a) for a in ALPHAS)
    beta = min(BETAS, key=lambda b: simulation.count_iterations(validation, alpha, b, limit))
    test_limit = simulation.compute_limit_nmse(test, alpha)
    count = simulation.count_iterations(test, alpha, beta, test_limit)
    solvers = {
        ("LADMM", count): partial(
            simulation.run_ladmm, alpha=alpha, beta=beta, iteration_count=count
        )
    }
    for penalty_class, scheme in [(L1, "a-trapezoid"), (L1, "euler"), (Garrote, "euler")]:
        for layer_count in layer_counts:
            network = UnfoldedLADMM(
                simulation.matrix,
                penalty_class(),
                penalty_class(),
                scheme=scheme,
                layers=layer_count,
            )
            network.fit(*simulation.training, steps=step_count).requires_grad_(False)
            if compute_nmse(network(validation.b), validation) <= limit + TOLERANCE_DB:
                break
        solvers[f"`{scheme}`, `{penalty_class.__name__}`", layer_count] = network
    durations = _time_solvers(solvers.values(), test)
    return Table(
        title="Time to the accuracy of converged LADMM",
        data=f"{DATA_DESCRIPTION} p is 0.1.",
        protocol=f"Each network has the fewest layers that come within {TOLERANCE_DB} dB of the "
        f"classical limit on the tuning samples, after {step_count} steps. Times are for the "
        "1,000 test samples.",
        peer="Classical LADMM, with alpha and beta tuned, stopped at the same distance.",
        rows=[
            {
                "Solver": name,
                "Iterations or layers": depth,
                "NMSE (dB)": compute_nmse(solver(test.b), test),
                "Time (ms)": 1e3 * seconds,
            }
            for ((name, depth), solver), seconds in zip(solvers.items(), durations, strict=True)
        ],
        formats={"NMSE (dB)": ".1f", "Time (ms)": ".0f"},
    )


def _build_solvers(simulation, step_count):
    """Return functions of b, by variant: tuned LADMM, and each trained network."""
    candidates = [
        partial(simulation.run_ladmm, alpha=alpha, beta=beta, iteration_count=LAYER_COUNT)
        for alpha, beta in product(ALPHAS, BETAS)
    ]
    validation = simulation.validation
    best = min(candidates, key=lambda solver: compute_nmse(solver(validation.b), validation))
    solvers = {Variant("LADMM, untrained", LAYER_COUNT): best}
    constructor = partial(UnfoldedLADMM, simulation.matrix, weight="per-layer")
    for variant in list_variants(LAYER_COUNT):
        network = variant.build_network(constructor)
        network.fit(*simulation.training, steps=step_count, loss="layers")
        solvers[variant] = network.requires_grad_(False)
    return solvers


def _time_solvers(solvers, samples):
    return measure_median_times(*(partial(each, samples.b) for each in solvers), repeat_count=7)
