from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.fft import dctn
from skimage import data

import trapfold
from trapfold import Measurements, recover, sense, sensing_matrix
from trapfold.signal.blocks import Block
from trapfold.signal.metrics import compute_psnr, compute_snr
from trapfold.tasks.sensing.models import ImageSensing, SpeechSensing

CAMERA = data.camera()[80:208, 180:340]


def split_blocks(image):
    rows, columns = (range(0, side, 32) for side in image.shape)
    return np.array([image[r : r + 32, c : c + 32].ravel() for r in rows for c in columns], float)


def test_block_dct_matches_scipy():
    block = np.random.default_rng(0).random((4, 6))
    result = Block(4, 6).apply_dct(torch.tensor(block).flatten())
    np.testing.assert_allclose(result, dctn(block, norm="ortho").ravel(), atol=1e-12)
    np.testing.assert_allclose(Block(4, 6).apply_inverse_dct(result), block.ravel())


@pytest.mark.parametrize("ratio", [0.01, 0.1, 0.3, 0.5])
def test_values_equal_matrix_times_each_block(ratio):
    phi = sensing_matrix(ratio)
    assert len(phi) == int(1024 * ratio)
    np.testing.assert_array_equal(phi, sensing_matrix()[: len(phi)])
    np.testing.assert_allclose(phi @ phi.T, np.eye(len(phi)), atol=1e-3)
    np.testing.assert_allclose(sense(CAMERA, ratio).values, split_blocks(CAMERA) @ phi.T, atol=1e-3)


@given(st.integers(1, 70), st.integers(1, 70), st.sampled_from([None, 8000]), st.floats(-9, 9))
def test_sense_is_linear_at_any_size(height, width, sample_rate, factor):
    shape = (height, width) if sample_rate is None else (30 * height + width, 2)
    first, second = np.random.default_rng(0).standard_normal((2, *shape))
    values = [
        sense(s, 0.2, sample_rate=sample_rate).values
        for s in (first, second, first + factor * second)
    ]
    np.testing.assert_allclose(values[0] + factor * values[1], values[2], atol=1e-9)


def test_recovered_image_reproduces_measurements():
    phi = sensing_matrix(0.3)
    values = split_blocks(CAMERA) @ phi.T
    result = recover(Measurements(values, CAMERA.shape, matrix=phi))
    np.testing.assert_allclose(split_blocks(result) @ phi.T, values, atol=0.01)
    assert compute_psnr(recover(sense(CAMERA, 0.3)), result.clip(0, 255)) > 50


def test_recover_beats_linear_estimate_and_improves_with_ratio():
    scores = []
    for ratio in (0.01, 0.1, 0.3, 0.5):
        m = sense(CAMERA, ratio)
        linear = compute_psnr(split_blocks(CAMERA).astype(np.uint8), m.values @ m.matrix)
        scores.append(compute_psnr(CAMERA, recover(m)))
        assert scores[-1] > linear + 1.15
    assert scores == sorted(scores)


@settings(max_examples=12)
@given(
    st.integers(1, 70),
    st.integers(1, 70),
    st.sampled_from([(), (1,), (2,), (3,), (4,)]),
    st.sampled_from(["u1", ">u2", "i8", "f2", "f4", "f8"]),
)
def test_recover_preserves_shape_and_dtype(height, width, channels, dtype):
    image = np.dstack([data.astronaut(), data.camera()])[99 : 99 + height, 199 : 199 + width]
    image = (image[..., : channels[0]] if channels else image[..., 0]).astype(dtype)
    result = recover(sense(image, 0.5))
    assert (result.shape, result.dtype) == (image.shape, image.dtype.newbyteorder("="))
    assert np.abs(result.astype(float) - image).mean() < 8


@pytest.mark.parametrize(("gain", "offset"), [(1e-200, 0), (1e200, 0), (0.01, 30_000), (-1, 0)])
def test_recover_is_equivariant_to_scale_and_offset(photo, gain, offset):
    plain = compute_psnr(photo, recover(sense(photo * 1.0, 0.2)))
    transformed = (recover(sense(photo * float(gain) + offset, 0.2)) - offset) / gain
    assert compute_psnr(photo, transformed) == pytest.approx(plain, abs=0.3 if gain < 0 else 0.02)


@pytest.mark.parametrize("level", [0, 200])
def test_constant_image_stays_constant(level):
    flat = np.full((40, 50, 3), level, np.uint8)
    np.testing.assert_array_equal(recover(sense(flat, 0.01)), flat)


def test_tensor_input_gives_tensor_output():
    result = recover(sense(torch.tensor(CAMERA), 0.1))
    assert torch.equal(result, torch.tensor(recover(sense(CAMERA, 0.1))))


