"""The charts that commands write. Matplotlib is imported on first use, because that is slow."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from trapfold.io.paths import NON_INPUT_MARKER, open_atomic

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

PANEL_INCHES = 4.0
MAX_COLUMN_COUNT = 5
ERROR_GAIN = 10
SPECTROGRAM_SAMPLE_COUNT = 64_000


def draw_panels(path: Path, panels: Mapping[str, NDArray[Any]], reference: NDArray[Any]) -> None:
    """Draw grey or RGB `panels` by title, all in the value range of `reference`."""
    min_value, max_value = float(reference.min()), float(reference.max())
    height = PANEL_INCHES * np.clip(reference.shape[0] / reference.shape[1], 0.25, 2) + 0.3
    for axes, image in _iterate_panel_axes(path, panels, height):
        axes.imshow(
            np.clip((image - min_value) / (max_value - min_value or 1), 0, 1),
            cmap="gray",
            vmin=0,
            vmax=1,
        )
        axes.set_axis_off()


def draw_errors(path: Path, panels: Mapping[str, NDArray[Any]], reference: NDArray[Any]) -> None:
    """Draw each grey image of `panels` above its amplified difference from `reference`."""
    min_value = float(reference.min())
    stacked_panels = {}
    for title, image in panels.items():
        error = min_value + ERROR_GAIN * np.abs(image - reference.astype(float))
        stacked_panels[f"{title}\nbelow: error × {ERROR_GAIN}"] = np.concatenate([image, error])
    draw_panels(path, stacked_panels, np.concatenate([reference, reference]))


def draw_spectrograms(
    path: Path, panels: Mapping[str, NDArray[Any]], reference: NDArray[Any]
) -> None:
    """Draw the start of each clip's first channel, down to 80 dB below the peak of `reference`."""
    from matplotlib import mlab

    def compute_decibels(clip: NDArray[Any]) -> NDArray[Any]:
        samples = np.pad(clip[0, :SPECTROGRAM_SAMPLE_COUNT, 0], 512)
        return 10 * np.log10(np.maximum(mlab.specgram(samples, NFFT=512, noverlap=384)[0], 1e-30))

    peak_decibels = compute_decibels(reference).max()
    for axes, clip in _iterate_panel_axes(path, panels, height=3):
        extent = (0, min(clip.shape[1], SPECTROGRAM_SAMPLE_COUNT), 0, 0.5)
        spectrogram = axes.imshow(
            compute_decibels(clip)[::-1], "magma", aspect="auto", extent=extent
        )
        spectrogram.set_clim(peak_decibels - 80, peak_decibels)
        axes.set(xlabel="sample", ylabel="frequency / sample rate")


def _iterate_panel_axes(
    path: Path, panels: Mapping[str, NDArray[Any]], height: float
) -> Iterator[tuple[Axes, NDArray[Any]]]:
    """Yield titled axes with the signal of each panel, and then save the figure to `path`."""
    row_count = -(-len(panels) // MAX_COLUMN_COUNT)
    column_count = min(len(panels), MAX_COLUMN_COUNT)
    with _open_figure(path, PANEL_INCHES * column_count, height * row_count) as figure:
        for index, (title, signal) in enumerate(panels.items(), 1):
            yield figure.add_subplot(row_count, column_count, index, title=title), signal


def plot_training(
    path: Path,
    losses: Sequence[tuple[int, float]],
    scores: Sequence[tuple[int, Mapping[str, float]]],
) -> None:
    """Plot the training `losses` and the validation `scores` against the step."""
    with _open_figure(path, 10, 4) as figure:
        loss_axes, score_axes = figure.subplots(1, 2)
        loss_axes.plot(*zip(*losses, strict=True), marker=".", markersize=2, linewidth=0.7)
        loss_axes.set(xlabel="step", ylabel="training loss")
        steps, rows = zip(*scores, strict=True)
        for name in rows[0]:
            score_axes.plot(steps, [row[name] for row in rows], ".-", label=name)
        score_axes.set(xlabel="step", ylabel="validation score")
        score_axes.legend(handles=score_axes.lines)


@contextmanager
def _open_figure(path: Path, width: float, height: float) -> Iterator[Figure]:
    """Yield a figure of `width` by `height` inches, and save it as a PNG on exit."""
    from matplotlib.figure import Figure

    yield (figure := Figure((width, height), dpi=120, layout="constrained"))
    with open_atomic(path) as file:
        figure.savefig(
            file, format="png", bbox_inches="tight", metadata={"Comment": NON_INPUT_MARKER}
        )
