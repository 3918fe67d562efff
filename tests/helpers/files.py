"""Test pixels, and conversion between image files without a model."""

from dataclasses import replace

import numpy as np

from trapfold.io.images import check_writable, read_image, write_image
from trapfold.io.images.metadata import scale_metadata


def make_random_pixels(shape, dtype="uint8"):
    peak = 255 if dtype == "uint8" else 6e4
    return np.random.default_rng(0).uniform(0, peak, shape).astype(dtype)


def convert_file(source_path, output_name, factor=1):
    """Write `source_path` again as `output_name`, with each pixel repeated `factor` times."""
    image_file = read_image(source_path)
    if factor > 1:
        pages = image_file.pages.repeat(factor, 1).repeat(factor, 2)
        image_file = replace(scale_metadata(image_file, factor), pages=pages)
    output_path = source_path.with_name(output_name)
    check_writable(output_path, image_file)
    write_image(output_path, image_file)
    return output_path
