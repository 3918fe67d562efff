"""Compressive sensing: `sense` measures a signal, and `recover` needs the measurements alone."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trapfold.core.arrays import Array, convert_to_input_container, to_numpy
from trapfold.core.devices import Device
from trapfold.core.errors import InputError
from trapfold.tasks.base import ModelSource, resolve_model
from trapfold.tasks.denoising.gaussian import Denoiser
from trapfold.tasks.restoration.blockwise import recover_blocks
from trapfold.tasks.sensing.codec import decode_signal, measure_blocks, supports_matrix
from trapfold.tasks.sensing.matrices import infer_block, validate_matrix
from trapfold.tasks.sensing.measurements import Measurements, get_model_class, validate_signal_shape
from trapfold.tasks.sensing.models import ImageSensing, SpeechSensing
from trapfold.tasks.sensing.network import SensingModel
from trapfold.tasks.sensing.recordings import recover_samples

SENSORS: tuple[type[SensingModel], ...] = (ImageSensing, SpeechSensing)


def sensing_matrix(ratio: float | None = None, *, model: ModelSource = None) -> NDArray[np.float32]:
    """Return the sampling matrix Φ of a sensing model.

    Parameters
    ----------
    ratio : float, optional
        Measurements for each signal value, which selects the first rows. By default, all rows.
    model : str, path-like or Model, optional
        "sense-image" (the default), "sense-speech", a model file or a loaded model.

    Returns
    -------
    ndarray
        Shape (rows, values in a block).

    Raises
    ------
    InputError
        If `ratio` is outside the model's range.

    Examples
    --------
    >>> trapfold.sensing_matrix(0.25).shape
    (256, 1024)
    """
    network = resolve_model(SENSORS, model, None if isinstance(model, SensingModel) else "cpu")
    row_count = network.config.rows if ratio is None else network.get_row_count(ratio)
    return network.sampler.get_matrix(row_count).float().numpy(force=True).copy()


def sense(
    signal: Array,
    ratio: float | None = None,
    *,
    sample_rate: int | None = None,
    matrix: Any = None,
    model: ModelSource = None,
) -> Measurements:
    """Measure an image in blocks of 32×32, or audio in segments of 800 samples.

    Parameters
    ----------
    signal : ndarray or Tensor
        Of any real dtype and scale. An image is (height, width) or (height, width, channels);
        audio is (samples,) or (samples, channels).
    ratio : float, optional
        Measurements for each value: 0.01 to 0.5 for images, 0.1 to 0.5 for audio.
    sample_rate : int, optional
        Marks `signal` as audio.
    matrix : array_like, optional
        Your own Φ, instead of `ratio`. For images its blocks may be any square.
    model : str, path-like or Model, optional
        Measure with this model's Φ instead of the shipped one.

    Returns
    -------
    Measurements
        Its `values` are linear in `signal`.

    Raises
    ------
    InputError
        If `signal` has missing values, or `ratio` or `matrix` is invalid.

    Examples
    --------
    >>> trapfold.sense(np.ones((64, 64)), ratio=0.25).values.shape
    (4, 256)
    """
    array, model_class = to_numpy(signal), get_model_class(sample_rate)
    shape = validate_signal_shape(array.shape, sample_rate)
    if array.dtype.kind not in "biuf" or not np.isfinite(array).all() or np.ma.is_masked(signal):
        raise InputError(
            f"signal must hold real numbers, and no NaN, infinite or masked ones; "
            f"got dtype={array.dtype}"
        )
    if matrix is None:
        network = resolve_model(
            (model_class,), model, None if isinstance(model, SensingModel) else "cpu"
        )
        matrix = network.sampler.get_matrix(network.get_row_count(ratio))
    elif ratio is not None or model is not None:
        raise InputError(f"matrix excludes ratio and model, got ratio={ratio} and model={model}")
    matrix = validate_matrix(matrix, block := infer_block(matrix, model_class.block))
    values: Any = measure_blocks(array.reshape(shape), matrix, block)
    values = values[0] if array.ndim == (2 if sample_rate is None else 1) else values
    if np.can_cast(array.dtype, np.float32) and np.abs(values).max() < 1e38:
        values = values.astype(np.float32)
    values = convert_to_input_container(values, signal)
    return Measurements(values, array.shape, matrix, sample_rate=sample_rate, dtype=array.dtype)


def recover(
    measurements: Measurements | str | os.PathLike[str],
    *,
    sigma: float | None = None,
    model: ModelSource = None,
    device: Device = None,
) -> Array:
    """Recover a signal from its compressive measurements.

    An image that was measured with another matrix than the shipped one is recovered with the
    denoiser as its prior.

    Parameters
    ----------
    measurements : Measurements, str or path-like
        From `sense`, constructed by you, or a measurement file.
    sigma : float, optional
        The standard deviation of the noise in the values; by default `measurements.sigma`.
    model : str, path-like or Model, optional
        Replaces the shipped model.
    device : str or torch.device, optional
        Where the network runs; by default the best device available.

    Returns
    -------
    ndarray or Tensor
        The signal in its own shape, dtype and scale; a tensor if the values are one.

    Raises
    ------
    InputError
        If `model` was not trained for the matrix, or the file is invalid.

    Examples
    --------
    >>> image = np.full((32, 32), 200, np.uint8)
    >>> np.array_equal(trapfold.recover(trapfold.sense(image, 0.1)), image)
    True
    """
    if isinstance(measurements, str | os.PathLike):
        measurements = Measurements.load(measurements)
    if not isinstance(measurements, Measurements):
        raise InputError(
            f"recover needs Measurements or a path, got a {type(measurements).__name__}"
        )
    if sigma is not None:
        measurements = replace(measurements, sigma=sigma)
    network = resolve_model((get_model_class(measurements.sample_rate),), model, device)
    if measurements.sample_rate:
        signal = recover_samples(measurements, network)
    elif model is None and not supports_matrix(network, measurements.matrix):
        signal = recover_blocks(
            *measurements.get_decoder_inputs(),
            measurements.block,
            resolve_model((Denoiser,), None, device),
        )
    else:
        signal = decode_signal(network, measurements.get_decoder_inputs())
    return convert_to_input_container(signal.reshape(measurements.shape), measurements.values)
