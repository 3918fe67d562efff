import numpy as np
import pytest
import tifffile
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage, special
from skimage import data, io

import trapfold
from tests.helpers.images import (
    GREY,
    SMALL_GREY,
    add_gaussian_noise,
    compute_psnr,
    round_to_uint8,
)
from trapfold import denoise, estimate_noise
from trapfold.signal import tiling
from trapfold.signal.colour import is_colour_image

SCENE = GREY[:128, 32:160]


def add_impulses(image, fraction):
    draws = np.random.default_rng(1).random(image.shape)
    return np.select([draws < fraction / 2, draws > 1 - fraction / 2], np.uint8([0, 255]), image)


def add_shot_noise(image, gain, seed=0):
    return gain * np.random.default_rng(seed).poisson(image / gain).astype(float)


def render_text(mode, font_size):
    page = Image.new(mode, (160, 120), "white")
    text = "\n".join(["Minim illi, qui dicit: i.e. 1.5; fin. Quick jigs vex waltz!"] * 20)
    ImageDraw.Draw(page).text((12, 12), text, "black", ImageFont.load_default(font_size))
    return np.array(page.convert("L"))


def render_stars(fwhm):
    """Return a 96x96 field with nine stars, each in its own 32x32 cell, and their fluxes."""
    rng = np.random.default_rng(0)
    centres = 16 + 32 * np.indices((3, 3)).reshape(2, 9).T + rng.uniform(-0.5, 0.5, (9, 2))
    edges = (np.arange(97) - 0.5 - centres[..., None]) / (fwhm / 2.355 * 2**0.5)
    profiles, fluxes = np.diff(special.erf(edges)) / 2, np.geomspace(3e3, 1e6, 9)
    return np.einsum("n,ny,nx->yx", fluxes, profiles[:, 0], profiles[:, 1]) + 100, fluxes


@pytest.mark.parametrize(("sigma", "min_psnr"), [(5, 38.5), (25, 29.9), (75, 24.6)])
def test_gaussian_noise_is_measured_and_removed(sigma, min_psnr):
    noisy = add_gaussian_noise(SCENE, sigma)
    noise = estimate_noise(noisy)
    assert noise.kind == "Gaussian"
    assert noise.sigma == pytest.approx(sigma, rel=0.1)
    informed_psnr = compute_psnr(SCENE, denoise(noisy, "gaussian", sigma))
    assert informed_psnr > min_psnr
    assert compute_psnr(SCENE, denoise(noisy)) > informed_psnr - 0.1


def test_clipped_gaussian_noise_is_removed_without_bias():
    noisy, is_dark = round_to_uint8(add_gaussian_noise(SCENE, 50)), SCENE < 30
    noise = estimate_noise(noisy)
    assert noise.impulses == 0
    assert noise.sigma == pytest.approx(50, rel=0.1)
    assert denoise(noisy)[is_dark].mean() == pytest.approx(SCENE[is_dark].mean(), abs=6)


def test_shot_noise_is_measured_and_removed():
    noisy = 100 + add_shot_noise(GREY, 4)
    noise = estimate_noise(noisy)
    assert noise.kind == "signal-dependent"
    assert noise.gain == pytest.approx(4, rel=0.3)
    assert compute_psnr(GREY, denoise(noisy) - 100) > compute_psnr(GREY, noisy - 100) + 9


def test_correlated_noise_is_removed_after_jpeg(photo, tmp_path):
    noise = ndimage.gaussian_filter(add_gaussian_noise(0.0 * photo, 25), (0.8, 0.8, 0))
    Image.fromarray(round_to_uint8(photo + noise)).save(tmp_path / "noisy.jpg", quality=90)
    noisy = io.imread(tmp_path / "noisy.jpg")
    assert estimate_noise(noisy).kind == "correlated"
    assert compute_psnr(photo, denoise(noisy)) > compute_psnr(photo, noisy) + 2


