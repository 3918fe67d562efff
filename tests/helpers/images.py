"""Test images, their degradations, and PSNR, by NumPy alone."""

import numpy as np
from skimage import data

GREY = data.camera()[60:252, 150:342]
SMALL_GREY = data.camera()[90:154, 200:264]
ASYMMETRIC_KERNEL = np.triu(np.random.default_rng(0).random((6, 9)))
ASYMMETRIC_KERNEL /= ASYMMETRIC_KERNEL.sum()


def compute_psnr(truth, result, peak=255):
    return 10 * np.log10(peak**2 / max(np.square(result - truth.astype(float)).mean(), 1e-9))


def add_gaussian_noise(image, sigma):
    return image + np.random.default_rng(0).normal(0, sigma, image.shape)


def round_to_uint8(image):
    return image.round().clip(0, 255).astype(np.uint8)
