"""Exported graphs on ONNX Runtime, at sizes other than those they were traced with."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import trapfold
from tests.helpers.images import add_gaussian_noise
from tests.helpers.problems import generate_sparse_problem
from trapfold.networks.convolutional import ConvolutionalConfig
from trapfold.tasks.denoising.blind import BlindDenoiser
from trapfold.tasks.denoising.impulse import DictionaryImpulseDenoiser, ImpulseConfig
from trapfold.tasks.inpainting.network import DictionaryConfig, DictionaryInpainter, Inpainter

FIXTURES = Path(__file__).parents[1] / "fixtures"
A, B, X, Y = generate_sparse_problem(200)
SIZES = [(1, 1, 2), (2, 37, 50), (3, 64, 16)]


def run_graph(path, **inputs):
    return onnxruntime.InferenceSession(path).run(None, inputs)


def set_random_atoms(model):
    atoms = torch.randn(model.layers.matrix.shape, generator=torch.Generator().manual_seed(0))
    model.layers.set_matrix(atoms / atoms.norm(dim=0))
    return model


@pytest.mark.parametrize(
    "maps",
    [
        (trapfold.L1(0.5), trapfold.Garrote()),
        (trapfold.GroupL1(0.2, 4), trapfold.ElasticNet()),
        (trapfold.NonNegative(), trapfold.SquaredL2()),
    ],
)
def test_exported_solver_matches_python(maps, cli):
    network = trapfold.UnfoldedLADMM(A, *maps, layers=2).fit(B, X, Y, steps=10)
    network.save("net.safetensors")
    assert cli("export", "net.safetensors", "-o", "net.onnx")[0] == 0
    for b in (B[:1], B[:77]):
        for actual, expected in zip(
            run_graph("net.onnx", b=b.astype("f")), network(b), strict=True
        ):
            np.testing.assert_allclose(actual, expected, atol=1e-4)


def build_small_model(model_class):
    torch.manual_seed(0)
    model = model_class(ConvolutionalConfig(layers=1, widths=(8, 8), blocks=(1, 1)))
    for stage in model.prior.stages:
        torch.nn.init.normal_(stage.tail.weight, std=0.2)
    return model


@pytest.mark.parametrize(
    "build",
    [
        lambda: build_small_model(Inpainter),
        lambda: set_random_atoms(DictionaryInpainter(DictionaryConfig(layers=2))),
    ],
    ids=["convolutional", "dictionary"],
)
def test_exported_inpainter_matches_python(build, photo, missing, tmp_path, monkeypatch):
    monkeypatch.setattr("trapfold.core.devices.has_bfloat16", lambda device: False)
    monkeypatch.setattr("trapfold.signal.filters.PYRAMID_LEVEL_COUNT", 2)  # Faster to trace.
    model, path = build(), tmp_path / "model.onnx"
    trapfold.export(model, path)
    assert b"site-packages" not in path.read_bytes()
    for batch_size, height, width in SIZES:
        windows = [np.s_[9 * n : 9 * n + height, 1 : 1 + width] for n in range(batch_size)]
        images = np.stack([photo[c][..., : model.config.channels] for c in windows]).astype("f")
        masks = np.stack([missing[c] for c in windows])
        masks[:, 0, :2] = False, True
        images[masks] = np.nan
        (actual,) = run_graph(path, image=np.moveaxis(images, 3, 1), missing=masks[:, None])
        expected = [trapfold.inpaint(image, model=model) for image in images]
        np.testing.assert_allclose(np.moveaxis(actual, 1, 3), expected, atol=0.05)


def build_high_dynamic_range_images(photo):
    """Return two noisy images with a very bright source, one of them with a constant border."""
    images = 1000 + np.stack([add_gaussian_noise(photo[:37, :50], 20)] * 2).astype("f")
    images[:, 20, 30] += 60000
    images[1, :9] = 0
    return images


def test_exported_gaussian_denoiser_matches_python(photo, tmp_path, monkeypatch):
    monkeypatch.setattr("trapfold.core.devices.has_bfloat16", lambda device: False)
    monkeypatch.setattr("trapfold.signal.filters.PYRAMID_LEVEL_COUNT", 1)
    model = trapfold.load(FIXTURES / "gaussian-v1.safetensors")
    trapfold.export(model, tmp_path / "model.onnx")
    images = build_high_dynamic_range_images(photo)
    for sigmas in ([20, 20], [0, 5]):
        inputs = {
            "image": np.moveaxis(images, 3, 1),
            "sigma": np.float32(sigmas).reshape(2, 1, 1, 1),
        }
        (actual,) = run_graph(tmp_path / "model.onnx", **inputs)
        expected = [
            trapfold.denoise(image, "gaussian", sigma, model=model)
            for image, sigma in zip(images, sigmas, strict=True)
        ]
        np.testing.assert_allclose(np.moveaxis(actual, 1, 3), expected, atol=0.1)


def test_exported_blind_denoiser_matches_python(photo, tmp_path, monkeypatch):
    monkeypatch.setattr("trapfold.core.devices.has_bfloat16", lambda device: False)
    monkeypatch.setattr("trapfold.signal.filters.PYRAMID_LEVEL_COUNT", 1)
    model = build_small_model(BlindDenoiser)
    trapfold.export(model, tmp_path / "model.onnx")
    for images in (build_high_dynamic_range_images(photo), photo[None, :1, :2].astype("f")):
        (actual,) = run_graph(tmp_path / "model.onnx", image=np.moveaxis(images, 3, 1))
        expected = [trapfold.denoise(image, model=model) for image in images]
        np.testing.assert_allclose(np.moveaxis(actual, 1, 3), expected, atol=0.1)


@pytest.mark.parametrize("dictionary", [False, True])
def test_exported_impulse_denoiser_matches_python(
    dictionary, photo, missing, tmp_path, monkeypatch
):
    monkeypatch.setattr("trapfold.core.devices.has_bfloat16", lambda device: False)
    monkeypatch.setattr("trapfold.signal.filters.PYRAMID_LEVEL_COUNT", 2)
    model = trapfold.load(FIXTURES / "outliers-v1.safetensors")
    if dictionary:
        model = set_random_atoms(DictionaryImpulseDenoiser(ImpulseConfig(layers=2)))
    trapfold.export(model, tmp_path / "model.onnx")
    noisy = np.where(missing, 255, photo[..., 0]).astype("f")
    for batch_size, height, width in SIZES:
        images = np.stack([noisy[n : n + height, :width] for n in range(batch_size)])
        (actual,) = run_graph(tmp_path / "model.onnx", image=images[:, None])
        expected = [trapfold.denoise(image, model=model) for image in images]
        np.testing.assert_allclose(actual[:, 0], expected, atol=0.05)


def test_exported_sensing_model_matches_python(photo, cli, monkeypatch):
    monkeypatch.setattr("trapfold.core.devices.has_bfloat16", lambda device: False)
    assert cli("export", "sense-image", "--ratio", 0.2, "-o", "model.onnx")[0] == 0
    for batch_size, row_count, column_count in [(1, 1, 1), (2, 3, 2)]:
        images = np.moveaxis(
            photo[: 32 * row_count, : 32 * column_count, :batch_size], 2, 0
        ).astype("f")
        measurements = [trapfold.sense(image, 0.2) for image in images]
        values = np.stack([m.values.reshape(row_count, column_count, -1) for m in measurements])
        (actual,) = run_graph("model.onnx", values=values)
        np.testing.assert_allclose(
            actual[:, 0], list(map(trapfold.recover, measurements)), atol=0.05
        )


def test_unsupported_model_and_existing_file_are_rejected(cli, tmp_path):
    with pytest.raises(ValueError, match="real matrix"):
        trapfold.export(trapfold.UnfoldedLADMM(1j * A), tmp_path / "net.onnx")
    (tmp_path / "kept.onnx").write_text("kept")
    assert cli("export", "inpaint", "-o", "kept.onnx")[0] == 1
    assert (tmp_path / "kept.onnx").read_text() == "kept"
