"""`estimate_kernel`, and `deblur` without a kernel."""

from io import BytesIO

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage, optimize, signal
from skimage import data, io
from torch.fft import rfft2

from tests.helpers.blurs import blur_image, render_text
from tests.helpers.images import GREY, compute_psnr, round_to_uint8
from trapfold import ConvergenceWarning, InputError, deblur, estimate_kernel
from trapfold.io.matrices import read_kernel
from trapfold.tasks.sharpening.blind import equalisation, estimation, kernel_fit
from trapfold.tasks.sharpening.blind.observation import Observation
from trapfold.tasks.sharpening.kernels import build_named_kernel

# An L-shaped trajectory whose centroid is within 0.2 pixels of the centre.
SHAKE_KERNEL = np.zeros((13, 13))
SHAKE_KERNEL[:9, 4] = SHAKE_KERNEL[8, 4:] = 1 / 17
SHAKEN = blur_image(GREY, SHAKE_KERNEL, 1)


def compute_similarity(kernel, expected):
    """Return the maximum of the normalised cross-correlation."""
    correlation = signal.correlate(kernel, expected)
    return correlation.max() / np.linalg.norm(kernel) / np.linalg.norm(expected)


@pytest.fixture(scope="module")
def shake_estimate():
    return estimate_kernel(SHAKEN)


def test_kernel_fit_matches_non_negative_least_squares(monkeypatch):
    monkeypatch.setattr(kernel_fit, "SPARSITY_WEIGHT", 0)
    rng = np.random.default_rng(0)
    plane = torch.zeros(12, 12)
    observation = Observation(plane, plane == 0, 0, (3, 5))
    sharp, blurred = torch.tensor(rng.normal(size=(2, 2, *observation.shape)), dtype=torch.float32)
    shifts = [(row, column) for row in range(-1, 2) for column in range(-2, 3)]
    matrix = np.stack([np.roll(sharp, shift, (1, 2)).ravel() for shift in shifts], axis=1)
    expected, _ = optimize.nnls(matrix, blurred.ravel())
    weight, ridge = torch.tensor(1.0), torch.tensor(0.0)
    actual = kernel_fit.fit_kernel(
        torch.ones(3, 5) / 15, observation, rfft2(sharp), rfft2(blurred), weight, ridge
    )
    np.testing.assert_allclose(actual.ravel(), expected, atol=1e-4)


def test_estimate_kernel_recovers_camera_shake(shake_estimate):
    assert compute_similarity(shake_estimate, SHAKE_KERNEL) > 0.85
    assert shake_estimate.sum() == pytest.approx(1)
    assert shake_estimate.min() == 0


def test_large_search_keeps_faint_end_of_trajectory():
    times = np.linspace(0, 1, 2000)  # The camera accelerates, so the trajectory fades.
    path = 7 * times**2 * np.sin(5 * times) + 6 * times, 36 * times**4
    kernel = ndimage.gaussian_filter(np.histogram2d(*path, 45, [(-22, 23), (-4, 41)])[0], 0.6)
    estimate = estimate_kernel(blur_image(data.astronaut()[..., 1], kernel / kernel.sum(), 1), 80)
    assert np.ptp(estimate.nonzero()[1]) == pytest.approx(37, abs=5)


def test_equalisation_keeps_plane_of_uniform_contrast():
    plane = torch.randn(128, 150, generator=torch.Generator().manual_seed(0))
    result = equalisation.equalise_contrast(plane, torch.ones_like(plane), plane > 9, 80)
    assert np.corrcoef(result.ravel(), plane.ravel())[0, 1] > 0.999


def test_equalisation_balances_regions_of_different_contrast():
    plane = torch.randn(128, 256, generator=torch.Generator().manual_seed(0))
    plane[:, :128] *= 4
    result = equalisation.equalise_contrast(plane, torch.ones_like(plane), plane > 99, 30)
    floor = equalisation.ENERGY_FLOOR * (16 + 1) / 2
    ratio = result[:, :100].diff().std() / result[:, -100:].diff().std()
    assert ratio == pytest.approx(4 * ((1 + floor) / (16 + floor)) ** 0.5, rel=0.05)


@pytest.mark.parametrize("lamp_count", [0, 12])
def test_deblur_restores_shaken_jpeg_with_clipped_lamps(lamp_count):
    rng = np.random.default_rng(0)
    light = (data.astronaut()[:256, 100:356] / 255) ** 2.2
    for row, column in rng.integers(20, 230, (lamp_count, 2)):
        light[row : row + 3, column : column + 3] = 10
    blurred = signal.fftconvolve(light, SHAKE_KERNEL[..., None], "valid", axes=(0, 1))
    sharp, blurred = (255 * x.clip(0, 1) ** (1 / 2.2) for x in (light[6:-6, 6:-6], blurred))
    buffer = BytesIO()
    noisy = round_to_uint8(blurred + rng.normal(0, 1.5, blurred.shape))
    Image.fromarray(noisy).save(buffer, "jpeg", quality=90)
    photograph = np.array(Image.open(buffer))
    assert compute_psnr(sharp, deblur(photograph)) > compute_psnr(sharp, photograph) + 4


