import numpy as np
import pytest
import torch
from skimage import io

import trapfold
from trapfold.networks.patches import PatchModel
from trapfold.signal.metrics import compute_psnr


@pytest.fixture(autouse=True)
def reduce_example_count(monkeypatch):
    monkeypatch.setattr("trapfold.tasks.spec.EXAMPLES_PER_ATOM", 2)


def train_model(cli, task, image_directory, *options):
    arguments = ["--steps", "20", "--layers", "4", "-o", "mine.safetensors"]
    status, output = cli("train", task, "--data", image_directory, *arguments, *options)
    assert status == 0, output
    model = trapfold.load("mine.safetensors")
    assert isinstance(model, PatchModel)
    torch.testing.assert_close(model.layers.matrix.norm(dim=0), torch.ones(model.atom_count))
    return model


def test_trained_dictionary_inpainter_fills_file(cli, image_directory, photo, missing):
    train_model(cli, "inpaint-dictionary", image_directory)
    io.imsave("in.png", photo * ~missing[..., None])
    io.imsave("mask.png", missing * np.uint8(255))
    options = "--mask", "mask.png", "-o", "out.png", "--model", "mine.safetensors"
    assert cli("inpaint", "in.png", *options)[0] == 0
    result = io.imread("out.png")
    np.testing.assert_array_equal(result[~missing], photo[~missing])
    assert compute_psnr(photo, result) > 29


@pytest.mark.parametrize("loss", ["layers", "objective"])
def test_trained_dictionary_denoiser_removes_impulses(loss, cli, image_directory, photo):
    model = train_model(
        cli, "impulse-dictionary", image_directory, "--loss", loss, "--weight", "shared"
    )
    uniform = np.random.default_rng(0).random(photo.shape)
    noisy = np.select([uniform < 0.05, uniform > 0.95], np.uint8([0, 255]), photo)
    io.imsave("in.png", noisy)
    assert cli("denoise", "in.png", "-o", "out.png", "--model", "mine.safetensors")[0] == 0
    result, is_valid = io.imread("out.png"), (noisy > 0) & (noisy < 255)
    np.testing.assert_array_equal(result[is_valid], noisy[is_valid])
    assert compute_psnr(photo, result) > compute_psnr(photo, noisy) + 10
    rescaled = trapfold.denoise(noisy * 4.0 + 100, model=model)
    np.testing.assert_allclose((rescaled - 100) / 4, result, atol=0.51)
    assert "impulse:10" in cli("evaluate", "mine.safetensors", "--data", image_directory)[1]
    status, output = cli("inpaint", "in.png", "-o", "other.png", "--model", "mine.safetensors")
    assert status == 1
    assert "not for inpaint" in output
