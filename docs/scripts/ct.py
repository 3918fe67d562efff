"""Draw docs/images/ct.jpg from scikit-image's Shepp-Logan phantom."""

from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data, transform

import trapfold

phantom = transform.resize(data.shepp_logan_phantom(), (256, 256))
angles = np.linspace(0, 180, 30, endpoint=False)
sinogram = transform.radon(phantom, angles)
panels = np.hstack([transform.iradon(sinogram, angles), trapfold.reconstruct_ct(sinogram), phantom])
image = Image.fromarray((panels / 0.5 * 255).clip(0, 255).astype(np.uint8))
image.save(Path(__file__).parents[1] / "images/ct.jpg", quality=88)
