import pytest
import torch
from torch.nn.functional import conv2d

from trapfold.networks.priors.multiscale import MultiScalePrior
from trapfold.networks.priors.transform import TransformPrior


def test_transform_prior_matches_its_equations():
    torch.manual_seed(0)
    prior = TransformPrior(corrections=1).double()
    v, step = torch.rand(2, 1, 9, 11).double(), torch.tensor(2.0).double()

    def convolve(layers, x):
        return conv2d(conv2d(x, layers[0].weight, padding=1).relu(), layers[2].weight, padding=1)

    apply_prior, centred = prior.build_map(v, v), v - v.mean((2, 3), keepdim=True)
    for transform in [*prior.transforms] * 2:
        threshold = 2 * transform.log_threshold.exp().item()
        codes = torch.nn.functional.softshrink(convolve(transform.analysis, centred), threshold)
        torch.testing.assert_close(
            apply_prior(v, step) - (v - centred), convolve(transform.synthesis, codes)
        )
    errors = [
        (convolve(t.synthesis, convolve(t.analysis, centred)) - centred).square().mean()
        for t in prior.transforms
    ]
    torch.testing.assert_close(prior.compute_regularisation(lambda: v), 0.01 * sum(errors) / 2)


@pytest.fixture
def multiscale():
    """Two calls of a small prior with random weights: (first image, second image) -> output."""
    torch.manual_seed(0)
    prior = MultiScalePrior(2, 3, (8, 12), (2, 1)).double()
    for weight in prior.parameters():
        weight.data.normal_(0, 0.2)
    condition = torch.randn(1, 1, 16, 24).sign().double()

    def run_prior(first, second):
        apply_prior = prior.build_map(second, condition)
        apply_prior(first, None)
        return apply_prior(second, None)

    return run_prior


def sample_images(channels):
    return torch.rand(2, 1, channels, 16, 24).double()


def test_multiscale_prior_is_equivariant_to_scale_and_offset(multiscale):
    pair = sample_images(3)
    torch.testing.assert_close(multiscale(*(0.01 * pair + 7)), 0.01 * multiscale(*pair) + 7)


def test_state_persists_between_calls_but_not_between_runs(multiscale):
    first, second = sample_images(1)
    result = multiscale(first, second)
    assert not torch.allclose(multiscale(second, second), result)
    assert torch.equal(multiscale(first, second), result)


def test_grey_equals_colour_with_zero_chroma(multiscale):
    grey = sample_images(1)
    padded = torch.cat([grey, 0 * grey, 0 * grey], dim=2)
    torch.testing.assert_close(multiscale(*padded)[:, :1], multiscale(*grey))


def test_gradients_are_correct_through_in_place_operations(multiscale):
    pair = [image.requires_grad_() for image in sample_images(3)]
    assert torch.autograd.gradcheck(multiscale, pair, fast_mode=True)
