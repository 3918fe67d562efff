"""Draw docs/images/inpainting.jpg from scikit-image's `chelsea`."""

from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data

import trapfold
from trapfold.signal.masks import parse_mask_pattern

photo, rng = data.chelsea()[:, 70:370], np.random.default_rng(0)
patterns = "pixels:50", "scratches:4", "text:4"
missing = np.any([parse_mask_pattern(p)(photo.shape[:2], rng) for p in patterns], axis=0)
panels = np.hstack([photo * ~missing[..., None], trapfold.inpaint(photo, missing), photo])
Image.fromarray(panels).save(Path(__file__).parents[1] / "images/inpainting.jpg", quality=85)
