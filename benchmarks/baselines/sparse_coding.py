"""SPAMS, with as many threads as PyTorch. Signals and atoms are rows."""

import numpy as np
import torch

from benchmarks.harness.patches import ALPHA, ATOM_COUNT

SPAMS_BATCH_SIZE = 512  # Its default on one thread.


def encode_with_spams(atoms, signals):
    import spams

    dictionary = np.asfortranarray(atoms.T)
    return spams.lasso(signals.T, D=dictionary, lambda1=ALPHA, numThreads=torch.get_num_threads()).T


def learn_atoms_with_spams(signals, patch_count):
    import spams

    return spams.trainDL(
        signals.T,
        K=ATOM_COUNT,
        lambda1=ALPHA,
        batchsize=SPAMS_BATCH_SIZE,
        iter=patch_count // SPAMS_BATCH_SIZE,
        numThreads=torch.get_num_threads(),
        verbose=False,
    ).T
