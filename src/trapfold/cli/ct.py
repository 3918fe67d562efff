"""`trapfold ct`."""

import re
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from trapfold.cli.common import Device, Force, ModelFile, Output
from trapfold.core.errors import InputError


def run_ct(
    inputs: Annotated[
        list[Path],
        Argument(help="Sinogram files or directories: a row per detector, a column per angle."),
    ],
    output: Output,
    angles: Annotated[
        str | None,
        Option(
            help="In degrees: START:STOP, with STOP excluded, or a .npy, .mat, .csv or .txt list.",
            show_default="180 or 360 degrees, estimated",
        ),
    ] = None,
    center: Annotated[
        float | None, Option(help="Detector index of the rotation axis.", show_default="estimated")
    ] = None,
    flat: Annotated[
        str | None,
        Option(
            help="Frames without the object, or a number: the input holds intensities. "
            "none: it holds line integrals."
        ),
    ] = None,
    dark: Annotated[str | None, Option(help="Frames without the beam, or a number.")] = None,
    projections: Annotated[
        bool,
        Option(
            "--projections",
            help="Each page or single-page file is one angle, with a row per slice. "
            "A single 2-D file has a row per angle.",
        ),
    ] = False,
    circle: Annotated[
        bool, Option(help="Whether the detector spans the image's side, and not its diagonal.")
    ] = True,
    sigma: Annotated[
        float | None,
        Option(help="Standard deviation of the line integrals' noise.", show_default="estimated"),
    ] = None,
    model: ModelFile = None,
    device: Device = None,
    force: Force = False,
) -> None:
    """Reconstruct parallel-beam CT slices. For research, not for diagnosis."""
    import numpy as np

    from trapfold.cli import batch
    from trapfold.io.images import SUFFIXES, check_writable, write_image
    from trapfold.io.images.image_file import ImageFile
    from trapfold.io.matrices import read_vector
    from trapfold.io.paths import find_input_files, prefix_errors_with_path

    angle_range = _parse_angle_range(angles or "")
    angle_path = Path(angles) if angles and not angle_range else None
    listed_angles = read_vector(angle_path) if angle_path else None
    flat_frames = False if flat == "none" else _read_frames(flat)
    dark_frames = _read_frames(dark)
    side_inputs = [Path(option) for option in (angles, flat, dark) if option]
    series, read_array = [], lru_cache(1)(_read_array)  # `_find_series` reads the first file.
    if projections:
        files = find_input_files(inputs, SUFFIXES, [Path(output), *side_inputs])
        series = _find_series([path for path, _ in files], side_inputs, read_array)
    if series:
        if Path(output).is_dir() or output.endswith("/") or not Path(output).suffix:
            output = str(Path(output, f"{series[0].resolve().parent.name}.tif"))
        jobs = dict.fromkeys(batch.plan_jobs(series[:1], output, force), series[0].parent)
    else:
        jobs = batch.plan_jobs(inputs, output, force, side_inputs, SUFFIXES, lambda _: ".tif")

    from trapfold.tasks.base import resolve_model
    from trapfold.tasks.ct.api import reconstruct_scan
    from trapfold.tasks.ct.scan import Scan
    from trapfold.tasks.denoising.api import GAUSSIAN_DENOISERS

    network = resolve_model(GAUSSIAN_DENOISERS, model, device)

    def reconstruct_file(input_path: Path, output_path: Path) -> str:
        sinogram = _read_series(series, read_array) if series else read_array(input_path)
        if projections:
            sinogram = np.moveaxis(sinogram, 0, -1)
        degrees = (
            np.linspace(*angle_range, sinogram.shape[-1], endpoint=False)
            if angle_range
            else listed_angles
        )
        with prefix_errors_with_path(input_path):
            scan = Scan.from_arrays(sinogram, degrees, flat_frames, dark_frames)
        stack, placeholder = sinogram.shape[:-2], np.zeros((len(scan.values), 1, 1, 1), np.float32)
        check_writable(output_path, ImageFile(placeholder, stack=stack))
        with prefix_errors_with_path(input_path):
            images, axis = reconstruct_scan(scan, center, circle, sigma, network)
        write_image(output_path, ImageFile(images.numpy()[..., None], stack=stack))
        return (
            f"{len(images)} slice(s) from {len(scan.angles)} angles, {scan.angles[0]:g} to "
            f"{scan.angles[-1]:g} degrees inclusive, rotation axis at {axis:.2f}"
        )

    batch.run_jobs(jobs, reconstruct_file)


def _parse_angle_range(angles: str) -> tuple[float, float] | None:
    """Return the numbers of "START:STOP", or None for a path."""
    start, _, stop = angles.partition(":")
    try:
        return float(start), float(stop)
    except ValueError:
        return None


def _read_frames(option: str | None) -> Any:
    """Return the number that `option` spells, or the array in the file that it names."""
    if option is None:
        return None
    try:
        return float(option)
    except ValueError:
        return _read_array(Path(option))


def _find_series(
    paths: list[Path], excluded_paths: list[Path], read_array: Callable[[Path], Any]
) -> list[Path]:
    """Return single-page projections in natural order, or [] if each file is a whole scan."""
    excluded = {path.resolve() for path in excluded_paths}
    paths = [path for path in paths if path.resolve() not in excluded]
    number = re.compile(r"\d+(?:\.\d+)?")
    paths.sort(key=lambda path: [float(text) for text in number.findall(path.name)])
    if len(paths) < 2 or read_array(paths[0]).ndim > 2:
        return []
    examples = list({(path.parent, number.sub("0", path.name)): path for path in paths}.values())
    if len(examples) > 1:
        raise InputError(
            "--projections needs one numbered series of files in one directory, got "
            f"{examples[0]} and {examples[1]}; pass only the projections of one scan"
        )
    return paths


def _read_series(paths: list[Path], read_array: Callable[[Path], Any]) -> Any:
    """Stack a projection per file as (angles, slices, detectors)."""
    import numpy as np

    pages = [read_array(path) for path in paths]
    for path, page in zip(paths, pages, strict=True):
        if page.shape != pages[0].shape:
            raise InputError(
                f"{path}: projections must have the shape of {paths[0]}, {pages[0].shape}; "
                f"got shape={page.shape}"
            )
    return np.ma.stack(pages)


def _read_array(path: Path) -> Any:
    """Read a matrix, or a stack of grey pages as a masked array."""
    import numpy as np

    from trapfold.io import matrices
    from trapfold.io.images import read_image
    from trapfold.io.images.missing_pixels import find_missing_pixels

    if path.suffix.lower() in matrices.SUFFIXES:
        return np.atleast_1d(matrices.read_matrix(path))
    image_file = read_image(path)
    colours = image_file.colours
    if not np.array_equal(colours.min(3), colours.max(3), equal_nan=True):
        raise InputError(f"{path}: CT data must be grey, got {colours.shape[3]} distinct channels")
    pages = np.ma.MaskedArray(colours[..., 0], find_missing_pixels(image_file).any(3))
    return pages if len(pages) > 1 else pages[0]