def test_colour_channels_are_denoised_jointly(photo):
    noisy = add_gaussian_noise(photo, 25)
    separate = np.stack([denoise(noisy[..., channel]) for channel in range(3)], 2)
    assert compute_psnr(photo, denoise(noisy)) > compute_psnr(photo, separate) + 1


def test_grey_saved_as_rgb_gives_the_grey_result():
    noisy = round_to_uint8(add_gaussian_noise(SMALL_GREY, 20))
    np.testing.assert_array_equal(denoise(np.dstack([noisy] * 3)), np.dstack([denoise(noisy)] * 3))


@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
@pytest.mark.parametrize("mean_count", [0.05, 0.25, 1])
def test_flux_is_preserved_at_low_photon_counts(mean_count, dtype):
    counts = add_shot_noise(SCENE / SCENE.mean() * mean_count, 1).astype(dtype)
    assert denoise(counts).mean() == pytest.approx(counts.mean(), rel=0.01)


@pytest.mark.parametrize("fwhm", [1.0, 2.0])
def test_undersampled_stars_keep_their_flux_without_ringing(fwhm):
    clean, fluxes = render_stars(fwhm)
    result = denoise(add_shot_noise(clean, 1))
    apertures = (result - 100).reshape(3, 32, 3, 32)[:, 13:20, :, 13:20]
    np.testing.assert_allclose(apertures.sum((1, 3)).ravel(), fluxes, rtol=0.05)
    assert (result - clean)[clean < 101].std() < 3  # The input's is 10.


@pytest.mark.parametrize("sigma", [None, 70])
def test_saturated_pixels_are_kept_and_do_not_affect_the_rest(sigma):
    clean = SCENE * 3.5 + 400
    noisy = add_gaussian_noise(clean, 70).astype(np.uint16)
    noisy[50, 50] = noisy[90:93, 20:23] = 65535
    result, is_other = denoise(noisy, sigma=sigma), noisy < 65535
    np.testing.assert_allclose(result[~is_other], 65535, rtol=0.05)
    assert (result - clean)[is_other].std() < 35


@pytest.mark.parametrize(("value", "width"), [(0, 1), (1100, 24), (-3e38, 13)])
@pytest.mark.parametrize("add_noise", [add_gaussian_noise, add_shot_noise])
def test_constant_border_is_ignored_and_unchanged(add_noise, value, width):
    noisy = (1000 + add_noise(SCENE, 10)).astype(np.float32)
    padded, interior = np.pad(noisy, width, constant_values=value), (slice(width, -width),) * 2
    result = denoise(padded)
    expected_psnr = compute_psnr(SCENE, denoise(noisy) - 1000)
    assert compute_psnr(SCENE, result[interior] - 1000) > expected_psnr - 0.3
    result[interior] = noisy
    np.testing.assert_array_equal(result, padded)


@pytest.mark.parametrize("noise", ["auto", "gaussian", "impulse"])
def test_missing_values_do_not_affect_the_result_and_are_unchanged(noise):
    noisy = add_impulses(round_to_uint8(add_gaussian_noise(SMALL_GREY, 20)), 0.05).astype(float)
    mask = np.random.default_rng(2).random(noisy.shape) < 0.03
    mask[20:40, :15] = True
    with_nan = denoise(np.where(mask, np.nan, noisy), noise)
    masked = denoise(np.ma.MaskedArray(np.where(mask, -1e300, noisy), mask), noise)
    np.testing.assert_array_equal(np.isnan(with_nan), mask)
    np.testing.assert_array_equal(masked.mask, mask)
    np.testing.assert_array_equal(masked.data, np.where(mask, -1e300, with_nan))
    assert (with_nan - SMALL_GREY)[~mask].std() < 0.9 * (noisy - SMALL_GREY)[~mask].std()


