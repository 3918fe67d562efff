"""`trapfold deblur` and `trapfold upscale`."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from trapfold.cli.common import Device, Force, Inputs, ModelFile, Output, Sigma
from trapfold.core.errors import InputError


def run_deblur(
    inputs: Inputs,
    output: Output,
    kernel: Annotated[
        str | None,
        Option(
            help="An image or matrix file, or like gaussian:1.5, disk:3 or motion:15:45. A stack "
            "deconvolves volumes. By default, the kernel is estimated from each image."
        ),
    ] = None,
    save_kernel: Annotated[
        Path | None, Option(help="Write the estimated kernel to this image or matrix file.")
    ] = None,
    sigma: Sigma = None,
    model: ModelFile = None,
    device: Device = None,
    force: Force = False,
) -> None:
    """Remove camera shake, defocus or a known blur."""
    from trapfold.cli import batch
    from trapfold.io.images.image_file import ImageFile
    from trapfold.io.kernel_file import check_kernel_path, write_kernel
    from trapfold.io.matrices import read_kernel
    from trapfold.io.paths import check_output_paths

    jobs = batch.plan_jobs(inputs, output, force, [Path(kernel) if kernel else save_kernel])
    if save_kernel:
        if kernel is not None:
            raise InputError(f"--save-kernel needs an estimated kernel, got --kernel {kernel}")
        if len(jobs) != 1:
            raise InputError(f"--save-kernel needs one input, got {len(jobs)}")
        check_kernel_path(save_kernel)
        check_output_paths([*jobs, save_kernel], force)

    from trapfold.tasks.base import resolve_model
    from trapfold.tasks.sharpening.kernels import KERNEL_NAMES, convert_to_blur
    from trapfold.tasks.sharpening.network import Sharpener
    from trapfold.tasks.sharpening.pages import deblur_pages
    from trapfold.tasks.volume.kernels import prepare_volume_kernel
    from trapfold.tasks.volume.stacks import deconvolve_stack

    if kernel is None:
        blur = None
    elif kernel.partition(":")[0] in KERNEL_NAMES:
        blur = convert_to_blur(kernel)
    elif (taps := read_kernel(Path(kernel))).ndim == 3:
        taps = prepare_volume_kernel(taps)
        batch.run_on_images(
            jobs, partial(deconvolve_stack, kernel=taps, sigma=sigma, device=device)
        )
        return
    else:
        blur = convert_to_blur(taps)
    network = resolve_model([Sharpener], model, device)

    def restore(image_file: ImageFile) -> tuple[ImageFile, str]:
        if save_kernel and len(image_file.pages) > 1:
            raise InputError(f"--save-kernel needs one page, got {len(image_file.pages)}")
        result, kernels, summary = deblur_pages(network, image_file, blur, sigma)
        if save_kernel:
            write_kernel(save_kernel, kernels[0])
        return result, summary

    batch.run_on_images(jobs, restore)


def run_upscale(
    inputs: Inputs,
    output: Output,
    factor: Annotated[int, Option(help="From 2 to 8.")],
    sigma: Sigma = None,
    model: ModelFile = None,
    device: Device = None,
    force: Force = False,
) -> None:
    """Enlarge images by an integer factor."""
    from trapfold.cli import batch
    from trapfold.io.images.image_file import ImageFile

    jobs = batch.plan_jobs(inputs, output, force)

    from trapfold.operators.blur import Downsample
    from trapfold.tasks.base import resolve_model
    from trapfold.tasks.sharpening.network import Sharpener
    from trapfold.tasks.sharpening.pages import upscale_pages

    blur = Downsample(factor)
    network = resolve_model([Sharpener], model, device)

    def restore(image_file: ImageFile) -> tuple[ImageFile, str]:
        pages = upscale_pages(network, image_file, blur, sigma)
        return replace(image_file, pages=pages), f"enlarged to {pages.shape[2]}x{pages.shape[1]}"

    batch.run_on_images(jobs, restore, factor=factor)
