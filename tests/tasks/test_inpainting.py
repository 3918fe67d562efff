from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage import data
from skimage.metrics import peak_signal_noise_ratio as psnr
from skimage.restoration import inpaint_biharmonic

import trapfold
from trapfold.core import devices
from trapfold.signal import masks
from trapfold.signal.tiling import run_tiled

DTYPES = ["uint8", "int16", ">u2", "uint32", "int64", "float16", "float32", ">f8", "bool"]


@pytest.mark.parametrize("colour", [False, True])
@pytest.mark.parametrize(
    "pattern", ["pixels:5", "pixels:50", "pixels:90", "lines:20", "scratches:10", "text:10"]
)
def test_inpaint_beats_biharmonic(pattern, colour):
    clean = data.astronaut()[:192, 130:322] / 255
    clean = clean if colour else clean[..., 1]
    missing = masks.parse_mask_pattern(pattern)(clean.shape[:2], np.random.default_rng(0))
    peer = inpaint_biharmonic(clean, missing, channel_axis=2 if colour else None)
    assert psnr(clean, trapfold.inpaint(clean, missing)) > psnr(clean, peer) + 1


@given(
    st.integers(1, 30),
    st.integers(1, 30),
    st.sampled_from([(), (1,), (2,), (3,), (4,), (5,)]),
    st.sampled_from(DTYPES),
    st.floats(0, 1),
)
def test_known_pixels_are_kept_and_missing_values_are_ignored(
    height, width, channels, dtype, fraction
):
    rng = np.random.default_rng(height * width)
    image = rng.uniform(0, 100, (height, 2 * width, *channels)).astype(dtype)[:, ::-2]
    missing = rng.random((height, width)) < fraction
    missing.flat[rng.integers(missing.size)] = False
    overwritten = image.copy(order="F")
    overwritten[missing] = np.nan if image.dtype.kind == "f" else 0
    image.flags.writeable = False

    result = trapfold.inpaint(image, missing)
    assert (result.shape, result.dtype) == (image.shape, image.dtype)
    assert result[~missing].tobytes() == image[~missing].tobytes()
    assert image[~missing].min() <= result.min() <= result.max() <= image[~missing].max()
    assert np.array_equal(trapfold.inpaint(overwritten, missing), result)


@pytest.mark.parametrize(("scale", "offset"), [(1e-30, 0), (1e305, 0), (3.5, 100), (1e-3, -1e4)])
def test_inpaint_is_equivariant_to_scale_and_offset(photo, missing, scale, offset):
    result = (trapfold.inpaint(photo * float(scale) + offset, missing) - offset) / scale
    assert np.abs(result - trapfold.inpaint(photo * 1.0, missing)).mean() < 0.1


@pytest.mark.parametrize("outlier", [65535, -1e8])
def test_outlier_does_not_affect_distant_pixels(outlier):
    frame = data.camera()[100:300, 100:300].astype(np.float32)
    missing = masks.sample_pixel_mask(frame.shape, 0.5, np.random.default_rng(0))
    hot = frame.copy()
    hot[tuple(np.argwhere(~missing)[0])] = outlier
    plain, with_hot = (trapfold.inpaint(image, missing)[128:, 128:] for image in (frame, hot))
    truth = frame[128:, 128:]
    assert psnr(truth, with_hot, data_range=255) > psnr(truth, plain, data_range=255) - 0.2


@pytest.mark.parametrize("value", [np.uint8(0), np.float32(-3.7), np.int64(2**53), 1e308])
def test_constant_image_stays_constant(missing, value):
    image = np.full(missing.shape, value)
    assert np.array_equal(trapfold.inpaint(image, missing), image)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.float32, torch.float64])
def test_tensor_input_gives_tensor_output(photo, missing, dtype):
    result = trapfold.inpaint(torch.tensor(photo).to(dtype), torch.tensor(missing))
    assert result.dtype == dtype
    np.testing.assert_allclose(result.float(), trapfold.inpaint(photo, missing), atol=1)