def test_hot_pixels_are_removed_from_a_stack_and_stars_are_kept(cli):
    clean, _ = render_stars(1.0)
    stack = np.stack([add_shot_noise(clean, 1, seed) for seed in range(3)]).astype(np.float32)
    stack[:, 5, 30] += 500
    stack[0, 60, 5] += 500  # A transient, which may be real.
    tifffile.imwrite("stack.tif", stack, photometric="minisblack")
    assert "1 hot pixel " in cli("denoise", "stack.tif", "-o", "out.tif")[1].replace("\n", " ")
    result = tifffile.imread("out.tif")
    np.testing.assert_allclose(result[:, 5, 30], 100, atol=10)
    assert result[0, 60, 5] > 500
    np.testing.assert_array_equal(result, denoise(stack[..., None])[..., 0])


def test_hot_pixels_are_removed_from_one_image_only_on_request():
    noisy = add_gaussian_noise(SMALL_GREY, 5)
    noisy[30, 30] += 5000
    assert denoise(noisy)[30, 30] > 4500
    repaired = denoise(noisy, remove_hot_pixels=True)
    assert repaired[30, 30] == pytest.approx(SMALL_GREY[30, 30], abs=25)


@pytest.mark.parametrize("strength", [0, 0.3])
def test_strength_interpolates_between_input_and_result(strength):
    noisy = add_gaussian_noise(SMALL_GREY, 20)
    expected = noisy + strength * (denoise(noisy) - noisy)
    np.testing.assert_allclose(denoise(noisy, strength=strength), expected, atol=1e-9)


def test_tiles_have_no_seams(monkeypatch):
    noisy = add_shot_noise(SCENE, 4)
    expected = denoise(noisy)
    monkeypatch.setitem(tiling.run_tiled.__kwdefaults__, "tile_size", 96)
    monkeypatch.setattr("trapfold.tasks.denoising.pipeline.TILE_SIZE", 96)
    monkeypatch.setattr("trapfold.tasks.denoising.estimation.TILE_SIZE", 96)
    assert 0 < np.abs(denoise(noisy) - expected).max() < 4  # The noise's sigma is up to 30.


def test_small_image_is_measured_and_denoised_in_one_pass(monkeypatch):
    noisy, model, calls = add_shot_noise(SCENE, 4)[:101, :123], trapfold.load("denoise-blind"), []
    model.head.register_forward_hook(lambda *arguments: calls.append(arguments))
    result = denoise(noisy, model=model)
    assert len(calls) == 1
    monkeypatch.setattr("trapfold.tasks.denoising.estimation.MAX_WHOLE_PIXEL_COUNT", 0)
    np.testing.assert_array_equal(result, denoise(noisy, model=model))
    assert len(calls) == 3


@pytest.mark.parametrize(("fraction", "min_psnr"), [(0.01, 48), (0.1, 39), (0.5, 30), (0.9, 22)])
def test_impulses_are_removed_and_valid_pixels_are_unchanged(fraction, min_psnr):
    noisy = add_impulses(SCENE, fraction)
    result, is_valid = denoise(noisy), (noisy > 0) & (noisy < 255)
    assert estimate_noise(noisy).impulses == pytest.approx(fraction, rel=0.3)
    np.testing.assert_array_equal(result[is_valid], noisy[is_valid])
    assert compute_psnr(SCENE, result) > min_psnr


def test_impulses_are_removed_from_the_last_row_and_column():
    sky = data.camera()[:65, :97]
    assert np.abs(denoise(add_impulses(sky, 0.1)) / 1 - sky).max() < 15


def test_valid_black_and_white_are_preserved_among_impulses():
    overexposed, text = round_to_uint8(2.0 * SCENE - 90), render_text("L", 18)
    assert compute_psnr(overexposed, denoise(add_impulses(overexposed, 0.1))) > 34
    noisy = add_impulses(text, 0.1)
    median_psnr = compute_psnr(text, ndimage.median_filter(noisy, 3))
    assert compute_psnr(text, denoise(noisy)) > median_psnr + 5


