from io import BytesIO

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

from tests.helpers.images import SMALL_GREY
from trapfold.noise.simulation.processing import compress_jpeg, demosaic
from trapfold.noise.simulation.sampling import BatchRandom, blur_gaussian
from trapfold.noise.simulation.sensors import BRANCHES, simulate_no_noise

IMAGE = torch.tensor(SMALL_GREY / 255).float()[None, None]


def create_random(images, seed=0):
    torch.manual_seed(seed)
    return BatchRandom(images, np.random.default_rng(seed))


def test_blur_matches_scipy_in_the_interior():
    expected = ndimage.gaussian_filter(SMALL_GREY / 255, (1.5, 0.7), truncate=6)
    actual = blur_gaussian(IMAGE, 1.5, torch.tensor(0.7))[0, 0]
    np.testing.assert_allclose(actual[10:-10, 10:-10], expected[10:-10, 10:-10], atol=1e-5)


def test_jpeg_matches_libjpeg():
    Image.fromarray(SMALL_GREY).save(buffer := BytesIO(), "JPEG", quality=40)
    expected = np.array(Image.open(buffer))
    results = (
        compress_jpeg(IMAGE, torch.full((1, 1, 1, 1), 40.0), create_random(IMAGE, seed))
        for seed in range(4)
    )
    # Half of the calls keep the block grid aligned.
    assert min(np.abs(255 * result[0, 0].numpy() - expected).mean() for result in results) < 0.5


def test_demosaicing_reproduces_linear_gradients():
    ramp = torch.arange(16.0)
    image = torch.stack([ramp[:, None] + ramp, 2 * ramp[:, None] - ramp, 5 - ramp[:, None] + ramp])
    actual = demosaic(image[None], create_random(image[None]))[0]
    torch.testing.assert_close(actual[:, 2:-2, 2:-2], image[:, 2:-2, 2:-2])


@pytest.mark.parametrize("channel_count", [1, 3])
@pytest.mark.parametrize("simulate", BRANCHES)
def test_simulated_noise_has_zero_mean(simulate, channel_count):
    images = (0.3 + 0.4 * IMAGE).expand(8, channel_count, -1, -1)
    noisy, clean, _ = simulate(images, create_random(images))
    noise = (noisy - clean).flatten(1)
    assert (noise.std(1).median() == 0) == (simulate is simulate_no_noise)
    assert (noise.mean(1).abs() <= 0.25 * noise.std(1)).all()