def test_nan_and_masked_array_replace_the_mask(photo, missing):
    grey = photo[..., 0] / 255
    expected = trapfold.inpaint(grey, missing)
    assert np.array_equal(trapfold.inpaint(np.where(missing, np.nan, grey)), expected)
    assert np.array_equal(trapfold.inpaint(np.ma.masked_array(grey, missing)), expected)


def test_channels_may_have_separate_masks(photo):
    missing = np.random.default_rng(0).random(photo.shape) < 0.3
    result = trapfold.inpaint(photo, missing)
    assert np.array_equal(result[..., 2], trapfold.inpaint(photo[..., 2], missing[..., 2]))


def test_alpha_channel_does_not_affect_colours(photo, missing):
    result = trapfold.inpaint(np.dstack([photo, photo[::-1, :, 0]]), missing)
    assert np.array_equal(result[..., :3], trapfold.inpaint(photo, missing))


def test_tiled_result_matches_untiled(monkeypatch):
    clean = data.camera()[50:350, 100:400] / 255
    missing = masks.parse_mask_pattern("pixels:70")(clean.shape, np.random.default_rng(0))
    untiled = psnr(clean, trapfold.inpaint(clean, missing))
    monkeypatch.setattr("trapfold.networks.base.run_tiled", partial(run_tiled, tile_size=100))
    assert psnr(clean, trapfold.inpaint(clean, missing)) == pytest.approx(untiled, abs=0.02)


def test_bfloat16_matches_float32_psnr(photo, missing, monkeypatch):
    scores = []
    for has_bfloat16 in (lambda device: True, lambda device: False):
        monkeypatch.setattr(devices, "has_bfloat16", has_bfloat16)
        scores.append(psnr(photo, trapfold.inpaint(photo, missing)))
    assert scores[0] == pytest.approx(scores[1], abs=0.05)


@pytest.mark.parametrize(
    ("image", "mask", "cause"),
    [
        (np.zeros(5), np.zeros(5), "must have shape"),
        (np.zeros((0, 5)), np.zeros((0, 5)), "must have shape"),
        (np.zeros((3, 99, 99)), np.zeros((99, 99)), "channels, on the last axis"),
        (np.zeros((4, 5), complex), np.zeros((4, 5)), "real numbers"),
        (np.zeros((4, 5)), np.zeros((5, 4)), r"got shape=\(5, 4\)"),
        (np.zeros((4, 5)), np.full((4, 5), np.nan), "no NaN"),
        (np.zeros((4, 5)), np.ones((4, 5)), "is the mask inverted"),
        (np.full((4, 4), np.inf), np.eye(4), "mask does not cover"),
        (np.zeros((4, 5), np.uint8), None, "pass `missing`"),
    ],
)
def test_invalid_input_raises_error_with_cause(image, mask, cause):
    with pytest.raises(ValueError, match=cause):
        trapfold.inpaint(image, mask)


def test_masked_array_mask_adds_to_missing(photo, missing):
    masked = np.eye(*missing.shape, dtype=bool)
    image = np.ma.array(np.where(masked, 1e6, photo[..., 0]), mask=masked)
    np.testing.assert_array_equal(
        trapfold.inpaint(image, missing), trapfold.inpaint(image.data, missing | masked)
    )


def test_small_hole_is_filled_from_its_surroundings_alone(monkeypatch):
    image, missing = data.camera().astype(float), np.zeros((512, 512), bool)
    missing[200:210, 300:330] = True
    result = trapfold.inpaint(image, missing)
    monkeypatch.setattr("trapfold.tasks.inpainting.pipeline.CONTEXT_SIZE", 512)
    np.testing.assert_allclose(result, trapfold.inpaint(image, missing), atol=0.5)
    assert not np.array_equal(result, image)