def test_impulses_and_gaussian_noise_are_removed_together():
    noisy = round_to_uint8(add_gaussian_noise(SCENE, 20))
    mixed = add_impulses(noisy, 0.15)
    noise = estimate_noise(mixed)
    assert (noise.sigma, noise.impulses) == pytest.approx((20, 0.15), rel=0.2)
    assert compute_psnr(SCENE, denoise(mixed)) > compute_psnr(SCENE, denoise(noisy)) - 1.5


@pytest.mark.parametrize(
    "clean",
    [SCENE, data.chelsea()[:128, :128], data.checkerboard()[:96], data.horse()[::3, ::3]]
    + [np.array(Image.fromarray(data.chelsea()[:128, :128]).convert("P").convert("L"))]
    + [np.array(Image.fromarray(SCENE).convert("1"))]
    + [render_text(mode, font_size) for mode in "1L" for font_size in (8, 20)],
)
def test_clean_image_is_preserved(clean):
    assert compute_psnr(clean, denoise(clean), 1 if clean.dtype == bool else 255) > 45


@pytest.mark.parametrize(("scale", "offset"), [(1e-200, 1e9), (1e200, -7)])
@pytest.mark.parametrize("add_noise", [add_gaussian_noise, add_shot_noise, add_impulses])
def test_result_is_equivariant_to_scale_and_offset(add_noise, scale, offset):
    noisy = add_noise(SMALL_GREY, 0.1 if add_noise is add_impulses else 10).astype(float)
    assert compute_psnr(denoise(noisy), denoise((noisy + offset) * scale) / scale - offset) > 50


@settings(max_examples=20)
@given(
    st.tuples(st.integers(1, 40), st.integers(1, 40), st.sampled_from([1, 2, 3, 4])),
    st.sampled_from(["u1", ">u2", "i4", "f2", "f4", ">f8", "?"]),
    st.sampled_from([("auto", None), ("gaussian", None), ("gaussian", 9), ("impulse", None)]),
)
def test_shape_dtype_and_range_are_preserved(shape, dtype, options):
    image = np.random.default_rng(0).integers(0, 200, shape).astype(dtype)[::-1]
    image.flags.writeable = False
    result = denoise(image, *options)
    assert (result.shape, result.dtype) == (image.shape, image.dtype)
    assert image.min() <= result.min() <= result.max() <= image.max()


def test_zero_sigma_returns_the_input():
    noisy = torch.tensor(add_gaussian_noise(SMALL_GREY, 9)).float()
    assert torch.equal(denoise(noisy, "gaussian", 0), noisy)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"noise": "speckle"}, "noise='speckle'"),
        ({"sigma": -1}, "sigma=-1"),
        ({"strength": 1.5}, "strength=1.5"),
        ({"strength": np.nan}, "strength=nan"),
        ({"noise": "impulse", "sigma": 5}, "does not apply to impulses"),
        ({"model": "denoise-blind", "sigma": 5}, "blind model"),
        ({"noise": "impulse", "model": "denoise"}, "'denoise'"),
        ({"model": "inpaint"}, "'inpaint'"),
    ],
)
def test_invalid_arguments_are_rejected(options, message):
    with pytest.raises(trapfold.InputError, match=message):
        denoise(SMALL_GREY, **options)


def test_command_reports_the_noise_and_preserves_alpha(cli, photo):
    noisy = add_impulses(round_to_uint8(add_gaussian_noise(photo, 20)), 0.1)
    alpha = photo[..., 0] | 1
    io.imsave("in.png", np.dstack([noisy, alpha]))
    output = " ".join(cli("denoise", "in.png", "-o", "out.png", "--strength", 0.8)[1].split())
    assert "noise (sigma" in output
    assert "salt and pepper" in output
    expected = np.dstack([denoise(noisy, strength=0.8), alpha])
    np.testing.assert_array_equal(io.imread("out.png"), expected)


