"""Draw docs/images/mri.jpg from scikit-image's `shepp_logan_phantom`."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from skimage import data, transform

import trapfold

phantom = transform.resize(data.shepp_logan_phantom(), (256, 256))
points = np.outer(np.exp(1j * np.pi * np.arange(24) / 24), np.arange(-128, 128, 0.5))
trajectory = np.stack([points.real, points.imag], axis=-1)
operator = trapfold.NUFFT(phantom.shape, trajectory)
samples = operator.forward(torch.from_numpy(phantom))
areas = torch.from_numpy(np.maximum(abs(points), 1 / 8) * np.pi / 48)
images = operator.adjoint(areas * samples), trapfold.reconstruct_mri(samples, trajectory=trajectory)
panels = np.hstack([*(image.abs().numpy() for image in images), phantom])
pixels = np.rint(255 * (panels / 0.6).clip(max=1)).astype(np.uint8)
Image.fromarray(pixels).save(Path(__file__).parents[1] / "images/mri.jpg", quality=88)
