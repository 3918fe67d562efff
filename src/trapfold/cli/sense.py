"""`trapfold sense`."""

from dataclasses import replace
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

from trapfold.cli.common import Force, Matrix, ModelFile, Output, Ratio
from trapfold.core.errors import InputError

if TYPE_CHECKING:
    from trapfold.io.images.image_file import ImageFile


def run_sense(
    inputs: Annotated[list[Path], Argument(help="Image files, audio files or directories.")],
    output: Output,
    ratio: Ratio = None,
    matrix: Matrix = None,
    model: ModelFile = None,
    force: Force = False,
) -> None:
    """Take compressive measurements of images or speech, and write them as .npz."""
    from trapfold.cli import batch
    from trapfold.io import audio, images
    from trapfold.io.images.metadata import extract_display_metadata
    from trapfold.io.images.missing_pixels import find_nodata_pixels
    from trapfold.io.matrices import read_matrix
    from trapfold.io.paths import get_suffix, prefix_errors_with_path

    if ratio is None and matrix is None and model is None:
        raise InputError("pass --ratio, such as --ratio 0.3")
    user_matrix = read_matrix(matrix) if matrix else None
    suffixes = (*images.SUFFIXES, *audio.SUFFIXES)
    jobs = batch.plan_jobs(inputs, output, force, [matrix], suffixes, lambda input_path: ".npz")

    from trapfold.tasks.base import resolve_model
    from trapfold.tasks.sensing.api import SENSORS, sense
    from trapfold.tasks.sensing.measurements import Measurements
    from trapfold.workflows.audio_sensing import sense_audio_file

    network = resolve_model(SENSORS, model, "cpu") if model else None

    def sense_file(input_path: Path, output_path: Path) -> str:
        def measure_signal(signal: Any, sample_rate: int | None = None) -> Measurements:
            with prefix_errors_with_path(input_path):
                return sense(
                    signal, ratio, sample_rate=sample_rate, matrix=user_matrix, model=network
                )

        if get_suffix(input_path, suffixes, "input") in audio.SUFFIXES:
            measurements = sense_audio_file(input_path, output_path, measure_signal)
        else:
            image_file = images.read_image(input_path)
            if (page_count := len(image_file.pages)) > 1:
                raise InputError(f"{input_path}: the image must have 1 page, got {page_count}")
            if find_nodata_pixels(image_file).any():
                raise InputError(f"{input_path}: NaN and no-data pixels must be inpainted first")
            image_file = _replace_hidden_colours(image_file)
            measurements = measure_signal(replace(image_file, stack=()).array)
            replace(measurements, source=extract_display_metadata(image_file)).save(output_path)
        return f"{measurements.values.size:,} measurements of {prod(measurements.shape):,} values"

    batch.run_jobs(jobs, sense_file)


def _replace_hidden_colours(image_file: ImageFile) -> ImageFile:
    """Inpaint the colours of fully transparent pixels, which inexact opacity would reveal."""
    from trapfold.io.images.missing_pixels import find_missing_pixels
    from trapfold.tasks.inpainting.api import inpaint

    if not (is_hidden := find_missing_pixels(image_file)[0]).any():
        return image_file
    result = replace(image_file, pages=image_file.pages.copy())
    result.colours[0] = 0 if is_hidden.all() else inpaint(result.colours[0], is_hidden)
    return result
