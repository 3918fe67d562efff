"""`Measurements`, and their file."""

import os
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, field
from math import prod
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from trapfold.core.arrays import MAX_CHANNEL_COUNT, to_numpy
from trapfold.core.errors import InputError
from trapfold.core.validation import MAX_AUDIO_SAMPLE_COUNT, check_pixel_count, validate_sigma
from trapfold.io.measurement_file import read_measurement_file, write_measurement_file
from trapfold.signal.blocks import Block
from trapfold.tasks.base import resolve_model
from trapfold.tasks.sensing.codec import DecoderInputs
from trapfold.tasks.sensing.matrices import (
    compute_fingerprint,
    find_rows_by_fingerprint,
    infer_block,
    validate_matrix,
)
from trapfold.tasks.sensing.models import ImageSensing, SpeechSensing
from trapfold.tasks.sensing.network import SensingModel


def get_model_class(sample_rate: int | None) -> type[SensingModel]:
    return ImageSensing if sample_rate is None else SpeechSensing


def validate_signal_shape(shape: tuple[int, ...], sample_rate: int | None) -> tuple[int, int, int]:
    """Return `shape` as (height, width, channels). Audio has a height of 1."""
    if sample_rate is not None and not (
        isinstance(_convert_integral_float(sample_rate), Integral) and 0 < sample_rate < 2**31
    ):
        raise InputError(
            f"sample_rate must be a positive integer below 2³¹, got sample_rate={sample_rate!r}"
        )
    sides = shape if sample_rate is None else (1, *shape)
    if len(sides) not in (2, 3) or not all(isinstance(n, Integral) and n > 0 for n in sides):
        raise InputError(
            f"got shape={shape}. An image has (height, width) or (height, width, channels); "
            "audio has (samples,) or (samples, channels), and needs a sample_rate"
        )
    height, width, channel_count = map(int, (*sides, 1)[:3])
    if channel_count > MAX_CHANNEL_COUNT:
        raise InputError(
            f"a signal has at most {MAX_CHANNEL_COUNT} channels, on the last axis; "
            f"got shape={shape}"
        )
    if sample_rate is None:
        check_pixel_count(height * width)
    elif width * channel_count > MAX_AUDIO_SAMPLE_COUNT:
        raise InputError(
            f"audio is over the limit of {MAX_AUDIO_SAMPLE_COUNT:,} samples, got shape={shape}"
        )
    return height, width, channel_count


