"""Deblurring of photographs whose blur came before or after the tone curve."""

import io

import numpy as np
import pytest
from PIL import Image
from scipy import signal
from skimage import data

import trapfold
from tests.helpers.images import add_gaussian_noise, compute_psnr, round_to_uint8
from trapfold.tasks.sharpening.blind.estimation import EstimationStatus, estimate_blur
from trapfold.tasks.sharpening.kernels import build_named_kernel

KERNEL = build_named_kernel("motion:13:30")
KERNEL /= KERNEL.sum()
SCENE = data.coffee()[60:234, 150:324]
TRUTH = SCENE[7:-7, 7:-7]


def simulate_photograph(gamma, scene=SCENE):
    light = signal.fftconvolve((scene / 255) ** gamma, KERNEL[..., None], "valid", axes=(0, 1))
    return round_to_uint8(add_gaussian_noise(255 * light.clip(0) ** (1 / gamma), 1))


def deblur_encoded_values(image):
    """A negative offset excludes a tone curve."""
    return trapfold.deblur(image - 1000.0, KERNEL) + 1000


def test_blur_of_linear_light_is_removed_in_linear_light():
    photograph = simulate_photograph(gamma=2.2)
    baseline = compute_psnr(TRUTH, deblur_encoded_values(photograph))
    assert compute_psnr(TRUTH, trapfold.deblur(photograph, KERNEL)) > baseline + 3


def test_blur_of_encoded_values_is_removed_without_tone_curve():
    photograph = simulate_photograph(gamma=1)
    expected = deblur_encoded_values(photograph).clip(0, 255)
    assert trapfold.deblur(photograph, KERNEL) == pytest.approx(expected, abs=2)


@pytest.mark.parametrize(("gamma", "expected_is_linear"), [(2.2, True), (1, False)])
def test_estimate_finds_blur_domain_of_jpeg(gamma, expected_is_linear):
    buffer = io.BytesIO()
    photograph = simulate_photograph(gamma, data.astronaut()[:256, 100:356])
    Image.fromarray(photograph).save(buffer, "jpeg", quality=88)
    estimate = estimate_blur(np.array(Image.open(buffer)), None)
    assert estimate.status is EstimationStatus.BLURRED
    assert estimate.is_linear == expected_is_linear
