"""A fourth channel: opacity is preserved and hides its colours, and data is restored."""

import numpy as np
import pytest
from skimage import io

import trapfold
from trapfold.core.arrays import has_opacity

METHODS = {
    "denoise": trapfold.denoise,
    "deblur": lambda image: trapfold.deblur(image, "gaussian:1.2"),
    "upscale": lambda image: trapfold.upscale(image, 2),
}


@pytest.fixture
def colours(photo):
    return (
        (photo[:40, :40] + np.random.default_rng(0).normal(0, 12, (40, 40, 3)))
        .clip(0, 255)
        .astype(np.uint8)
    )


@pytest.mark.parametrize(
    ("channel", "expected"),
    [
        (np.uint8([0, 0, 128, 255]), True),
        (np.uint16([65535, 65535]), True),
        (np.float32([0, 0.5, 1]), True),
        (np.uint16([0, 0, 0, 255]), False),
        (np.uint8([0] * 80 + [1] * 19 + [255]), False),
        (np.float32([-0.1, 1, 1]), False),
    ],
)
def test_has_opacity(channel, expected):
    assert has_opacity(np.repeat(channel[:, None], 4, 1)) == expected


@pytest.mark.parametrize("method", METHODS)
def test_sparse_fourth_channel_does_not_affect_colours(method, colours):
    image = np.dstack([colours, np.random.default_rng(0).poisson(0.3, (40, 40))]).astype(np.uint16)
    expected = METHODS[method](image[..., :3])
    assert np.abs(METHODS[method](image)[..., :3] - expected.astype(int)).max() <= 1


@pytest.mark.parametrize("method", ["denoise", "deblur"])
def test_opacity_and_hidden_colours_are_unchanged(method, colours):
    image = np.dstack([colours, np.uint8([0, 128, 255, 255]).repeat(10)[None].repeat(40, 0)])
    result = METHODS[method](image)
    np.testing.assert_array_equal(result[..., 3], image[..., 3])
    np.testing.assert_array_equal(result[:, :10], image[:, :10])
    assert np.mean(result[:, 10:, :3] != image[:, 10:, :3]) > 0.5


def test_measurements_do_not_depend_on_hidden_colours(cli, colours):
    image = np.dstack([colours, np.full((40, 40), 255, np.uint8)])
    for name, hidden_value in (("a", 10), ("b", 200)):
        image[10:20, 10:20] = hidden_value, hidden_value, hidden_value, 0
        io.imsave(f"{name}.png", image)
        assert cli("sense", f"{name}.png", "--ratio", 0.3, "-o", f"{name}.npz")[0] == 0
    np.testing.assert_array_equal(np.load("a.npz")["values"], np.load("b.npz")["values"])
