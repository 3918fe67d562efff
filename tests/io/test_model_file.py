import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import trapfold
from trapfold.networks.convolutional import ConvolutionalConfig
from trapfold.signal.colour import from_opponent, to_opponent
from trapfold.tasks.denoising.gaussian import GaussianInputs
from trapfold.tasks.denoising.impulse import ImpulseInputs
from trapfold.tasks.inpainting.network import Inpainter, InpaintingInputs
from trapfold.tasks.mri.encoding import ScanBatch
from trapfold.tasks.sensing.network import SensingInputs
from trapfold.tasks.sharpening.network import SharpeningInputs
from trapfold.weights import list_shipped_models

FIXTURES = Path(__file__).parents[1] / "fixtures"
VERSION_1 = FIXTURES / "model-v1.safetensors"


@pytest.mark.parametrize("prior", ["multiscale", "transform"])
def test_model_round_trips_exactly_and_preserves_random_state(tmp_path, prior):
    model = Inpainter(ConvolutionalConfig("euler", 3, prior, widths=(8,), blocks=(1,)))
    model.card = {"data": ["ünïcode"]}
    model.save(tmp_path / "model.safetensors")
    random_state = torch.get_rng_state()
    loaded = trapfold.load(tmp_path / "model.safetensors")
    assert (loaded.config, loaded.card) == (model.config, model.card)
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), random_state)


def test_version_1_inpainter_gives_recorded_output():
    recorded = {k: torch.tensor(v) for k, v in np.load(FIXTURES / "model-v1.npz").items()}
    inputs = InpaintingInputs(from_opponent(recorded["guess"]), recorded["known"])
    output = to_opponent(trapfold.load(VERSION_1).double()(inputs))
    torch.testing.assert_close(output, recorded["output"], rtol=0, atol=1e-6)


def build_sensing_inputs(signal, sigma, rows):
    return SensingInputs(signal, sigma, len(rows))


# For each fixture: its inputs from the recorded tensors, and whether they are those of `unroll`.
INPUT_BUILDERS = {
    "solver": (lambda b: b, True),
    "dictionary": (InpaintingInputs, True),
    "impulse": (ImpulseInputs, True),
    "image": (build_sensing_inputs, True),
    "speech": (build_sensing_inputs, True),
    "sharpen": (lambda *tensors: SharpeningInputs(*tensors[:3], len(tensors[3])), True),
    "mri": (ScanBatch, True),
    "gaussian": (GaussianInputs, False),
    "outliers": (ImpulseInputs, False),
    "patches": (GaussianInputs, False),
}


@pytest.mark.parametrize("name", INPUT_BUILDERS)
def test_version_1_models_give_recorded_outputs(name):
    recorded = {}
    for stem in ("other-models", "more-models", "sharpen"):
        recorded |= np.load(FIXTURES / f"{stem}-v1.npz")
    build_inputs, is_unrolled = INPUT_BUILDERS[name]
    inputs = build_inputs(*(torch.tensor(recorded[k]) for k in sorted(recorded) if k[:-1] == name))
    model = trapfold.load(FIXTURES / f"{name}-v1.safetensors").double()
    output = model.unroll(inputs).get_estimate() if is_unrolled else model(inputs)
    torch.testing.assert_close(output, torch.tensor(recorded[name]))


def test_unroll_stays_on_input_device():
    image = torch.empty(1, 3, 8, 8, device="meta")
    run = trapfold.load(VERSION_1).to("meta").unroll(InpaintingInputs(image, image[:, :1]))
    assert (run.x[-1].device, run.x[-1].shape) == (image.device, image.shape)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": 2}, "upgrade trapfold"),
        ({"task": "teleport"}, "is a model for 'teleport'"),
        ({"config": {"layers": 10**9}}, "damaged"),
        ({"config": {"widths": [10**6], "blocks": [1]}}, "damaged"),
        ({"config": {}}, "damaged"),
    ],
)
def test_invalid_record_is_rejected(tmp_path, change, cause):
    with safe_open(VERSION_1, "pt") as file:
        record = json.loads(file.metadata()["trapfold"]) | change
    save_file(load_file(VERSION_1), tmp_path / "bad", {"trapfold": json.dumps(record)})
    with pytest.raises(ValueError, match=f"bad: .*{cause}"):
        trapfold.load(tmp_path / "bad")


def test_truncated_foreign_and_pickled_files_are_rejected(tmp_path):
    (tmp_path / "truncated").write_bytes(VERSION_1.read_bytes()[:-9])
    save_file({"weight": torch.zeros(1)}, tmp_path / "foreign")
    torch.save({"weight": torch.zeros(1)}, tmp_path / "pickled")
    for name in ("truncated", "foreign", "pickled"):
        with pytest.raises(ValueError, match=f"{name}: not a trapfold model"):
            trapfold.load(tmp_path / name)


def test_shipped_models_fit_size_limit_and_have_complete_cards():
    assert 0 < sum(path.stat().st_size for path in list_shipped_models().values()) < 70e6
    for name in list_shipped_models():
        card = trapfold.load(name).card
        assert card.keys() >= {"data", "terms", "budget", "command", "scores"}
        assert card["terms"] != "not stated"
        assert "/" not in card["command"]
