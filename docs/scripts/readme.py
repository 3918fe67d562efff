"""Draw docs/images/readme.jpg from scikit-image's samples: inputs above, results below."""

from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage import data
from skimage.transform import iradon, radon

import trapfold
from trapfold.tasks.sharpening.simulation import sample_kernel

SIZE = 224
rng = np.random.default_rng(0)

photo = data.chelsea()[40 : 40 + SIZE, 120 : 120 + SIZE]
noisy = photo + ndimage.gaussian_filter(rng.normal(0, 50, photo.shape), (0.7, 0.7, 0.5))

scene = data.astronaut()[:300, 70:370].astype(float)
shaken = ndimage.convolve(scene, sample_kernel(8, np.random.default_rng(4))[..., None])
shaken += rng.normal(0, 1, shaken.shape)
centre = np.s_[30 : 30 + SIZE, 38 : 38 + SIZE]

coffee = data.coffee()[40:376, 130:466]
coffee = np.asarray(Image.fromarray(coffee).resize((SIZE, SIZE)))
missing = rng.random((SIZE, SIZE)) < 0.8

phantom = np.array(Image.fromarray(255 * data.shepp_logan_phantom()).resize((SIZE, SIZE)))
angles = np.arange(0, 180, 6.0)
sinogram = radon(phantom, angles, preserve_range=True)

pairs = [
    (noisy, trapfold.denoise(noisy)),
    (shaken[centre], trapfold.deblur(shaken)[centre]),
    (coffee * ~missing[..., None], trapfold.inpaint(coffee, missing)),
    (2 * iradon(sinogram, angles), 2 * trapfold.reconstruct_ct(sinogram, angles)),
]
figure = np.hstack([np.vstack([np.atleast_3d(x) * np.ones(3) for x in pair]) for pair in pairs])
image = Image.fromarray(figure.round().clip(0, 255).astype(np.uint8))
image.save(Path(__file__).parents[1] / "images/readme.jpg", quality=85)
