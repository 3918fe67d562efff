"""`deblur` with a given kernel, `upscale`, and their network."""

import json

import numpy as np
import pytest
import tifffile
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from skimage import data, io, restoration

from tests.helpers.blurs import blur_image, render_text
from tests.helpers.evaluation import estimate_all_depths
from tests.helpers.images import (
    ASYMMETRIC_KERNEL,
    GREY,
    SMALL_GREY,
    add_gaussian_noise,
    compute_psnr,
    round_to_uint8,
)
from trapfold import Blur, Downsample, InputError, deblur, load, upscale
from trapfold.tasks.sharpening.deconvolution import Deconvolution
from trapfold.tasks.sharpening.kernels import build_named_kernel, convert_to_blur
from trapfold.tasks.sharpening.noise_level import estimate_blurred_noise
from trapfold.tasks.sharpening.simulation import simulate_batch

SCENE = data.camera()[64:192, 160:288]
METHODS = {
    "deblur": lambda image: deblur(image, "gaussian:1.2"),
    "upscale": lambda image: upscale(image, 2),
}


def estimate_sigma(image, kernel):
    plane = torch.tensor(image, dtype=torch.float32)
    return estimate_blurred_noise(plane, plane.isfinite(), convert_to_blur(kernel).kernel)


@pytest.mark.parametrize("blur", [Blur(ASYMMETRIC_KERNEL), Downsample(2), Downsample(3)])
def test_data_term_matches_dense_solve_without_missing_rows(blur):
    rng, factor, weight = np.random.default_rng(0), blur.stride, 0.01
    blurred = torch.tensor(rng.normal(size=(1, 1, 4, 5)))
    missing = blurred > 1
    data_term = Deconvolution(blurred, blur.kernel[None, None], factor, 8, missing)
    v = torch.tensor(rng.normal(size=(1, 1, *data_term.shape)))
    basis = torch.eye(v.numel()).double().view(-1, *data_term.shape)
    matrix = factor * blur.forward(basis)[:, :4, :5].flatten(1).T[~missing.flatten()]
    normal_matrix = matrix.T @ matrix + weight * torch.eye(v.numel())
    right_side = matrix.T @ (factor * blurred[~missing]) + weight * v.flatten()
    actual = data_term.solve(v, torch.tensor(weight), iteration_count=300)
    expected = torch.linalg.solve(normal_matrix, right_side)
    torch.testing.assert_close(actual.flatten(), expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("seed", range(12))
def test_training_target_is_aligned_with_blurred_crop(seed):
    torch.manual_seed(seed)
    ramp = torch.linspace(0, 0.5, 96)
    crops = (ramp + ramp[:, None]).expand(6, 1, -1, -1)
    inputs, target, *_ = simulate_batch(crops, np.random.default_rng(seed))
    data_term = Deconvolution(inputs.blurred, inputs.kernels, inputs.factor, multiple=8)
    upsampled = data_term.crop_margin(data_term.build_initial_estimate())
    pixel_shifts = (upsampled - target).mean((1, 2, 3)) / ramp[1]
    assert abs(pixel_shifts.quantile(0.5)) < 0.2


def test_trained_model_serves_both_commands(cli, image_directory):
    io.imsave("in.png", image := data.astronaut()[100:140, 200:233])
    options = "--layers", 2, "--crop", 64, "--batch", 2
    assert (
        cli("train", "sharpen", "--data", image_directory, "--steps", 3, *options, "-o", "m")[0]
        == 0
    )
    assert cli("upscale", "in.png", "--factor", 3, "--model", "m", "-o", "out.png")[0] == 0
    np.testing.assert_array_equal(io.imread("out.png"), upscale(image, 3, model=load("m")))
    assert cli("deblur", "in.png", "--kernel", "disk:2", "--model", "m", "-o", "b.png")[0] == 0
    np.testing.assert_array_equal(io.imread("b.png"), deblur(image, "disk:2", model="m"))


@pytest.mark.parametrize("degradation", ["motion:7:60", "shrink:3"])
def test_layers_improve_initial_estimate(photo, degradation):
    clean = photo[:95]
    first, *_, last = estimate_all_depths(load("sharpen"), clean, degradation)
    assert compute_psnr(clean, last) > compute_psnr(clean, first) + 0.5 > 24


def test_evaluate_accepts_kernel_and_lists_valid_degradations(cli, image_directory, tmp_path):
    assert (
        cli("evaluate", "sharpen", "--data", image_directory, "--damage", "disk:2", "-o", "e")[0]
        == 0
    )
    assert json.loads((tmp_path / "e" / "scores.json").read_text())["mean"]["psnr"] > 28
    status, output = cli("evaluate", "sharpen", "--data", image_directory, "--damage", "pixels:50")
    assert status == 1
    assert "shrink:FACTOR" in output


@pytest.mark.parametrize("mode", ["reflect", "wrap", "nearest"])
def test_deblur_outperforms_wiener_for_any_border_mode(mode):
    periodic = blur_image(SCENE, ASYMMETRIC_KERNEL, 2.55, "wrap") / 1
    wiener_psnr = max(
        compute_psnr(SCENE, restoration.wiener(periodic, ASYMMETRIC_KERNEL, balance, clip=False))
        for balance in (1e-3, 3e-3, 1e-2)
    )
    result = deblur(blur_image(SCENE, ASYMMETRIC_KERNEL, 2.55, mode), 7 * ASYMMETRIC_KERNEL)
    assert compute_psnr(SCENE, result) > wiener_psnr + 2


def test_tiled_deblur_matches_untiled(monkeypatch, photo):
    blurred = blur_image(photo, "gaussian:1.2", 2)
    untiled_psnr = compute_psnr(photo, deblur(blurred, "gaussian:1.2"))
    monkeypatch.setattr("trapfold.tasks.sharpening.pipeline.MAX_TILE_SIZE", 64)
    tiled_psnr = compute_psnr(photo, deblur(blurred, "gaussian:1.2"))
    assert tiled_psnr == pytest.approx(untiled_psnr, abs=0.05)
    assert untiled_psnr > compute_psnr(photo, blurred) + 3


@pytest.mark.parametrize("factor", [2, 3])
def test_upscale_outperforms_bicubic(factor, photo):
    sharp = photo[:, :96]
    small = Image.fromarray(sharp).resize((96 // factor,) * 2, Image.Resampling.BICUBIC)
    bicubic_psnr = compute_psnr(sharp, np.array(small.resize((96, 96), Image.Resampling.BICUBIC)))
    assert compute_psnr(sharp, upscale(np.array(small), factor)) > bicubic_psnr + 0.8


@pytest.mark.parametrize("load_texture", [data.grass, data.gravel])
def test_upscale_preserves_texture(load_texture):
    small = np.array(Image.fromarray(load_texture()[:192, :192]).resize((48, 48)))
    assert compute_psnr(upscale(small, 4, sigma=0), upscale(small, 4)) > 45


def test_upscale_removes_white_noise():
    sharp = data.brick()[:192, :192]
    small = add_gaussian_noise(np.array(Image.fromarray(sharp).resize((96, 96))), 8)
    noisy_psnr = compute_psnr(sharp, upscale(small, 2, sigma=0))
    assert compute_psnr(sharp, upscale(small, 2)) > noisy_psnr + 3


@pytest.mark.parametrize("kernel", ["gaussian:1.5", "motion:15:30"])
def test_deblur_improves_jpeg(kernel, tmp_path):
    blurred = blur_image(SCENE, kernel, 2.55)
    Image.fromarray(blurred).save(tmp_path / "a.jpg", quality=85)
    result = deblur(io.imread(tmp_path / "a.jpg"), kernel)
    assert compute_psnr(SCENE, result) > compute_psnr(SCENE, blurred) + 3


@pytest.mark.parametrize("kernel", ["disk:5", "motion:21:30"])
@pytest.mark.parametrize("suffix", [".png", ".jpg"])
def test_clipped_highlights_cause_no_ringing(kernel, suffix, tmp_path):
    sharp, blurred = round_to_uint8(1.8 * SCENE), blur_image(1.8 * SCENE, kernel, 1)
    Image.fromarray(blurred).save(path := tmp_path / f"a{suffix}", quality=90)
    assert compute_psnr(sharp, deblur(io.imread(path), kernel)) > compute_psnr(sharp, blurred) + 4


@pytest.mark.parametrize("kernel", ["motion:15:30", "disk:3", "gaussian:2"])
@pytest.mark.parametrize("sigma", [1, 5])
@pytest.mark.parametrize("sharp", [SCENE, render_text()], ids=["photograph", "text"])
def test_noise_estimate_ignores_edges(sharp, sigma, kernel):
    blurred = blur_image(0.8 * sharp + 25, kernel, sigma)
    assert estimate_sigma(blurred, kernel) == pytest.approx(sigma, rel=0.3)


def test_noise_estimate_includes_kernel_error():
    blurred = blur_image(GREY, "motion:15:30")
    assert estimate_sigma(blurred, "motion:15:38") > 3 * estimate_sigma(blurred, "motion:15:30")


def test_deblur_of_text_matches_result_with_true_sigma():
    sharp = render_text()
    blurred = blur_image(sharp, "motion:15:30")
    expected_psnr = compute_psnr(sharp, deblur(blurred, "motion:15:30", sigma=0.29))
    assert compute_psnr(sharp, deblur(blurred, "motion:15:30")) > expected_psnr - 1.5


def test_psf_offset_is_removed():
    point = np.pad(3000 * build_named_kernel("gaussian:1"), 6)
    torch.testing.assert_close(convert_to_blur(point + 100).kernel, convert_to_blur(point).kernel)


@pytest.mark.parametrize(("radius", "peak_count"), [(15, 2000), (63, 500), (150, 500)])
def test_noisy_off_centre_bead_matches_exact_psf(radius, peak_count):
    rows, columns = np.mgrid[-radius : radius + 1, -radius : radius + 1]
    bead = peak_count * np.exp(-((rows - 3.3) ** 2 + (columns + 4.6) ** 2) / (2 * 1.8**2))
    psf = np.random.default_rng(0).poisson(bead + 100)
    blurred = blur_image(SMALL_GREY, "gaussian:1.8", 2)
    expected_psnr = compute_psnr(SMALL_GREY, deblur(blurred, "gaussian:1.8"))
    assert compute_psnr(SMALL_GREY, deblur(blurred, psf)) > expected_psnr - 1


@pytest.mark.parametrize(
    "taps",
    [
        np.ones((11, 11)),
        np.eye(11),
        np.random.default_rng(0).random((11, 11)),
        build_named_kernel("disk:5"),
        build_named_kernel("gaussian:3")[6:-6, 6:-6],
    ],
)
def test_kernel_without_background_is_only_normalised(taps):
    np.testing.assert_allclose(convert_to_blur(taps).kernel, taps / taps.sum())


def test_point_sources_keep_flux_without_negative_rings():
    fluxes = np.resize([1e4, 1e6], (5, 5))
    scene = np.zeros((120, 120))
    scene[12::24, 12::24] = fluxes
    blurred = np.random.default_rng(0).poisson(ndimage.gaussian_filter(scene, 2.5) + 100) / 1
    result = deblur(blurred, "gaussian:2.5")
    apertures = (result - 100).reshape(5, 24, 5, 24)[:, 4:-3, :, 4:-3]
    np.testing.assert_allclose(apertures.sum((1, 3)), fluxes, rtol=0.1)
    assert result.min() > 100 - 3 * 100**0.5
    assert result.max() > 3 * blurred.max()


def test_deblur_preserves_non_negativity():
    blurred = blur_image(255 - render_text(), "disk:3") / 255
    assert deblur(blurred, "disk:3").min() == 0


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("value", [0.0, 1e-6, -0.1])
def test_constant_plane_is_unchanged(method, value):
    result = METHODS[method](np.full((9, 20), value, np.float32))
    np.testing.assert_array_equal(result, np.float32(value))


@settings(max_examples=8)
@given(
    st.tuples(st.integers(1, 20), st.integers(1, 20), st.integers(1, 4)),
    st.sampled_from(["u1", ">i2", "f2", ">f8", "longdouble"]),
)
def test_any_array_keeps_dtype_and_channels(shape, dtype):
    image = np.random.default_rng(0).integers(1, 200, shape).astype(dtype)[::-1]
    image.flags.writeable = False
    sharp, large = deblur(image, [[1]], sigma=0), upscale(image, 2)
    assert sharp.dtype == large.dtype == image.dtype
    assert large.shape == (2 * shape[0], 2 * shape[1], shape[2])
    np.testing.assert_allclose(sharp / 1, image, atol=1)


@pytest.mark.parametrize("method", METHODS)
def test_missing_values_do_not_affect_other_pixels(method):
    image = blur_image(SMALL_GREY, "gaussian:1.2", 1) / 1
    missing = np.random.default_rng(0).random(image.shape) < 0.01
    missing[:, :16] = True
    from_nan = METHODS[method](np.where(missing, np.nan, image))
    from_masked = METHODS[method](np.ma.MaskedArray(np.where(missing, -9999, image), missing))
    factor = len(from_nan) // len(image)
    expected_mask = missing.repeat(factor, 0).repeat(factor, 1)
    np.testing.assert_array_equal(from_masked.mask, expected_mask)
    np.testing.assert_array_equal(from_masked.data[expected_mask], -9999)
    np.testing.assert_array_equal(from_masked.filled(np.nan), from_nan)
    assert compute_psnr(METHODS[method](image)[~expected_mask], from_nan[~expected_mask]) > 36


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("interface", ["function", "command"])
def test_transparent_colours_do_not_affect_visible_pixels(method, interface, cli):
    sprite = np.zeros((24, 24, 4), np.uint8)
    sprite[..., 2] = 200
    sprite[8:16, 8:16] = 250, 220, 60, 255
    if interface == "function":
        result = METHODS[method](sprite)
    else:
        Image.fromarray(sprite).save("in.png")
        options = ("--factor", 2) if method == "upscale" else ("--kernel", "disk:2")
        cli(method, "in.png", *options, "-o", "out.png")
        result = io.imread("out.png")
    assert np.unique(result[result[..., 3] > 0][:, :3], axis=0).tolist() == [[250, 220, 60]]
    assert result[0, 0].tolist() == [0, 0, 200, 0]


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        ([[1, -1]], "positive sum, got sum=0"),
        ([1, 2], r"matrix, got shape=\(2,\)"),
        ([[np.nan]], "finite real numbers"),
        ("box:3", "like gaussian:SIGMA"),
        ("disk:900", "limit of 255 pixels"),
    ],
)
def test_deblur_rejects_invalid_kernel(kernel, message):
    with pytest.raises(InputError, match=message):
        deblur(SMALL_GREY, kernel)


def test_named_kernels_have_documented_geometry():
    motion = build_named_kernel("motion:9:45")
    assert motion[2, -3] > 0 == motion[2, 2]  # From the bottom left to the top right.
    assert build_named_kernel("motion:9").sum() == pytest.approx(9)
    assert build_named_kernel("disk:6").sum() == pytest.approx(np.pi * 36, rel=0.02)


def test_deblur_command_reads_kernel_image_and_prints_sigma(cli):
    io.imsave("in.png", SMALL_GREY)
    io.imsave("kernel.png", kernel := round_to_uint8(ASYMMETRIC_KERNEL * 4000))
    _, output = cli("deblur", "in.png", "--kernel", "kernel.png", "-o", "out.png")
    assert "blur of 9x6 pixels, sigma" in output
    np.testing.assert_array_equal(io.imread("out.png"), deblur(SMALL_GREY, kernel))


def test_upscale_command_preserves_physical_size(cli):
    stack = np.stack([SMALL_GREY[:16, :20]] * 3)
    tifffile.imwrite("j.tif", stack, imagej=True, resolution=(4, 4), metadata={"axes": "ZYX"})
    tifffile.imwrite("o.tif", stack, ome=True, metadata={"axes": "ZYX", "PhysicalSizeX": 0.5})
    assert cli("upscale", "j.tif", "o.tif", "--factor", 2, "-o", "large")[0] == 0
    with tifffile.TiffFile("large/j.tif") as imagej, tifffile.TiffFile("large/o.tif") as ome:
        assert imagej.series[0].shape == ome.series[0].shape == (3, 32, 40)
        assert imagej.pages.first.resolution == (8, 8)
        assert 'PhysicalSizeX="0.25"' in ome.ome_metadata


def test_kernel_with_colour_channels_is_not_a_volume(photo):
    image, kernel = photo[:32, :32], np.outer([1, 2, 1], [1, 4, 6, 4, 1])
    np.testing.assert_array_equal(deblur(image, np.dstack([kernel] * 3)), deblur(image, kernel))
    with pytest.raises(InputError, match=r"grey image.*shape=\(3, 5, 3\)"):
        deblur(image, np.dstack([kernel, kernel, kernel**2]))
    with pytest.raises(InputError, match="rectangular"):
        deblur(image, [[1, 2], [1]])


def test_unrelated_channels_are_deblurred_alone():
    planes = SCENE[:64, :64], data.coins()[100:164, :64], data.brick()[:64, :64]
    blurred = ndimage.gaussian_filter(np.dstack(planes) * [100.0, 1, 10], (1, 1, 0))
    expected = deblur(blurred[..., 1], "gaussian:1")
    np.testing.assert_allclose(deblur(blurred, "gaussian:1")[..., 1], expected, atol=0.01)
