"""Established methods, on (height, width, channels) images in the range 0 to 255.

Each optional library is imported on use, so that a benchmark needs only its own peers.
"""

import numpy as np
import PIL.Image
from scipy.signal import convolve2d
from skimage import restoration


def inpaint_biharmonic(image, missing):
    return 255 * restoration.inpaint_biharmonic(image / 255, missing, channel_axis=2)


def inpaint_frequency_selective(image, missing):
    """Run OpenCV's frequency-selective reconstruction in its fast mode, on 8-bit grey."""
    import cv2

    estimate = np.empty_like(image[..., 0])
    is_known = np.uint8(~missing)
    cv2.xphoto.inpaint(image[..., 0].copy(), is_known, estimate, cv2.xphoto.INPAINT_FSR_FAST)
    return estimate[..., None]


def inpaint_extreme_pixels(image):
    """Remove salt-and-pepper noise by biharmonic inpainting of the pixels at 0 or 255."""
    return inpaint_biharmonic(image, np.isin(image[..., 0], (0, 255)))


def denoise_bm3d(image, sigma):
    import bm3d

    if image.shape[2] == 3:
        return 255 * bm3d.bm3d_rgb(image / 255, sigma / 255)
    return 255 * bm3d.bm3d(image[..., 0] / 255, sigma / 255)[..., None]


def blur_periodically(image, kernel):
    """Convolve a grey image with periodic borders, which the Wiener filter assumes."""
    return convolve2d(image[..., 0], kernel / kernel.sum(), "same", "wrap")[..., None]


def deblur_wiener(image, kernel, balance):
    return restoration.wiener(image[..., 0], kernel / kernel.sum(), balance, clip=False)[..., None]


def resize_bicubic(image, factor):
    size = [round(length * factor) for length in image.shape[1::-1]]
    resized = PIL.Image.fromarray(image.squeeze()).resize(size, PIL.Image.Resampling.BICUBIC)
    return np.atleast_3d(resized)


def estimate_espirit_maps(kspace):
    import sigpy.mri.app

    return sigpy.mri.app.EspiritCalib(kspace, show_pbar=False).run()


def reconstruct_l1_wavelet(kspace, maps, relative_weight):
    """Run SigPy's L1-wavelet method. `relative_weight` scales the zero-filled image's peak."""
    import sigpy.mri.app

    peak = np.linalg.norm(sigpy.ifft(kspace, axes=(1, 2)), axis=0).max()
    return sigpy.mri.app.L1WaveletRecon(kspace, maps, relative_weight * peak, show_pbar=False).run()
