"""Dictionary learners that are not given the codes. Signals are columns, as in SPAMS.

Each maps the signals and an initial dictionary to the learned dictionary.
"""

from functools import partial

import numpy as np
from sklearn.preprocessing import normalize

ITERATION_COUNT = 60
CODING_STEP_COUNT = 20
NONZERO_COUNT = 5


def learn_mod(signals, dictionary):
    """Run the method of optimal directions (Engan et al., 1999)."""
    return _alternate_updates(lambda atoms, _: _encode_omp(signals, atoms), signals, dictionary)


def learn_ksvd(signals, dictionary):
    """Run K-SVD (Aharon et al., 2006), with one power iteration for each rank-one fit."""
    dictionary = dictionary.copy()
    for _ in range(ITERATION_COUNT):
        codes = _encode_omp(signals, dictionary)
        residual = signals - dictionary @ codes
        for atom, row in zip(dictionary.T, codes, strict=True):
            if (support := row.nonzero()[0]).size:
                target = residual[:, support] + np.outer(atom, row[support])
                atom[:] = target @ row[support]
                atom /= np.linalg.norm(atom)
                row[support] = atom @ target
                residual[:, support] = target - np.outer(atom, row[support])
    return dictionary


def learn_mcp(signals, dictionary, weight=0.3, gamma=3.0):
    """Encode by proximal gradient on the minimax concave penalty, which is firm thresholding."""

    def update_codes(atoms, codes):
        step = 1 / np.linalg.norm(atoms, 2) ** 2
        for _ in range(CODING_STEP_COUNT):
            point = codes + step * atoms.T @ (signals - atoms @ codes)
            shrunk = _apply_soft_threshold(point, step * weight) / (1 - step / gamma)
            codes = np.where(abs(point) > gamma * weight, point, shrunk)
        return codes

    return _alternate_updates(update_codes, signals, dictionary)


def learn_gmc(signals, dictionary, weight=0.3, gamma=0.5):
    """Encode by forward-backward steps on the generalised minimax concave saddle problem."""
    dual = np.zeros((dictionary.shape[1], signals.shape[1]))

    def update_codes(atoms, codes):
        gram, correlations = atoms.T @ atoms, atoms.T @ signals
        step = 1.9 / (np.linalg.norm(gram, 2) * max(1, gamma / (1 - gamma)))
        shrink = partial(_apply_soft_threshold, threshold=step * weight)
        for _ in range(CODING_STEP_COUNT):
            coupling = gamma * gram @ (dual - codes)
            codes = shrink(codes - step * (gram @ codes + coupling - correlations))
            dual[:] = shrink(dual - step * coupling)
        return codes

    return _alternate_updates(update_codes, signals, dictionary)


def learn_greedy(signals, dictionary):
    """Run the first stage of greedy deep dictionary learning, with dense least-squares codes.

    The later stages factorise the codes, and do not change this dictionary.
    """
    return _alternate_updates(lambda atoms, _: np.linalg.pinv(atoms) @ signals, signals, dictionary)


def learn_spams(signals, dictionary, alpha):
    import spams

    signals, dictionary = np.asfortranarray(signals), np.asfortranarray(dictionary)
    return spams.trainDL(signals, D=dictionary, lambda1=alpha, iter=100, verbose=False)


def _alternate_updates(update_codes, signals, dictionary):
    """Alternate `update_codes(dictionary, codes)` with a least-squares fit of unit atoms."""
    codes = np.zeros((dictionary.shape[1], signals.shape[1]))
    for _ in range(ITERATION_COUNT):
        codes = update_codes(dictionary, codes)
        gram = codes @ codes.T + 1e-9 * np.eye(len(codes))
        dictionary = np.linalg.solve(gram, codes @ signals.T).T
        dictionary, norms = normalize(dictionary, axis=0, return_norm=True)
        codes = codes * norms[:, None]
    return dictionary


def _encode_omp(signals, dictionary):
    import spams

    signals, dictionary = np.asfortranarray(signals), np.asfortranarray(dictionary)
    return spams.omp(signals, dictionary, L=NONZERO_COUNT).toarray()


def _apply_soft_threshold(values, threshold):
    return values - values.clip(-threshold, threshold)
