"""A Gaussian denoiser as the prior of plug-and-play restoration."""

from trapfold.optim.plug_and_play import Denoise
from trapfold.tasks.denoising.gaussian import GaussianModel, denoise_gaussian


def bind_denoiser(network: GaussianModel) -> Denoise:
    """Return the function that runs `network` in single precision on images of any precision."""
    return lambda images, sigma: denoise_gaussian(network, images.float(), sigma).to(images)
