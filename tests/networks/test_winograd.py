import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

import trapfold
from trapfold.networks import winograd


@given(st.integers(1, 3), st.sampled_from([1, 5, 96]), st.integers(1, 70), st.integers(1, 70))
def test_convolve_winograd_equals_direct_convolution(batch_size, channel_count, height, width):
    generator = torch.Generator().manual_seed(0)
    features = torch.randn(batch_size, channel_count, height, width, generator=generator)
    weight = torch.randn(channel_count, channel_count, 3, 3, generator=generator)
    expected = functional.conv2d(features.double(), weight.double(), padding=1)
    result = winograd.convolve_winograd(features, weight)
    torch.testing.assert_close(result.double(), expected, rtol=0, atol=2e-4 * channel_count**0.5)


def test_convolve_winograd_keeps_round_off_inside_the_tiles_of_a_bright_pixel():
    features = torch.zeros(1, 4, 24, 24)
    features[..., 1, 1] = 1e9
    result = winograd.convolve_winograd(features, torch.ones(4, 4, 3, 3))
    assert result[..., :4, :4].count_nonzero() == result.count_nonzero() > 0


@pytest.mark.parametrize("requires_grad", [False, True])
def test_convolve_3x3_is_differentiable_when_gradients_are_enabled(requires_grad):
    weight = torch.ones(64, 64, 3, 3, requires_grad=True)
    with torch.set_grad_enabled(requires_grad):
        result = winograd.convolve_3x3(torch.ones(1, 64, 32, 32), weight)
    assert result.requires_grad == requires_grad
    assert result[0, 0, 5, 5].item() == pytest.approx(9 * 64, rel=1e-5)


def test_inpaint_agrees_between_the_convolution_algorithms(photo, missing, monkeypatch):
    monkeypatch.setattr("trapfold.core.devices.has_bfloat16", lambda device: False)
    results = []
    for max_thread_count in (0, torch.get_num_threads()):
        monkeypatch.setattr(winograd, "MAX_THREAD_COUNT", max_thread_count)
        results.append(trapfold.inpaint(photo / 1.0, missing, device="cpu"))
    assert 0 < abs(results[0] - results[1]).max() < 0.01
