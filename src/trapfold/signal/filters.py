"""Fixed filters on (batch, channels, height, width)."""

from torch import Tensor
from torch.nn import functional

PYRAMID_LEVEL_COUNT = 8
COARSE_WEIGHT = 0.01  # Of the next pyramid level, relative to a known pixel.


def blur_binomial(image: Tensor) -> Tensor:
    """Apply the 3x3 binomial filter, with replicated edges."""
    image = functional.pad(image, (1, 1, 1, 1), mode="replicate")
    for _ in range(2):
        image = image[..., 1:, :] + image[..., :-1, :]
        image = image[..., 1:] + image[..., :-1]
    return image.div_(16)


def compute_local_mean(image: Tensor, cell_size: int) -> Tensor:
    """Average smoothly over about three cells, at the cells' resolution."""
    coarse = blur_binomial(functional.avg_pool2d(image, cell_size))
    return functional.interpolate(coarse, scale_factor=cell_size, mode="bilinear")


def fill_missing(image: Tensor, known: Tensor) -> Tensor:
    """Keep the finite `image` where `known` is 1, and interpolate it where `known` is 0."""
    return _interpolate_pyramid(image * known, known, PYRAMID_LEVEL_COUNT).lerp_(image, known)


def _interpolate_pyramid(image: Tensor, weight: Tensor, level_count: int) -> Tensor:
    """Normalised convolution of the premultiplied `image`; the coarsest level is its mean."""
    if not level_count:
        mean = image.sum((2, 3), keepdim=True) / weight.sum((2, 3), keepdim=True).clamp_min(1e-30)
        return mean.expand_as(image)
    sums, weights = (functional.avg_pool2d(part, 2, ceil_mode=True) for part in (image, weight))
    coarse = _interpolate_pyramid(sums, weights, level_count - 1)
    coarse = functional.interpolate(coarse, scale_factor=2, mode="bilinear")
    crop = 0, image.shape[3] - coarse.shape[3], 0, image.shape[2] - coarse.shape[2]
    total = blur_binomial(image).add_(functional.pad(coarse, crop), alpha=COARSE_WEIGHT)
    return total.div_(blur_binomial(weight).add_(COARSE_WEIGHT))
