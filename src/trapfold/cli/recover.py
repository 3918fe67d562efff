"""`trapfold recover`."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from trapfold.cli.common import Device, Force, Matrix, ModelFile, Output
from trapfold.core.errors import InputError

if TYPE_CHECKING:
    from trapfold.io.images.image_file import ImageFile
    from trapfold.tasks.sensing.measurements import Measurements


def run_recover(
    inputs: Annotated[list[Path], Argument(help="Measurement files or directories.")],
    output: Output,
    matrix: Matrix = None,
    sigma: Annotated[
        float | None,
        Option(help="Standard deviation of the noise in the values.", show_default="the file's"),
    ] = None,
    model: ModelFile = None,
    device: Device = None,
    force: Force = False,
) -> None:
    """Recover images or speech from measurement files."""
    from trapfold.cli import batch
    from trapfold.io import images
    from trapfold.io.images.metadata import build_image_file
    from trapfold.io.matrices import read_matrix
    from trapfold.io.paths import prefix_errors_with_path

    user_matrix = read_matrix(matrix) if matrix else None
    choose_suffix = partial(_choose_output_suffix, matrix=user_matrix)
    jobs = batch.plan_jobs(inputs, output, force, [matrix], (".npz",), choose_suffix)

    from trapfold.tasks.base import resolve_model
    from trapfold.tasks.sensing.api import SENSORS, recover
    from trapfold.tasks.sensing.measurements import read_measurements
    from trapfold.tasks.sensing.models import SpeechSensing
    from trapfold.workflows.audio_sensing import recover_audio_file

    network = resolve_model(SENSORS, model, device) if model else None

    def recover_file(input_path: Path, output_path: Path) -> str:
        header = read_measurements(input_path, user_matrix, header_only=True)
        if header.sample_rate:
            with prefix_errors_with_path(input_path):
                header = header if sigma is None else replace(header, sigma=sigma)
                speech_model = resolve_model((SpeechSensing,), network, device)
            recover_audio_file(input_path, output_path, header, speech_model)
        else:
            images.check_writable(output_path, _make_placeholder_image(header))
            measurements = read_measurements(input_path, user_matrix)
            with prefix_errors_with_path(input_path):
                image: Any = recover(measurements, sigma=sigma, model=network, device=device)
            images.write_image(output_path, build_image_file(image, measurements.source))
        return f"recovered from a ratio of {len(header.matrix) / header.matrix.shape[1]:.1%}"

    batch.run_jobs(jobs, recover_file)


def _choose_output_suffix(input_path: Path, matrix: Any) -> str:
    """Return .wav for audio, .png if PNG preserves the image and its metadata, or else .tif."""
    from trapfold.io.images import check_writable
    from trapfold.tasks.sensing.measurements import read_measurements

    try:
        header = read_measurements(input_path, matrix, header_only=True)
        if header.sample_rate:
            return ".wav"
        image_file = _make_placeholder_image(header)
        check_writable(input_path.with_suffix(".png"), image_file)
    except InputError:  # An invalid file is reported when its job runs.
        return ".tif"
    return ".tif" if image_file.tiff or image_file.bit_depth else ".png"


def _make_placeholder_image(header: Measurements) -> ImageFile:
    """Return the output's shape, dtype and metadata, with pixels that use no memory."""
    import numpy as np

    from trapfold.io.images.metadata import build_image_file

    pixels = np.broadcast_to(np.zeros((), header.dtype), header.shape)
    return build_image_file(pixels, header.source)
