"""Convert between audio files and measurement files of any length, in bounded memory."""

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace
from itertools import chain
from math import ceil, prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trapfold.io import audio
from trapfold.io.measurement_file import open_block_reader
from trapfold.io.paths import prefix_errors_with_path
from trapfold.tasks.sensing import recordings
from trapfold.tasks.sensing.measurements import Measurements, write_measurements
from trapfold.tasks.sensing.network import SensingModel


def sense_audio_file(
    input_path: Path, output_path: Path, measure_signal: Callable[..., Measurements]
) -> Measurements:
    """Write the measurements of an audio file, and return them with placeholder values."""
    frame_count, channel_count, sample_rate, encoding = audio.read_header(input_path)
    chunks = (
        measure_signal(samples[:, channel], sample_rate=sample_rate)
        for channel in range(channel_count)  # The values are stored one channel after another.
        for samples in audio.read_chunks(input_path, recordings.CHUNK_FRAME_COUNT)
    )
    first_chunk = next(chunks)
    channel_shape = (channel_count,) if channel_count > 1 else ()
    segment_count = ceil(frame_count / recordings.SEGMENT_LENGTH)
    values_shape = (*channel_shape, segment_count, len(first_chunk.matrix))
    with prefix_errors_with_path(input_path):
        header = replace(
            first_chunk,
            values=np.broadcast_to(np.zeros((), first_chunk.values.dtype), values_shape),
            shape=(frame_count, *channel_shape),
            source={"encoding": encoding},
        )
    values = (chunk.values for chunk in chain([first_chunk], chunks))
    write_measurements(output_path, header, values)
    return header


def recover_audio_file(
    input_path: Path, output_path: Path, header: Measurements, model: SensingModel
) -> None:
    """Write the audio of a measurement file. `header` is its content without the values."""
    assert header.sample_rate
    source_encoding = header.source.get("encoding")

    def iterate_chunks() -> Generator[NDArray[Any]]:
        with open_block_reader(input_path) as read_segments, prefix_errors_with_path(input_path):
            for samples in recordings.recover_chunks(header, read_segments, model):
                yield samples if source_encoding else audio.check_full_scale(samples)

    encoding = source_encoding or audio.choose_encoding(np.dtype(header.dtype))
    frame_count, *channel_shape = header.shape
    audio_header = audio.AudioHeader(frame_count, prod(channel_shape), header.sample_rate, encoding)
    with closing(iterate_chunks()) as chunks:
        audio.write_audio(output_path, audio_header, chunks)
