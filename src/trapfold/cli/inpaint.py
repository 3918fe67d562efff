"""`trapfold inpaint`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from trapfold.cli.common import Device, Force, Inputs, ModelFile, Output
from trapfold.core.errors import InputError

if TYPE_CHECKING:
    from trapfold.core.arrays import Mask
    from trapfold.io.images.image_file import ImageFile
    from trapfold.tasks.base import ModelSource


def run_inpaint(
    inputs: Inputs,
    output: Output,
    mask_path: Annotated[
        Path | None,
        Option(
            "--mask",
            help="An image or table that is non-zero (white) at the pixels to fill.",
            show_default="NaN, no-data or transparent pixels",
        ),
    ] = None,
    model: ModelFile = None,
    device: Device = None,
    force: Force = False,
) -> None:
    """Fill missing pixels, dead lines, scratches and text. Known pixels are unchanged."""
    from trapfold.cli import batch
    from trapfold.io.images.masks import read_mask

    mask = read_mask(mask_path) if mask_path else None
    jobs = batch.plan_jobs(inputs, output, force, [mask_path])

    from trapfold.tasks.base import resolve_model
    from trapfold.tasks.inpainting.network import INPAINTERS

    network = resolve_model(INPAINTERS, model, device)
    batch.run_on_images(
        jobs, lambda image_file: _inpaint_file(image_file, mask, network), preserve_missing=False
    )


def _inpaint_file(
    image_file: ImageFile, mask: Mask | None, model: ModelSource
) -> tuple[ImageFile, str]:
    """Fill `mask`, alpha included, or else the file's own missing pixels, which become opaque."""
    import numpy as np

    from trapfold.io.images.missing_pixels import find_missing_pixels, preserve_missing_pixels
    from trapfold.tasks.inpainting.api import inpaint

    result = replace(image_file, pages=image_file.pages.copy())
    missing = find_missing_pixels(image_file)
    if mask is None:
        if not missing.any() and result.pages.dtype.kind != "f" and result.nodata is None:
            raise InputError("the image has no NaN, no-data or transparent pixels; pass --mask")
        if not missing.all():  # A blank page has no source for the fill, and stays blank.
            missing[missing.all((1, 2, 3))] = False
        filled, pages = missing, result.colours
        if result.alpha:
            result.pages[..., -1][missing.all(3)] = result.full_scale
    else:
        _check_mask_shape(mask.shape, result.pages.shape)
        filled, pages = mask, result.pages
        # Missing pixels outside the mask are not sources for the fill, and are restored below.
        if missing.any():
            missing = mask | np.pad(missing, [(0, 0)] * 3 + [(0, int(result.alpha))])
        else:
            missing = np.broadcast_to(mask, (len(pages), *mask.shape[1:]))
    for page, page_missing in zip(pages, missing, strict=True):
        if page_missing.any():
            page[...] = inpaint(page, page_missing, model=model)
    result = preserve_missing_pixels(image_file, result, filled)
    return result, f"filled {100 * filled.mean():.3g}% of the pixels"


def _check_mask_shape(mask_shape: tuple[int, ...], image_shape: tuple[int, ...]) -> None:
    if mask_shape[1:3] != image_shape[1:3] or mask_shape[0] not in (1, image_shape[0]):
        image_size, mask_size = (
            f"{width}x{height}" + (f" with {page_count} pages" if page_count > 1 else "")
            for page_count, height, width, _ in (image_shape, mask_shape)
        )
        raise InputError(f"the image is {image_size}, but the mask is {mask_size}")