def test_tiled_result_matches_untiled(monkeypatch, voice):
    cases = [(ImageSensing, CAMERA * 1.0, None, 2), (SpeechSensing, voice, 16000, 10)]
    for model_class, signal, sample_rate, tile_size in cases:
        m = sense(signal, 0.25, sample_rate=sample_rate)
        untiled = compute_snr(signal, recover(m))
        monkeypatch.setattr(model_class, "tile_size", tile_size)
        assert compute_snr(signal, recover(m)) == pytest.approx(
            untiled, abs=0.3 if sample_rate else 0.1
        )


def test_sigma_reduces_measurement_noise():
    m = sense(CAMERA, 0.3)
    noisy = replace(m, values=m.values + np.random.default_rng(0).normal(0, 12, m.values.shape))
    clean, noisy_error, denoised_error = (
        np.mean((recover(m, sigma=sigma) - CAMERA.astype(float)) ** 2)
        for m, sigma in [(m, 0), (noisy, 0), (noisy, 12)]
    )
    assert noisy_error < clean + 1.5 * 0.3 * 12**2
    assert denoised_error < 0.85 * noisy_error


def test_scaled_rounded_and_permuted_matrix_is_supported():
    phi = np.round(4000 * sensing_matrix(0.2)[::-1]).astype(np.int16)
    result = recover(Measurements(split_blocks(CAMERA) @ phi.T, CAMERA.shape, phi, dtype="u1"))
    assert compute_psnr(CAMERA, result) == pytest.approx(
        compute_psnr(CAMERA, recover(sense(CAMERA, 0.2))), abs=0.1
    )


@pytest.mark.parametrize("scale", [1e-6, 1, 30_000])
def test_speech_beats_linear_estimate_at_any_scale(voice, scale):
    m = sense(voice * scale, 0.25, sample_rate=16000)
    linear = compute_snr(voice, (m.values @ m.matrix).ravel() / scale)
    assert compute_snr(voice, recover(m) / scale) > linear + 5


def test_segment_boundaries_are_continuous(voice):
    differences = np.diff(recover(sense(voice, 0.25, sample_rate=16000)) - voice) ** 2
    assert differences[799::800].mean() < 4 * differences.mean()


@pytest.mark.parametrize("length", [1, 799, 801, 5000])
def test_stereo_of_any_length_keeps_silent_channel(voice, length):
    stereo = np.c_[20_000 * voice[999 : 999 + length], np.zeros(length)].astype(np.int16)
    result = recover(sense(stereo, 0.5, sample_rate=44100))
    assert (result.shape, result.dtype) == (stereo.shape, stereo.dtype)
    assert compute_snr(stereo, result) > 15
    assert not result[:, 1].any()


def test_pause_stays_silent(voice):
    wave = np.r_[voice[:4000], np.zeros(8000), voice[:4000]]
    assert np.abs(recover(sense(wave, 0.25, sample_rate=16000))[5000:11000]).max() < 1e-3


GAUSSIAN = np.random.default_rng(0).standard_normal((100, 1024))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: sense(CAMERA, 30), "from 0.01 to 0.5"),
        (lambda: sense(CAMERA), "from 0.01 to 0.5"),
        (lambda: sense(CAMERA[0], 0.3), "needs a sample_rate"),
        (lambda: sense(CAMERA[0], 0.05, sample_rate=8000), "from 0.1 to 0.5"),
        (lambda: sense(CAMERA[0], 0.3, sample_rate=0), "positive integer"),
        (lambda: sense(np.zeros((2, 900)), 0.3, sample_rate=8000), "last axis"),
        (lambda: sense(CAMERA * np.nan, 0.3), "no NaN"),
        (lambda: sense(CAMERA, matrix=GAUSSIAN.T), r"a column for each value"),
        (lambda: sense(CAMERA, 0.3, model="sense-speech"), "not for sense-image"),
        (
            lambda: recover(sense(CAMERA, matrix=GAUSSIAN), model="sense-image"),
            "not trained for this matrix",
        ),
        (
            lambda: recover(sense(CAMERA, matrix=GAUSSIAN[[0, 0]]), model="sense-image"),
            "independent",
        ),
        (lambda: recover(sense(CAMERA, 0.1), sigma=-1), "sigma must be"),
        (lambda: recover(sense(CAMERA, 0.1).values), "needs Measurements"),
        (lambda: Measurements(np.zeros((1, 100)), (32, 32), GAUSSIAN, dtype="foo"), "dtype='foo'"),
        (lambda: Measurements(np.zeros((100, 20)), (128, 160), GAUSSIAN), "blocks, then rows"),
        (lambda: Measurements(np.full((1, 100), np.inf), (9, 9), GAUSSIAN), "finite"),
        (lambda: Measurements(np.zeros((1, 100)), (10**6, 10**6), GAUSSIAN), "the limit"),
        (lambda: trapfold.export(trapfold.load("sense-speech"), "x.onnx"), "cannot be exported"),
    ],
)
def test_invalid_input_raises_error_with_cause(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