@dataclass(frozen=True, eq=False)
class Measurements:
    """Φ times each block of a signal, with what is needed to recover it.

    Parameters
    ----------
    values : ndarray or Tensor
        Shape (blocks, rows), or (channels, blocks, rows) if `shape` has channels. The blocks are
        in row-major order, and may be two axes.
    shape : tuple of int
        The signal's shape.
    matrix : array_like
        Φ, as (rows, side²) for flattened square blocks, or (rows, 800) for audio.
    sample_rate : int, optional
        Marks the signal as audio.
    dtype : dtype, optional
        Of the recovered signal; by default the floating type of `values`.
    sigma : float, optional
        The standard deviation of the noise in `values`.
    source : dict, optional
        Metadata for writing the recovered file, such as its colour profile.

    Raises
    ------
    InputError
        If the shapes of `values`, `shape` and `matrix` disagree.

    Examples
    --------
    >>> phi = trapfold.sensing_matrix(0.1)
    >>> trapfold.Measurements(np.ones((2, 1024)) @ phi.T, (32, 64), phi).save("measured.npz")
    >>> trapfold.Measurements.load("measured.npz").shape
    (32, 64)
    """

    values: Any
    shape: tuple[int, ...]
    matrix: NDArray[Any]
    _: KW_ONLY
    sample_rate: int | None = None
    dtype: DTypeLike | None = None
    sigma: float = 0.0
    source: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "shape", tuple(map(_convert_integral_float, np.ravel(self.shape).tolist()))
        )
        object.__setattr__(self, "sample_rate", _convert_integral_float(self.sample_rate))
        block, values = self.block, to_numpy(self.values)
        *size, channel_count = validate_signal_shape(self.shape, self.sample_rate)
        object.__setattr__(self, "matrix", validate_matrix(self.matrix, block))
        grid, row_count = block.get_grid_shape(*size), len(self.matrix)
        valid_shapes = [(channel_count, prod(grid), row_count), (channel_count, *grid, row_count)]
        valid_shapes = [valid_shape[1:] for valid_shape in valid_shapes] * (
            channel_count == 1
        ) + valid_shapes
        if values.shape not in valid_shapes:
            raise InputError(
                f"the values have shape {values.shape}, but a signal of {self.shape} and a matrix "
                f"of {row_count} rows give {valid_shapes[0]}: blocks, then rows"
            )
        if values.dtype.kind not in "iuf" or not np.isfinite([values.min(), values.max()]).all():
            raise InputError(f"values must be finite real numbers, got dtype={values.dtype}")
        default = np.promote_types(values.dtype, np.float32)
        try:
            dtype = np.dtype(default if self.dtype is None else self.dtype).newbyteorder("=")
        except (TypeError, ValueError, SyntaxError) as error:
            raise InputError(f"dtype must be a NumPy type, got dtype={self.dtype!r}") from error
        object.__setattr__(self, "dtype", dtype)
        if dtype.kind not in "biuf":
            raise InputError(f"dtype must be a type of real numbers, got dtype={dtype}")
        object.__setattr__(self, "sigma", validate_sigma(self.sigma) or 0.0)

    @property
    def block(self) -> Block:
        return infer_block(self.matrix, get_model_class(self.sample_rate).block)

    def get_decoder_inputs(self) -> DecoderInputs:
        *size, channel_count = validate_signal_shape(self.shape, self.sample_rate)
        values = to_numpy(self.values).reshape(channel_count, -1, len(self.matrix))
        return DecoderInputs(values, self.matrix, tuple(size), np.dtype(self.dtype), self.sigma)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an .npz file to `path`. A shipped matrix is stored by its fingerprint."""
        write_measurements(Path(path), self)

    @classmethod
    def load(cls, path: str | os.PathLike[str], matrix: Any = None) -> Measurements:
        """Read the file `path`. `matrix` is required only if the file has none."""
        return read_measurements(Path(path), matrix)


def write_measurements(
    path: Path, measurements: Measurements, chunks: Iterable[NDArray[Any]] | None = None
) -> None:
    """With `chunks`, those are the values, and `measurements` gives only their shape and dtype."""
    fingerprint = compute_fingerprint(measurements.matrix)
    shipped = _get_shipped_matrix(measurements.sample_rate)[: len(measurements.matrix)]
    entries = {
        "values": to_numpy(measurements.values),
        "shape": measurements.shape,
        "dtype": str(measurements.dtype),
        "sigma": measurements.sigma,
        "sample_rate": measurements.sample_rate,
        "matrix_id": fingerprint,
        "matrix": None if np.array_equal(shipped, measurements.matrix) else measurements.matrix,
    }
    write_measurement_file(path, entries, measurements.source, chunks)


def read_measurements(path: Path, matrix: Any, header_only: bool = False) -> Measurements:
    """With `header_only`, the values are not read: they are zeros that take no memory."""
    entries, source = read_measurement_file(path, header_only)
    try:
        fingerprint, stored = entries.pop("matrix_id", None), entries.pop("matrix")
        sample_rate = entries.get("sample_rate")
        value_count = np.atleast_1d(entries["values"]).shape[-1]
        if stored is None and fingerprint is not None:
            stored = find_rows_by_fingerprint(_get_shipped_matrix(sample_rate), fingerprint)
        if matrix is None and stored is None:
            raise InputError(
                "the file has no matrix, so pass the one that measured it"
                if fingerprint is None
                else "the file's matrix is not one that this trapfold ships; upgrade, or pass it"
            )
        phi = stored if matrix is None else matrix
        phi = validate_matrix(phi, infer_block(phi, get_model_class(sample_rate).block))
        if stored is not None and not _are_close(phi[:value_count], stored[:value_count]):
            raise InputError("the file was measured with another matrix than the one given")
        phi = phi if stored is None else stored
        if fingerprint not in (None, compute_fingerprint(phi)):
            raise InputError("the file was measured with another matrix than this one")
        phi = phi[:value_count] if fingerprint else phi  # The last values may have been dropped.
        return Measurements(matrix=phi, source=source, **entries)
    except (ValueError, TypeError) as error:
        raise InputError(f"{path}: {error}") from error


def _get_shipped_matrix(sample_rate: int | None) -> NDArray[Any]:
    return resolve_model((get_model_class(sample_rate),), None, "cpu").sampler.matrix.numpy()


def _convert_integral_float(number: Any) -> Any:
    """MATLAB and R write whole numbers as floats."""
    return int(number) if isinstance(number, float) and number.is_integer() else number


def _are_close(actual: NDArray[Any], expected: NDArray[Any]) -> bool:
    return actual.shape == expected.shape and np.allclose(
        actual, expected, atol=1e-3 * np.abs(actual).max()
    )
