"""The commands process long audio in chunks."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import soundfile

from trapfold import recover, sense
from trapfold.signal.metrics import compute_snr
from trapfold.tasks.sensing import codec, recordings
from trapfold.tasks.sensing.models import SpeechSensing


@pytest.fixture
def shorten_chunks(monkeypatch):
    return lambda: monkeypatch.setattr(recordings, "CHUNK_FRAME_COUNT", 11 * 800)


@pytest.mark.parametrize("frame_count", [1, 8800, 8801, 23_999])
@pytest.mark.parametrize("channel_shape", [(), (2,)])
def test_chunked_result_matches_the_unchunked_one(
    cli, shorten_chunks, voice, channel_shape, frame_count
):
    samples = np.c_[voice, voice[::-1]] if channel_shape else voice
    samples = samples[-frame_count:].astype(np.float32)
    soundfile.write("in.wav", samples, 16000, "FLOAT")
    unchunked = sense(samples, 0.4, sample_rate=16000)
    expected = compute_snr(samples, recover(unchunked))
    shorten_chunks()
    assert cli("sense", "in.wav", "--ratio", 0.4, "-o", "m.npz")[0] == 0
    np.testing.assert_allclose(np.load("m.npz")["values"], unchunked.values, atol=1e-7, strict=True)
    assert cli("recover", "m.npz", "-o", "out.wav")[0] == 0
    actual = soundfile.read("out.wav", dtype="float32")[0]
    np.testing.assert_array_equal(actual, recover("m.npz"))
    # Each chunk has its own STFT frame grid. Shifting the signal also changes the SNR by 0.4 dB.
    assert compute_snr(samples, actual) == pytest.approx(expected, abs=0.6)


def test_aligned_chunks_have_no_boundary_error(monkeypatch, voice):
    measurements = sense(np.tile(voice, 3), 0.4, sample_rate=16000)
    unchunked = recover(measurements)
    segment_count = 64 + SpeechSensing.halo_size  # 64 segments are 25 of the coarsest STFT frames.
    monkeypatch.setattr(recordings, "CHUNK_FRAME_COUNT", segment_count * 800)
    boundary = slice(800 * segment_count - 400, 800 * segment_count + 400)
    assert compute_snr(unchunked[boundary], recover(measurements)[boundary]) > 45


def test_values_in_any_memory_layout_are_read_in_chunks(cli, shorten_chunks, voice):
    shorten_chunks()
    measurements = sense(np.c_[voice, -voice], 0.3, sample_rate=16000)
    values = np.asfortranarray(measurements.values[:, None], ">f8")
    np.savez_compressed(
        "m.npz",
        values=values,
        matrix=measurements.matrix,
        shape=measurements.shape,
        sample_rate=16000,
    )
    assert cli("recover", "m.npz", "-o", "out.wav")[0] == 0
    np.testing.assert_allclose(soundfile.read("out.wav")[0], recover(measurements), atol=1e-6)


def test_memory_does_not_grow_with_the_length(cli, monkeypatch, voice):
    """tracemalloc counts the NumPy arrays of the samples and the values."""
    monkeypatch.setattr(recordings, "CHUNK_FRAME_COUNT", 100 * 800)
    monkeypatch.setattr(codec, "_decode_tiles", decode_silence)
    peaks = []
    for repeat_count in (10, 10, 160):  # The first loads the model.
        soundfile.write("in.wav", np.tile(voice, repeat_count), 16000)
        tracemalloc.start()
        assert cli("sense", "in.wav", "--ratio", 0.5, "-o", "m.npz", "--force")[0] == 0
        assert cli("recover", "m.npz", "-o", "out.wav", "--force")[0] == 0
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 2e6  # The values alone take 7.7 MB.


def decode_silence(model, projection, b, sigma, depth):
    return b.new_zeros(len(b), 1, 800 * b.shape[2])


def test_error_in_a_late_chunk_leaves_no_file(cli, shorten_chunks, voice):
    shorten_chunks()
    soundfile.write("in.wav", np.r_[voice, np.nan], 16000, "FLOAT")
    assert "in.wav: signal must" in cli("sense", "in.wav", "--ratio", 0.3, "-o", "out.npz")[1]
    soundfile.write("in.flac", voice, 16000)
    Path("in.flac").write_bytes(Path("in.flac").read_bytes()[:-999])
    assert "in.flac: cannot be read" in cli("sense", "in.flac", "--ratio", 0.3, "-o", "out.npz")[1]
    measurements = sense(voice, 0.3, sample_rate=16000)
    measurements.values[-1] = np.nan
    measurements.save("m.npz")
    assert "m.npz: values must be finite" in cli("recover", "m.npz", "-o", "out.wav")[1]
    assert {path.name for path in Path().iterdir()} == {"in.wav", "in.flac", "m.npz"}


def test_errors_name_the_file_and_the_cause(cli, voice):
    soundfile.write("many.wav", np.zeros((9, 65)), 16000)
    soundfile.write("piped.flac", voice, 16000)
    with Path("piped.flac").open("r+b") as file:
        file.seek(22)  # The low bytes of the length.
        file.write(bytes(4))
    output = cli("sense", ".", "--ratio", 0.3, "-o", "out")[1]
    assert "many.wav: a signal has at most 64 channels" in output
    assert "piped.flac: cannot be read: the header has no length" in output
    with pytest.raises(ValueError, match="sample_rate"):
        sense(voice, 0.3, sample_rate=2**31)