@pytest.mark.parametrize("task", ["denoise", "denoise-blind", "impulse"])
def test_fine_tuning_changes_the_model_slightly(task, cli, image_directory):
    options = "--init", task, "--steps", 2, "--batch", 2, "-o", "tuned.safetensors"
    assert cli("train", task, "--data", image_directory, *options)[0] == 0
    noisy = add_impulses(SCENE, 0.1) if task == "impulse" else add_gaussian_noise(SMALL_GREY, 25)
    parent, tuned = (denoise(noisy, model=model) for model in (task, "tuned.safetensors"))
    assert 35 < compute_psnr(parent, tuned) < 135


@pytest.mark.parametrize("task", ["denoise-dictionary", "denoise-self"])
def test_dictionary_denoiser_learns_to_remove_noise(task, cli, image_directory):
    np.save("noisy.npy", noisy := add_gaussian_noise(GREY, 25))
    source = "noisy.npy" if task == "denoise-self" else image_directory
    status, output = cli("train", task, "--data", source, "--steps", 100, "-o", "model.safetensors")
    assert status == 0, output
    assert cli("denoise", "noisy.npy", "-o", "out.npy", "--model", "model.safetensors")[0] == 0
    assert compute_psnr(GREY, np.load("out.npy")) > compute_psnr(GREY, noisy) + 6


@pytest.mark.parametrize(("rate", "value"), [(0.001, 65535), (0.004, 4095)])
def test_saturated_pixels_do_not_degrade_other_pixels(rate, value):
    rng, truth = np.random.default_rng(0), GREY[40:168, 40:168] * 8.0 + 200
    noisy = (truth + rng.normal(0, 40, truth.shape)).astype(np.uint16)
    is_valid = rng.random(truth.shape) >= rate
    result = denoise(np.where(is_valid, noisy, value))
    expected = compute_psnr(truth[is_valid], denoise(noisy)[is_valid])
    assert compute_psnr(truth[is_valid], result[is_valid]) > expected - 0.3


@pytest.mark.parametrize("gains", [(1, 1, 1), (100, 1, 10)])
def test_unrelated_channels_are_restored_alone(gains):
    planes = SCENE[:96, :96], data.coins()[100:196, :96], data.brick()[:96, :96]
    noisy = add_shot_noise(np.dstack(planes) * np.array(gains), 8)
    np.testing.assert_array_equal(denoise(noisy)[..., 1], denoise(noisy[..., 1]))


def test_is_colour_image_needs_similar_amplitudes_and_ignores_missing_values(photo):
    noisy, missing = add_shot_noise(photo, 8), np.zeros(photo.shape, bool)
    assert not is_colour_image(noisy * [1, 1, 30])
    noisy[:9, :9, 0], missing[:9, :9, 0] = 1e9, True
    assert is_colour_image(noisy, missing)


def test_command_writes_few_photons_as_float_and_a_clean_mask_as_it_is(cli):
    clean = SCENE / SCENE.mean() + 100
    tifffile.imwrite("in.tif", (add_shot_noise(clean - 100, 1) + 100).astype(np.uint16))
    assert "as float32" in cli("denoise", "in.tif", "-o", "out.tif")[1]
    assert np.std(tifffile.imread("out.tif") - clean) < 0.28  # Rounding alone gives 0.29.
    tifffile.imwrite("mask.tif", np.pad(np.ones((40, 40), np.uint8), 20))
    cli("denoise", "mask.tif", "-o", "out.tif", "--force")
    assert tifffile.imread("out.tif").dtype == np.uint8


@pytest.mark.parametrize("shape", [(3, 80, 90), (5, 64, 64), (3, 2, 64, 64)])
def test_stack_without_channel_axis_is_rejected(shape):
    with pytest.raises(trapfold.InputError, match=r"stack\[\.\.\., None\]"):
        denoise(np.zeros(shape))
