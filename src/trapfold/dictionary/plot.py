"""A figure of a dictionary's atoms."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from skimage.util import montage

from trapfold.core.errors import InputError


def draw_atoms(atoms: NDArray[Any], shape: Sequence[int] | None) -> Figure:
    """Draw each row of `atoms`, normalised to its peak, as a tile of `shape` or as one line."""
    peaks = abs(atoms).max(1, keepdims=True)
    intensities = (1 + atoms / np.where(peaks > 0, peaks, 1)) / 2
    entry_count = atoms.shape[1]
    if shape is None and (width := math.isqrt(entry_count)) ** 2 == entry_count:
        shape = width, width
    figure = Figure((6, 6), layout="constrained")
    axes = figure.subplots()
    if shape is None:
        axes.set(xlabel="feature", ylabel="atom")
    elif len(shape) >= 2 and math.prod(shape) == entry_count and tuple(shape[2:]) in ((), (3,)):
        options = {"fill": (1, 1, 1), "channel_axis": -1} if shape[2:] else {"fill": 1}
        intensities = montage(intensities.reshape(-1, *shape), padding_width=1, **options)
        axes.set_axis_off()
    else:
        raise InputError(
            f"shape must be (height, width) or (height, width, 3) with {entry_count} entries, "
            f"got shape={shape}"
        )
    axes.imshow(intensities, "gray", vmin=0, vmax=1, aspect="equal" if shape else "auto")
    return figure
