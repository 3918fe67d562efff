"""The patches and the objective of the sparse coding benchmarks."""

import numpy as np
from sklearn.feature_extraction.image import extract_patches_2d
from sklearn.preprocessing import normalize

from benchmarks.harness.images import read_image_set

ALPHA = 0.15
ATOM_COUNT = 256


def sample_patches(directory, patch_count):
    """Return centred, unit-norm 8×8 patches as shuffled float32 rows, without constant ones."""
    images = read_image_set(directory)
    options = {"max_patches": 2 * patch_count // len(images) + 1, "random_state": 0}
    patches = [extract_patches_2d(image.mean(2), (8, 8), **options) for image in images]
    rows = np.concatenate(patches).reshape(-1, 64)
    rows = np.random.default_rng(0).permutation(rows[np.ptp(rows, axis=1) > 0])[:patch_count]
    return normalize(rows - rows.mean(1, keepdims=True)).astype(np.float32)


def compute_mean_objective(atoms, signals, codes):
    """Return the mean of ½‖signal - code·atoms‖² + ALPHA·‖code‖₁ over the rows."""
    squared_error = np.square(signals - codes @ atoms, dtype=float).sum()
    return (squared_error / 2 + ALPHA * abs(codes.astype(float)).sum()) / len(signals)
