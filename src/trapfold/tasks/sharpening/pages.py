"""Deblurring and upscaling of every page of an image file."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trapfold.core.arrays import validate_image
from trapfold.core.errors import InputError
from trapfold.core.validation import validate_sigma
from trapfold.io.images.image_file import ImageFile
from trapfold.io.images.missing_pixels import find_missing_pixels
from trapfold.operators.blur import Blur
from trapfold.tasks.sharpening.blind.estimation import EstimationStatus
from trapfold.tasks.sharpening.deblurring import deblur_image
from trapfold.tasks.sharpening.network import Sharpener
from trapfold.tasks.sharpening.pipeline import sharpen_image


def deblur_pages(
    model: Sharpener, image_file: ImageFile, blur: Blur | None, sigma: float | None
) -> tuple[ImageFile, list[NDArray[np.float64]], str]:
    """Return the deblurred file, each page's kernel, and a summary. Opacity is not changed.

    If `blur` is None, each page gets its own estimate. A failed one raises `InputError` if the
    file has a single page.
    """
    sigma = validate_sigma(sigma)
    result = replace(image_file, pages=image_file.pages.copy())
    kernels, summaries, deblurred_count = [], [], 0
    for page, missing in zip(result.colours, find_missing_pixels(image_file), strict=True):
        status, kernel, page[...], page_sigma = deblur_image(
            model, validate_image(page), blur, sigma, missing
        )
        if status.is_failure and len(result.pages) == 1:
            raise InputError(f"{status.value}; pass --kernel")
        kernels.append(kernel)
        if status is not EstimationStatus.BLURRED:
            summaries.append(f"unchanged: {status.value}")
            continue
        deblurred_count += 1
        height, width = np.ptp(kernel.nonzero(), axis=1) + 1
        source = "an estimated" if blur is None else "a"
        summaries.append(
            f"removed {source} blur of {width}x{height} pixels, sigma {page_sigma:.3g}"
        )
    if len(summaries) == 1:
        return result, kernels, summaries[0]
    summary = f"deblurred {deblurred_count} of {len(summaries)} pages (page 1: {summaries[0]})"
    return result, kernels, summary


def upscale_pages(
    model: Sharpener, image_file: ImageFile, blur: Blur, sigma: float | None
) -> NDArray[Any]:
    """Return the pages with their opacity, enlarged by the stride of `blur`."""
    sigma = validate_sigma(sigma)
    masks = np.pad(find_missing_pixels(image_file), [(0, 0)] * 3 + [(0, int(image_file.alpha))])
    pairs = zip(image_file.pages, masks, strict=True)
    return np.stack(
        [
            sharpen_image(model, validate_image(page), blur, sigma, mask).image
            for page, mask in pairs
        ]
    )
