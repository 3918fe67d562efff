"""Scans for the MRI tests, by NumPy alone."""

import numpy as np
from skimage import data, transform

AXES = -2, -1


def compute_kspace(image):
    return np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(image, AXES), norm="ortho"), AXES)


def compute_samples(image, trajectory):
    """Evaluate the sum that defines the non-uniform Fourier transform."""
    rows, columns = (
        np.exp(-2j * np.pi * trajectory[..., axis, None] * (np.arange(size) - size // 2) / size)
        for axis, size in enumerate(image.shape[-2:])
    )
    rows, columns = (factor.reshape(-1, factor.shape[-1]) for factor in (rows, columns))
    samples = ((rows @ image) * columns).sum(-1) / np.sqrt(np.prod(image.shape[-2:]))
    return samples.reshape(image.shape[:-2] + trajectory.shape[:-1])


def build_radial_trajectory(size, spoke_count):
    angles = np.pi * np.arange(spoke_count) / spoke_count
    radii = np.arange(-size, size) / 2
    return np.stack([np.outer(np.sin(angles), radii), np.outer(np.cos(angles), radii)], -1)


def simulate_head(height, width, coil_count=6):
    """Return the magnitude (a photograph in an ellipse), the phase and the coil maps."""
    y, x = np.meshgrid(np.linspace(-1, 1, height), np.linspace(-1, 1, width), indexing="ij")
    support = np.clip(20 * (0.85 - np.hypot(y, x)), 0, 1)
    magnitude = support * (0.2 + transform.resize(data.camera()[40:300, 130:390], (height, width)))
    directions = np.exp(2j * np.pi * np.arange(coil_count) / coil_count)[:, None, None]
    maps = directions / (x + 1j * y - 1.7 * directions) ** 2
    return magnitude, np.exp(1j * (2 * x + y**2)), maps / np.linalg.norm(maps, axis=0)


def compute_complex_psnr(expected, actual):
    error = np.mean(np.abs(actual - expected) ** 2)
    return 10 * np.log10(np.abs(expected).max() ** 2 / (error + 1e-99))
