"""Writing a version 1 file again gives the keys and values that it was stored with."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file

import trapfold

FIXTURES = Path(__file__).parent / "fixtures"


def read_header(path):
    with safe_open(path, "pt") as file:
        return json.loads(file.metadata()["trapfold"])


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("*.safetensors")), ids=lambda path: path.stem)
def test_model_file_round_trip_keeps_tensors_and_header(path, tmp_path):
    trapfold.load(path).save(copy := tmp_path / "copy.safetensors")
    torch.testing.assert_close(load_file(copy), load_file(path), rtol=0, atol=0)
    assert read_header(copy) == read_header(path)


@pytest.mark.parametrize("name", ["image-v1.npz", "speech-v1.npz"])
def test_measurement_file_round_trip_keeps_entries(name, tmp_path):
    trapfold.Measurements.load(FIXTURES / name).save(tmp_path / name)
    np.testing.assert_equal(dict(np.load(tmp_path / name)), dict(np.load(FIXTURES / name)))
