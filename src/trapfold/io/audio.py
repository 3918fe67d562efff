"""Read and write WAV and FLAC files."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile
from numpy.typing import NDArray

from trapfold.core.errors import FileFormatError
from trapfold.core.validation import MAX_AUDIO_SAMPLE_COUNT
from trapfold.io.paths import convert_read_errors, open_atomic

SUFFIXES = (".wav", ".flac")
UNKNOWN_FRAME_COUNT = 2**63 - 1  # libsndfile reports this for FLAC written to a pipe.
MAX_PEAK = 4  # Full scale plus 12 dB of headroom.
WIDE_ENCODINGS = ("PCM_32", "DOUBLE")
# Any other encoding (8-bit or compressed) is written as PCM_16.
ENCODINGS = {"PCM_24", "FLOAT", *WIDE_ENCODINGS}


class AudioHeader(NamedTuple):
    """The format of an audio file. Samples have shape (frame_count, channel_count) and range ±1."""

    frame_count: int
    channel_count: int
    sample_rate: int
    encoding: str


def read_header(path: Path) -> AudioHeader:
    with convert_read_errors(path):
        info = soundfile.info(path)
        if info.frames == UNKNOWN_FRAME_COUNT:
            raise FileFormatError("the header has no length; encode it again to a file, not a pipe")
        if not 0 < (sample_count := info.frames * info.channels) <= MAX_AUDIO_SAMPLE_COUNT:
            raise FileFormatError(
                f"sample count must be from 1 to {MAX_AUDIO_SAMPLE_COUNT:,}, got {sample_count:,}"
            )
    encoding = info.subtype if info.subtype in ENCODINGS else "PCM_16"
    return AudioHeader(info.frames, info.channels, info.samplerate, encoding)


def read_chunks(path: Path, chunk_frame_count: int) -> Iterator[NDArray[Any]]:
    """Yield the samples of `path` in chunks of at most `chunk_frame_count` frames."""
    header = read_header(path)
    dtype = "float64" if header.encoding in WIDE_ENCODINGS else "float32"
    with convert_read_errors(path), soundfile.SoundFile(path) as file:
        for start in range(0, header.frame_count, chunk_frame_count):
            expected_count = min(chunk_frame_count, header.frame_count - start)
            if len(chunk := file.read(expected_count, dtype, always_2d=True)) < expected_count:
                raise FileFormatError(
                    f"the file is truncated: expected {header.frame_count:,} frames"
                )
            yield chunk


def read_reference_audio(path: Path) -> list[NDArray[Any]]:
    """Read ground truth audio as one signal of shape (1, frame_count, channel_count)."""
    (samples,) = read_chunks(path, MAX_AUDIO_SAMPLE_COUNT)
    if not np.isfinite(samples).all():
        raise FileFormatError(f"{path}: reference samples must be finite, got NaN or infinity")
    return [samples[None]]


def choose_encoding(dtype: np.dtype[Any]) -> str:
    """Return an encoding that can represent `dtype`."""
    return "FLOAT" if dtype.kind == "f" else "PCM_16" if dtype.itemsize < 4 else "PCM_32"


def check_full_scale(chunk: NDArray[Any]) -> NDArray[Any]:
    """Return `chunk`, or raise if its floats are integer sample values, which would clip."""
    if chunk.dtype.kind == "f" and (peak := np.abs(chunk).max()) > MAX_PEAK:
        raise FileFormatError(
            f"the peak amplitude is {peak:.3g}, but full scale is 1: scale the values, or "
            "state the samples' integer type, such as int16, as dtype"
        )
    return chunk


def write_audio(path: Path, header: AudioHeader, chunks: Iterable[NDArray[Any]]) -> None:
    """Write `chunks` atomically, in the format of the suffix. Integers span full scale."""
    if path.suffix.lower() not in SUFFIXES:
        raise FileFormatError(f"{path}: audio needs the suffix {' or '.join(SUFFIXES)}")
    if not soundfile.check_format(path.suffix[1:], header.encoding):
        raise FileFormatError(f"{path}: cannot store {header.encoding} samples; use .wav")
    settings = header.sample_rate, header.channel_count, header.encoding
    try:
        with (
            open_atomic(path) as output,
            soundfile.SoundFile(output, "w", *settings, format=path.suffix[1:]) as file,
        ):
            for chunk in chunks:
                if chunk.dtype.kind != "f":
                    chunk = chunk / 2.0 ** (8 * chunk.itemsize - 1) - (chunk.dtype.kind == "u")
                file.write(_quantise_samples(chunk.astype(np.float64), header.encoding))
    except soundfile.SoundFileError as error:
        raise FileFormatError(f"{path}: cannot be written: {error}") from error


def _quantise_samples(samples: NDArray[np.float64], encoding: str) -> NDArray[np.float64]:
    """Round to the nearest level of an integer `encoding`; libsndfile rounds down in WAV."""
    if not encoding.startswith("PCM_"):
        return samples
    level_count = 2.0 ** (int(encoding.removeprefix("PCM_")) - 1)
    return np.rint(samples * level_count) / level_count
