"""`reconstruct_ct`."""

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from trapfold.core.arrays import Array, convert_to_input_precision
from trapfold.core.devices import Device
from trapfold.core.validation import check_flag, check_number, validate_sigma
from trapfold.tasks.base import ModelSource, resolve_model
from trapfold.tasks.ct.scan import Scan
from trapfold.tasks.denoising.api import GAUSSIAN_DENOISERS
from trapfold.tasks.restoration.prior import bind_denoiser


def reconstruct_ct[T: Array](
    sinogram: T,
    angles: ArrayLike | None = None,
    *,
    center: float | None = None,
    flat: ArrayLike | None = None,
    dark: ArrayLike | None = None,
    circle: bool = True,
    sigma: float | None = None,
    model: ModelSource = None,
    device: Device = None,
) -> T:
    """Reconstruct parallel-beam CT from few, limited-angle or noisy projections.

    Parameters
    ----------
    sinogram : ndarray or Tensor
        Shape (detectors, angles), as `skimage.transform.radon` returns it, or (slices, detectors,
        angles). Line integrals, or intensities if `flat` is given. NaN and masked values are
        missing, as are defective detectors and isolated outliers.
    angles : array_like, optional
        In degrees. By default equally spaced from 0 to 180 or 360, with the end excluded or
        included, whichever fits the data. A tie gives 180, excluded.
    center : float, optional
        The detector index of the rotation axis. By default it is estimated, once for a stack.
    flat, dark : array_like, optional
        The intensities without the object, and without the beam: a number, or an array with the
        shape of one projection, or several such frames on a first axis, which are averaged.
        ``flat=False`` states that `sinogram` holds line integrals, where its values are ambiguous.
    circle : bool, optional
        As in scikit-image: if False, the detector spans the diagonal of the image.
    sigma : float, optional
        The standard deviation of the noise in the line integrals. Estimated by default.
    model : str, path-like or Model, optional
        A Gaussian denoiser that replaces the shipped one as the prior.
    device : str or torch.device, optional
        Where the denoiser runs; by default the best device available.

    Returns
    -------
    ndarray or Tensor
        The attenuation per pixel, as (size, size) or (slices, size, size) about the rotation axis,
        with the type and floating-point precision of `sinogram`. With `circle`, size is the
        detector count, and the corners are zero.

    Raises
    ------
    InputError
        If the shapes disagree, `angles` seem to be radians, `sinogram` seems to be transposed or
        may hold intensities without `flat`, or there are over 2560 detectors.
    ConvergenceError
        If no image fits the projections, as when `angles` or `center` is wrong.

    Examples
    --------
    >>> image = np.pad(np.ones((8, 8)), 8)
    >>> radon = trapfold.Radon(image.shape, np.arange(0, 180, 15))
    >>> sinogram = radon.forward(torch.tensor(image)[None])[0].numpy()
    >>> bool(abs(trapfold.reconstruct_ct(sinogram) - image).max() < 0.1)
    True
    """
    scan = Scan.from_arrays(sinogram, angles, flat, dark)
    images, _ = reconstruct_scan(scan, center, circle, sigma, model, device)
    return convert_to_input_precision(images if np.ndim(sinogram) == 3 else images[0], sinogram)


def reconstruct_scan(
    scan: Scan,
    center: float | None,
    circle: bool,
    sigma: float | None,
    model: ModelSource,
    device: Device = None,
) -> tuple[Tensor, float]:
    """Return the (slices, size, size) images, and the detector index of the rotation axis."""
    check_flag("circle", circle)
    sigma = validate_sigma(sigma)
    if center is None:
        center = scan.estimate_center(circle)
    check_number("center", center, allow_zero=True)
    denoise = bind_denoiser(resolve_model(GAUSSIAN_DENOISERS, model, device))
    return scan.reconstruct(center, circle, sigma, denoise), center
