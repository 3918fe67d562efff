"""Draw docs/images/volumes.jpg from scikit-image's `binary_blobs`."""

from pathlib import Path

import numpy as np
from PIL import Image
from scipy import signal
from skimage import data

import trapfold

rng = np.random.default_rng(0)
photons = 200.0 * data.binary_blobs(88, 0.13, n_dim=3, volume_fraction=0.1, rng=rng)[:52]
z, y, x = np.mgrid[-10:11, -12:13, -12:13]
variance = 1.5 + (0.5 * z) ** 2  # A Gaussian beam, which resembles a widefield kernel.
kernel = np.exp(-(x**2 + y**2) / (2 * variance)) / variance
stack = 1.0 * rng.poisson(signal.fftconvolve(photons, kernel / kernel.sum(), "valid").clip(0))

volumes = stack, trapfold.deblur(stack, kernel), photons[10:-10, 12:-12, 12:-12]
panels = [
    np.vstack([np.pad(view, 1, constant_values=255) for view in (v[16], v[:, 32])]) for v in volumes
]
pixels = np.hstack(panels).clip(0, 255).astype(np.uint8).repeat(4, 0).repeat(4, 1)
Image.fromarray(pixels).save(Path(__file__).parents[1] / "images/volumes.jpg", quality=85)
