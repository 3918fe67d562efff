"""Recover audio of any length in overlapping chunks."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from math import ceil, prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trapfold.core.arrays import to_numpy
from trapfold.tasks.sensing.codec import decode_signal
from trapfold.tasks.sensing.measurements import Measurements
from trapfold.tasks.sensing.models import SpeechSensing
from trapfold.tasks.sensing.network import SensingModel

SEGMENT_LENGTH = SpeechSensing.block.width
CHUNK_FRAME_COUNT = 1200 * SEGMENT_LENGTH  # One minute at 16 kHz.


def recover_samples(measurements: Measurements, model: SensingModel) -> NDArray[Any]:
    """Return the (frame_count, channel_count) samples of `measurements` that are in memory."""
    values = to_numpy(measurements.values)
    frame_count, *channel_shape = measurements.shape
    samples = np.empty((frame_count, prod(channel_shape)), measurements.dtype)
    chunks = recover_chunks(measurements, lambda segments: values[..., segments, :], model)
    for index, chunk in enumerate(chunks):
        samples[index * CHUNK_FRAME_COUNT :][: len(chunk)] = chunk
    return samples


def recover_chunks(
    header: Measurements, read_segments: Callable[[slice], NDArray[Any]], model: SensingModel
) -> Iterator[NDArray[Any]]:
    """Yield consecutive (frame_count, channel_count) chunks of samples.

    `read_segments` returns the values of a slice of segments; those of `header` are not used.
    """
    frame_count, *channel_shape = header.shape
    halo_frame_count = model.halo_size * SEGMENT_LENGTH
    for chunk_start in range(0, frame_count, CHUNK_FRAME_COUNT):
        start = max(0, chunk_start - halo_frame_count)
        stop = min(frame_count, chunk_start + CHUNK_FRAME_COUNT + halo_frame_count)
        values = read_segments(slice(start // SEGMENT_LENGTH, ceil(stop / SEGMENT_LENGTH)))
        chunk = replace(header, values=values, shape=(stop - start, *channel_shape))
        samples = decode_signal(model, chunk.get_decoder_inputs())[0]
        yield samples[chunk_start - start :][:CHUNK_FRAME_COUNT]
