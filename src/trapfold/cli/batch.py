"""Run a command on files and directories. Planning the jobs does not import PyTorch."""

import os
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import typer
from rich.progress import track

from trapfold.cli.common import USER_ERRORS, report_error, stderr, stdout
from trapfold.core.errors import InputError
from trapfold.core.rank_info import get_rank_info
from trapfold.core.validation import check_pixel_count
from trapfold.io import images
from trapfold.io.images.image_file import ImageFile
from trapfold.io.images.metadata import scale_metadata
from trapfold.io.images.missing_pixels import preserve_missing_pixels
from trapfold.io.paths import (
    check_output_paths,
    convert_write_errors,
    find_input_files,
    prefix_errors_with_path,
)

type Jobs = dict[Path, Path]
"""The input path of each output path."""
type WriteStep = Callable[[], str]
"""Writes a job's output, and returns the summary to print."""

LOSSY_SUFFIXES = (".jpg", ".jpeg", ".webp")
FILE_SUFFIXES = (*images.SUFFIXES, ".wav", ".flac", ".npz", ".nii", ".gz", ".cfl")


def _choose_lossless_suffix(input_path: Path) -> str:
    return ".png" if input_path.suffix.lower() in LOSSY_SUFFIXES else input_path.suffix


def plan_jobs(
    inputs: Sequence[Path],
    output: str,
    force: bool,
    excluded_paths: Sequence[Path | None] = (),
    suffixes: Collection[str] = images.SUFFIXES,
    choose_suffix: Callable[[Path], str] = _choose_lossless_suffix,
) -> Jobs:
    """Return this rank's jobs, after checking that their outputs can be written.

    If `output` is a directory, `choose_suffix` gives the output suffix for each input path.
    Neither `output` nor `excluded_paths`, such as a mask, is an input of a directory.
    """
    output_path = Path(output)
    files = find_input_files(inputs, suffixes, [output_path, *filter(None, excluded_paths)])
    is_single_file = len(inputs) == 1 and not inputs[0].is_dir()
    is_directory = output_path.is_dir() or output.endswith(("/", os.sep))
    if is_single_file and output_path.suffix and not is_directory:
        output_paths = [output_path]
    elif output_path.name.lower().endswith(FILE_SUFFIXES) and not is_directory:
        raise InputError(
            f"--output must be a directory for several inputs or a directory, got {output}"
        )
    else:
        output_paths = [output_path / name.with_suffix(choose_suffix(path)) for path, name in files]
    check_output_paths(output_paths, force=True)  # Other ranks may already have written theirs.
    rank, world_size, _ = get_rank_info()
    input_paths = (path for path, _ in files)
    jobs = dict(list(zip(output_paths, input_paths, strict=True))[rank::world_size])
    check_output_paths(list(jobs), force)
    return jobs


def run_jobs(jobs: Jobs, convert: Callable[[Path, Path], str]) -> None:
    """Call `convert(input_path, output_path)` for each job, and print the summary it returns."""

    def process(input_path: Path, output_path: Path, _: None) -> WriteStep:
        return partial(str, convert(input_path, output_path))

    _run_pipeline(jobs, lambda input_path, output_path: None, process)


def run_on_images(
    jobs: Jobs,
    restore: Callable[[ImageFile], tuple[ImageFile, str]],
    *,
    factor: int = 1,
    preserve_missing: bool = True,
) -> None:
    """Write `restore(image_file)` for each job, and print the summary it returns.

    The result has `factor` times the pixels along each axis, and its metadata is scaled here. With
    `preserve_missing`, the input's missing pixels are copied to it.
    """

    def read_input(input_path: Path, output_path: Path) -> tuple[ImageFile, ImageFile]:
        image_file = expected_result = images.read_image(input_path)
        if factor > 1:
            with prefix_errors_with_path(input_path):
                check_pixel_count(image_file.pages[..., 0].size * factor**2)
            with convert_write_errors(output_path):
                expected_result = scale_metadata(image_file, factor)
        nodata = expected_result.nodata if preserve_missing else None
        images.check_writable(output_path, replace(expected_result, nodata=nodata))
        return image_file, expected_result

    def restore_input(
        input_path: Path, output_path: Path, files: tuple[ImageFile, ImageFile]
    ) -> WriteStep:
        image_file, expected_result = files
        original = image_file
        if image_file.nodata is not None:  # `restore` may work in place.
            original = replace(image_file, pages=image_file.pages.copy())
        with prefix_errors_with_path(input_path):
            result, summary = restore(image_file)
        if factor > 1:
            result = replace(expected_result, pages=result.pages)
        if preserve_missing:
            result = preserve_missing_pixels(original, result)

        def write_output() -> str:
            images.write_image(output_path, result)
            return summary

        return write_output

    _run_pipeline(jobs, read_input, restore_input)


def _run_pipeline[T](
    jobs: Jobs, read: Callable[[Path, Path], T], process: Callable[[Path, Path, T], WriteStep]
) -> None:
    """Process each job while one thread writes the previous output and reads the next input.

    That thread also prints, so messages are in job order. A failed job is reported and sets the
    exit status, and the others still run.
    """
    from torch import OutOfMemoryError

    paths = [(input_path, output_path) for output_path, input_path in jobs.items()]
    is_quiet = len(paths) <= 1 or not stderr.is_terminal
    errors: list[str] = []

    def finish_job(input_path: Path, output_path: Path, write: WriteStep) -> None:
        try:
            stdout.print(f"{input_path}: {write()} -> {output_path}")
        except USER_ERRORS as error:
            fail_job(error)

    def fail_job(error: Exception) -> None:
        report_error(error)
        errors.append(str(error))

    with ThreadPoolExecutor(1) as io_thread:
        pending_reads = (io_thread.submit(read, *job) for job in paths)
        next_read = next(pending_reads, None)
        pending_finish: Future[None] = io_thread.submit(lambda: None)
        for job in track(paths, "processing", console=stderr, disable=is_quiet):
            assert next_read is not None
            current_read, next_read = next_read, next(pending_reads, None)
            try:
                finish = partial(finish_job, *job, process(*job, current_read.result()))
            except USER_ERRORS as error:
                finish = partial(fail_job, error)
            except OutOfMemoryError:
                message = f"{job[0]}: the device is out of memory; pass --device cpu"
                finish = partial(fail_job, MemoryError(message))
            pending_finish.result()  # Propagates a bug, and bounds the results in memory.
            pending_finish = io_thread.submit(finish)
        pending_finish.result()
    if errors:
        raise typer.Exit(1)
