"""Each public function on a simulated accelerator."""

import numpy as np
import pytest
import torch

import trapfold
from tests.helpers.accelerator import SimulatedAccelerator, is_tagged
from tests.helpers.images import SMALL_GREY, add_gaussian_noise
from tests.helpers.problems import generate_dense_problem

GREY = SMALL_GREY[:32, :32]
MISSING = np.random.default_rng(0).random(GREY.shape) < 0.1
KSPACE = np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(GREY), norm="ortho"))
WAVE = np.sin(np.arange(1600) / 7)
A, B = generate_dense_problem()


def move_to_device(array):
    return torch.as_tensor(array, dtype=torch.float32).to("mps")


def recover_with_moved_model():
    model = trapfold.load("sense-image")
    measurements = trapfold.sense(GREY, 0.2)
    trapfold.recover(measurements, model=model)  # This fills the caches on the CPU.
    model.sampler.get_projection(100)
    assert is_tagged(model.to("mps").sampler.get_projection(100).rows)
    trapfold.recover(measurements, model=model)


CASES = {
    "inpaint": lambda: trapfold.inpaint(move_to_device(GREY), MISSING, device="mps"),
    "denoise": lambda: trapfold.denoise(GREY, device="mps"),
    "denoise white": lambda: trapfold.denoise(add_gaussian_noise(GREY, 20), device="mps"),
    "denoise impulses": lambda: trapfold.denoise(np.where(MISSING, 255, GREY), device="mps"),
    "deblur": lambda: trapfold.deblur(GREY, "gaussian:1", device="mps"),
    "upscale": lambda: trapfold.upscale(GREY[:16, :16], 2, device="mps"),
    "restore": lambda: trapfold.restore(
        move_to_device(GREY[:14, :14]), trapfold.Blur(np.ones((3, 3))), device="mps"
    ),
    "mri": lambda: trapfold.reconstruct_mri(KSPACE, trapfold.mri_mask((32, 32)), device="mps"),
    "recover": lambda: trapfold.recover(trapfold.sense(move_to_device(GREY), 0.2), device="mps"),
    "recover speech": lambda: trapfold.recover(
        trapfold.sense(WAVE, 0.25, sample_rate=16000), device="mps"
    ),
    "moved model": recover_with_moved_model,
    "solve": lambda: trapfold.solve(A, move_to_device(B), tol=0.1),
    "learned solver": lambda: trapfold.UnfoldedLADMM(A, layers=2).to("mps")(move_to_device(B)),
}


@pytest.fixture(autouse=True)
def simulate_devices(monkeypatch):
    """Keep the tag when a tensor becomes a parameter."""
    create_parameter = torch.nn.Parameter.__new__

    def create_tagged_parameter(cls, data=None, requires_grad=True):
        parameter = create_parameter(cls, data, requires_grad)
        parameter.simulated = is_tagged(data)
        return parameter

    monkeypatch.setattr(torch.nn.Parameter, "__new__", create_tagged_parameter)


@pytest.mark.parametrize("name", CASES)
def test_function_follows_device_rules(name):
    with SimulatedAccelerator() as accelerator:
        CASES[name]()
    assert not accelerator.violations


def test_simulation_detects_mixed_devices():
    with SimulatedAccelerator() as accelerator:
        move_to_device([1, 2]) + torch.ones(2)
    assert accelerator.violations == {"mixed devices in add at "}
