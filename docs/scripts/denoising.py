"""Draw docs/images/denoising.jpg from scikit-image's `astronaut` and `cell`."""

from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage import data

import trapfold

rng = np.random.default_rng(0)
photo = data.astronaut()[20:260, 110:350]
noisy = photo + ndimage.gaussian_filter(rng.normal(0, 45, photo.shape), (0.7, 0.7, 0.6))
cell = data.cell()[260:500, 300:540]
gain = cell.mean() / 2
counts = gain * rng.poisson(cell / gain)
panels = [np.atleast_3d(x) * np.ones(3) for y in (noisy, counts) for x in (y, trapfold.denoise(y))]
figure = np.hstack(panels).round().clip(0, 255).astype(np.uint8)
Image.fromarray(figure).save(Path(__file__).parents[1] / "images/denoising.jpg", quality=85)
