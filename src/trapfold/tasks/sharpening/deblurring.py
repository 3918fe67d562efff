"""Deblurring of one image, with a given kernel or an estimated one."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from trapfold.core.arrays import Mask
from trapfold.operators.blur import Blur
from trapfold.tasks.sharpening.blind.estimation import EstimationStatus, estimate_blur
from trapfold.tasks.sharpening.network import Sharpener
from trapfold.tasks.sharpening.pipeline import sharpen_image


class DeblurringResult(NamedTuple):
    status: EstimationStatus
    kernel: NDArray[Any]
    image: NDArray[Any]
    """A copy of the input unless `status` is BLURRED."""
    sigma: float | None = None


def deblur_image(
    model: Sharpener,
    image: NDArray[Any],
    blur: Blur | None,
    sigma: float | None,
    missing: Mask | None,
) -> DeblurringResult:
    """Deblur a (height, width, channels) `image`. If `blur` is None, it is estimated."""
    if blur is not None:
        result = sharpen_image(model, image, blur, sigma, missing)
        return DeblurringResult(EstimationStatus.BLURRED, blur.kernel.numpy(), *result)
    status, kernel, is_linear = estimate_blur(image, missing)
    if status is not EstimationStatus.BLURRED:
        return DeblurringResult(status, kernel, image.copy())
    result = sharpen_image(
        model, image, Blur(kernel), sigma, missing, is_kernel_estimated=True, is_linear=is_linear
    )
    return DeblurringResult(status, kernel, *result)
