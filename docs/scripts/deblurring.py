"""Draw docs/images/deblurring.jpg from scikit-image's `astronaut`."""

from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage import data

import trapfold

times = np.linspace(-1, 1, 400)
path = 7 * times + 2 * np.sin(5 * times), 6 * np.sin(2.5 * times) + 5 * times**2 - 1.5
shake, *_ = np.histogram2d(*path, bins=25, range=[(-12.5, 12.5)] * 2)
shake = ndimage.gaussian_filter(shake / shake.sum(), 0.5)

photo = data.astronaut()[20:320, 80:380]
blurred = ndimage.convolve(photo / 1, shake, axes=(0, 1))
blurred = (blurred + np.random.default_rng(0).normal(0, 1.5, photo.shape)).round().clip(0, 255)
blurred = blurred.astype(np.uint8)
panels = [blurred.copy(), trapfold.deblur(blurred), photo]
for panel, kernel in zip(panels, (shake, trapfold.estimate_kernel(blurred)), strict=False):
    inset = np.pad(kernel, [((25 - side) // 2,) * 2 for side in kernel.shape]) / kernel.max()
    panel[-75:, :75] = 255 * inset.repeat(3, 0).repeat(3, 1)[..., None]
Image.fromarray(np.hstack(panels)).save(
    Path(__file__).parents[1] / "images/deblurring.jpg", quality=85
)
