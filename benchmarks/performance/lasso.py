"""Speed of `solve` on Lasso problems, beside SPAMS."""

import time
from functools import partial

import trapfold
from benchmarks.baselines.sparse_coding import encode_with_spams
from benchmarks.harness.patches import ALPHA, ATOM_COUNT, compute_mean_objective, sample_patches
from benchmarks.harness.results import Table
from benchmarks.harness.timing import measure_median_times

TRAINING_PATCH_COUNT = 45_000


def tabulate_codes(data, patch_counts=(200, 20_000), repeat_count=7):
    learner = trapfold.DeepDictionaryLearning(ATOM_COUNT, alpha=ALPHA, max_iter=1, random_state=0)
    atoms = learner.fit(sample_patches(data / "images/train400", TRAINING_PATCH_COUNT)).components_

    def encode_with_trapfold(signals):
        return trapfold.solve(atoms.T, signals, trapfold.L1(ALPHA), trapfold.SquaredL2()).x

    rows = []
    for patch_count in patch_counts:
        signals = sample_patches(data / "images/bsd68", patch_count)
        methods = partial(encode_with_trapfold, signals), partial(encode_with_spams, atoms, signals)
        objective, peer_objective = (
            compute_mean_objective(atoms, signals, method()) for method in methods
        )
        seconds, peer_seconds = measure_median_times(
            *methods, repeat_count=repeat_count, clock=time.process_time
        )
        rows.append(
            {
                "Patches": patch_count,
                "`solve` (ms)": 1e3 * seconds,
                "SPAMS (ms)": 1e3 * peer_seconds,
                "Speed-up": peer_seconds / seconds,
                "Objective ratio": objective / peer_objective,
            }
        )
    return Table(
        title=f"Lasso codes in {ATOM_COUNT} atoms: CPU time",
        data="Centred, unit-norm 8×8 patches of `bsd68`. The atoms are learned on `train400`.",
        protocol=f"alpha={ALPHA}, default tolerance. Median of {repeat_count} interleaved calls, "
        "after one warm-up call, which compiles the active-set method.",
        peer="`spams.lasso` (LARS), which is exact too.",
        rows=rows,
        formats={"`solve` (ms)": ".1f", "SPAMS (ms)": ".1f", "Objective ratio": ".6f"},
    )
