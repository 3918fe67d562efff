"""Synthetic problems with a known dictionary."""

import numpy as np
import torch
from torch.nn import functional

from trapfold.dictionary.network import Network

LAYER_SIZES = (50, 20, 50)
SAMPLE_COUNT = 1500


def synthesise_signals(activation, seed, nonzero_count=5, sizes=LAYER_SIZES):
    """Return the last dictionary of a random network, sparse codes, and their signals."""
    network = Network.random(sizes, activation, activation, seed=seed)
    network.weights = [functional.normalize(weight, dim=0) for weight in network.weights]
    rng, shape = np.random.default_rng(seed), (SAMPLE_COUNT, sizes[0])
    values = rng.standard_normal(shape, "f")
    codes = torch.tensor(values * (rng.random(shape).argsort() < nonzero_count))
    return network.weights[-1].numpy(), codes, network(codes)


def compute_recovery_rate(true_atoms, atoms):
    """Return the fraction of `true_atoms` that a column of `atoms` matches to a cosine of 0.99."""
    atoms = atoms / np.linalg.norm(atoms, axis=0).clip(1e-12)
    return np.mean(abs(true_atoms.T @ atoms).max(1) > 0.99)
