"""Evaluation of a model through its task's spec."""

import numpy as np

from trapfold.tasks.registry import get_spec


def estimate_all_depths(model, clean, description=None):
    """Return the initial estimate, then the estimate after each layer."""
    spec = get_spec(model.task)
    degradation = spec.parse_degradation(model, description or spec.list_degradations(model)[0])
    rng, depths = np.random.default_rng(0), range(model.config.layers + 1)
    return spec.evaluate_sample(model, clean, degradation, rng, depths).estimates