def test_estimate_kernel_recovers_defocus_from_tensor_within_size():
    kernel = estimate_kernel(torch.tensor(blur_image(GREY, "disk:4", 1)), size=15)
    assert compute_similarity(kernel.numpy(), build_named_kernel("disk:4")) > 0.9
    assert np.ptp(kernel.nonzero().numpy(), axis=0).max() < 15


def test_estimate_kernel_ignores_missing_pixels():
    image = SHAKEN * 1e-6
    image[:, :30] = np.nan
    assert compute_similarity(estimate_kernel(image), SHAKE_KERNEL) > 0.85


def test_command_deblurs_and_saves_kernel(cli, shake_estimate, tmp_path):
    io.imsave("in.png", SHAKEN)
    _, output = cli("deblur", "in.png", "--save-kernel", "kernel.png", "-o", "out.png")
    assert "removed an estimated blur of" in output
    assert compute_psnr(GREY, io.imread("out.png")) > compute_psnr(GREY, SHAKEN) + 6
    assert compute_similarity(read_kernel(tmp_path / "kernel.png"), shake_estimate) > 0.9999


def test_command_reports_failed_estimate_as_error(cli, tmp_path):
    io.imsave("in.png", SHAKEN[:20])
    status, output = cli("deblur", "in.png", "--save-kernel", "kernel.png", "-o", "out.png")
    assert status == 1
    assert "96x96" in output
    assert not (tmp_path / "out.png").exists()
    assert not (tmp_path / "kernel.png").exists()


def test_large_image_is_deblurred_at_half_resolution(monkeypatch):
    monkeypatch.setattr("trapfold.tasks.sharpening.pipeline.MAX_FULL_RESOLUTION_PIXEL_COUNT", 0)
    sharp, blurred = GREY[:-1], SHAKEN[:-1]
    assert compute_psnr(sharp, deblur(blurred)) > compute_psnr(sharp, blurred) + 5


@pytest.mark.parametrize("load_image", [data.astronaut, data.chelsea, data.coffee, data.text])
def test_sharp_photograph_is_unchanged(load_image):
    np.testing.assert_array_equal(deblur(load_image()), load_image())


def test_sharp_subject_on_defocused_background_is_unchanged(cli):
    sharp = data.astronaut()[:256, 100:356]
    image = blur_image(sharp, "disk:5", 1)
    image[70:170, 80:170] = sharp[70:170, 80:170]
    io.imsave("in.png", image)
    _, output = cli("deblur", "in.png", "-o", "out.png")
    assert "unchanged: no blur was found" in output
    np.testing.assert_array_equal(io.imread("out.png"), image)


def test_wrong_estimate_is_rejected_with_warning(monkeypatch):
    def search_flipped_kernel(plane, valid, size):
        kernel = torch.tensor(np.flip(SHAKE_KERNEL).copy()).float()
        return kernel, Observation(plane, valid, 0.01, kernel.shape)

    monkeypatch.setattr(estimation, "search_kernel", search_flipped_kernel)
    with pytest.warns(ConvergenceWarning, match="reliably"):
        np.testing.assert_array_equal(deblur(SHAKEN), SHAKEN)


@pytest.mark.parametrize(
    "image",
    [
        np.random.default_rng(0).normal(size=(96, 96)),
        np.indices((112, 96))[0] / 1,
        blur_image(render_text(), "disk:4", 1),
    ],
    ids=["noise", "ramp", "small text"],
)
def test_image_without_step_edges_is_unchanged_with_warning(image):
    with pytest.warns(ConvergenceWarning, match="reliably"):
        np.testing.assert_array_equal(deblur(image), image)


def test_small_image_is_unchanged_with_warning():
    with pytest.warns(ConvergenceWarning, match="96x96"):
        np.testing.assert_array_equal(deblur(SHAKEN[:20]), SHAKEN[:20])


@pytest.mark.parametrize("size", [0, 2.5, 97])
def test_estimate_kernel_rejects_invalid_size(size):
    with pytest.raises(InputError, match=f"up to 96, got size={size}"):
        estimate_kernel(SHAKEN, size)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--save-kernel", "k.npy", "--kernel", "disk:2"), "needs an estimated kernel"),
        (("--save-kernel", "k.jpg"), ".png"),
        (("--save-kernel", "b.png"), "--force"),
        (("--save-kernel", "k.npy", "b.png"), "needs one input"),
    ],
)
def test_command_rejects_invalid_save_kernel(cli, options, message):
    for name in ("a.png", "b.png"):
        io.imsave(name, SHAKEN)
    status, output = cli("deblur", "a.png", *options, "-o", "out")
    assert status == 1
    assert message in output
