"""Blurred test images, by SciPy."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from tests.helpers.images import add_gaussian_noise, round_to_uint8
from trapfold.tasks.sharpening.kernels import build_named_kernel


def blur_image(image, kernel, sigma=0.0, mode="reflect"):
    """Convolve with an array or a description, add noise, and round to 8 bits."""
    taps = build_named_kernel(kernel) if isinstance(kernel, str) else kernel
    blurred = ndimage.convolve(image / 1, taps / taps.sum(), mode=mode, axes=(0, 1))
    return round_to_uint8(add_gaussian_noise(blurred, sigma))


def render_text():
    page = Image.new("L", (128, 96), 255)
    for top in (10, 35, 60):
        ImageDraw.Draw(page).text((10, top), "Total 1.25 mg", font=ImageFont.load_default(16))
    return np.asarray(page)
