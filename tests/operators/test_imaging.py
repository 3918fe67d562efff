"""The imaging operators against SciPy, Pillow and scikit-image."""

import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import linalg, signal
from skimage import transform

from tests.helpers.images import SMALL_GREY
from trapfold import Blur, Downsample, Hadamard, InputError, Radon

ANGLES = np.array([0, 17.5, 45, 90, 133, 200, -60])


def apply_forward(operator, image):
    return operator.forward(torch.tensor(image)[None])[0].numpy()


def evaluate_gaussian(*offsets):
    return np.exp(-sum(offset**2 for offset in offsets) / (2 * 2.5**2))


@given(st.tuples(st.integers(1, 6), st.integers(1, 6)), st.integers(1, 3), st.booleans())
def test_blur_matches_scipy_valid_convolution(kernel_shape, stride, is_colour):
    rng = np.random.default_rng(kernel_shape)
    kernel = rng.normal(size=kernel_shape)
    image = rng.normal(size=(kernel_shape[0] + 6, kernel_shape[1] + 12, 3))
    expected = signal.convolve(image, kernel[..., None], "valid")[::stride, ::stride]
    image, expected = (array if is_colour else array[..., 0] for array in (image, expected))
    np.testing.assert_allclose(apply_forward(Blur(kernel, stride), image), expected, atol=1e-12)


@pytest.mark.parametrize("factor", [2, 3, 4])
def test_downsample_matches_pillow_bicubic(factor):
    image, margin = SMALL_GREY[:60, :60].astype("f"), 3 * factor // 2
    resized = Image.fromarray(image).resize((60 // factor,) * 2, Image.Resampling.BICUBIC)
    result = apply_forward(Downsample(factor), np.pad(image, margin))
    np.testing.assert_allclose(result[2:-2, 2:-2], np.array(resized)[2:-2, 2:-2], atol=1e-2)


def test_hadamard_matches_scipy_matrix():
    image, rows = np.random.default_rng(0).normal(size=(4, 8, 3)), [5, 0, 31, 5]
    expected = linalg.hadamard(32)[rows] @ image.reshape(32, 3)
    np.testing.assert_allclose(apply_forward(Hadamard((4, 8), rows), image), expected)


def test_hadamard_count_selects_rows_by_sequency():
    sign_change_counts = np.count_nonzero(np.diff(linalg.hadamard(64)), axis=1)
    assert sign_change_counts[Hadamard((1, 64), 64).rows].tolist() == list(range(64))


@pytest.mark.parametrize("shape", [(32, 32), (33, 33), (41, 32), (32, 41), (33, 40)])
@pytest.mark.parametrize("circle", [True, False])
def test_radon_matches_scikit_image(shape, circle):
    rows, columns = np.indices(shape)
    image = evaluate_gaussian(rows - shape[0] // 2 - 2, columns - shape[1] // 2 + 3)
    image[image < 1e-3] = 0
    expected = transform.radon(image, ANGLES, circle=circle)
    result = apply_forward(Radon(shape, ANGLES, circle=circle), image)
    np.testing.assert_allclose(result, expected, atol=0.01 * expected.max())


def test_off_centre_radon_matches_analytic_projection():
    rows, columns = np.indices((32, 32)) - 16
    radians = np.deg2rad(ANGLES)
    peak_positions = 20.3 - 3 * np.cos(radians) - 2 * np.sin(radians)
    expected = 2.5 * np.sqrt(2 * np.pi) * evaluate_gaussian(np.arange(36)[:, None] - peak_positions)
    radon = Radon((32, 32), ANGLES, center=20.3, detector_count=36)
    result = apply_forward(radon, evaluate_gaussian(rows - 2, columns + 3))
    np.testing.assert_allclose(result, expected, atol=0.02 * expected.max())


def test_radon_can_be_pickled_after_use():
    radon = Radon(SMALL_GREY.shape, ANGLES)
    expected = apply_forward(radon, SMALL_GREY)
    np.testing.assert_allclose(
        apply_forward(pickle.loads(pickle.dumps(radon)), SMALL_GREY), expected
    )


@pytest.mark.parametrize("operator", [Downsample(2), Hadamard((64, 64), 9), Radon((64, 64), [9])])
def test_integer_images_are_converted_to_float(operator):
    expected = apply_forward(operator, SMALL_GREY.astype("f"))
    np.testing.assert_array_equal(apply_forward(operator, SMALL_GREY), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Blur([[1]], 0), "stride=0"),
        (lambda: Downsample(2.5), "factor=2.5"),
        (lambda: Hadamard((48, 64), 9), r"powers of two, got shape=\(48, 64\)"),
        (lambda: Hadamard((4, 4), 17), "rows=17"),
        (lambda: Radon((8, 0), [0]), "width=0"),
        (lambda: Radon((8, 8), []), "vector of degrees"),
        (lambda: Radon((8, 8), [0, np.nan]), "finite"),
        (lambda: Radon((8, 8), [0], center=9), "center=9"),
        (lambda: Radon((8, 8), [0]).forward(torch.zeros(8, 8)), r"\(samples, 8, 8\)"),
    ],
)
def test_invalid_arguments_raise_input_error(call, message):
    with pytest.raises(InputError, match=message):
        call()
