import numpy as np
import pytest
import torch
from scipy import stats

from tests.helpers.images import GREY, add_gaussian_noise
from trapfold.noise.levels import compute_clipped_variance, compute_patch_statistics


@pytest.mark.parametrize("sigma", [5, 50])
def test_sigma_of_clipped_white_noise_is_measured(sigma):
    noisy = torch.tensor(add_gaussian_noise(GREY, sigma)).float().clamp(0, 255)
    actual = compute_patch_statistics(noisy).select_white().estimate_sigma()
    assert actual == pytest.approx(sigma, rel=0.12)


@pytest.mark.parametrize("limits", [(-9, 9), (0, 9), (-1, 0.3)])
def test_clipped_variance_matches_samples(limits):
    tails = torch.tensor([stats.norm.cdf(limits[0]), stats.norm.sf(limits[1])])
    samples = stats.norm.ppf(np.linspace(0, 1, 100_001)[1:-1]).clip(*limits)
    assert float(compute_clipped_variance(tails)) == pytest.approx(samples.var(), abs=1e-3)
