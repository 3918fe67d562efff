"""The kinds of noise that the simulator labels and the blind denoiser predicts."""

from enum import IntEnum


class NoiseKind(IntEnum):
    """The values index the network's outputs."""

    NONE = 0
    GAUSSIAN = 1
    """White, with one variance for all pixels and channels."""
    SIGNAL_DEPENDENT = 2
    CORRELATED = 3
