"""Draw docs/images/sensing.jpg from scikit-image's `camera`."""

from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data

import trapfold

photo = data.camera()[48:336, 112:400]
panels = [trapfold.recover(trapfold.sense(photo, ratio)) for ratio in (0.02, 0.1)]
image = Image.fromarray(np.hstack([*panels, photo]))
image.save(Path(__file__).parents[1] / "images/sensing.jpg", quality=88)
