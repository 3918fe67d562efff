"""Recorded outputs of every public function and model fixture, through the public API alone.

After an intended change, `python -m tests.test_golden_outputs NAME...` records those cases again.
The cases named `v1-*` guard stored files.
"""

import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
from skimage import data

import trapfold

FIXTURES = Path(__file__).parent / "fixtures"
RNG = np.random.default_rng(0)
RGB = data.astronaut()[90:122, 190:230].astype(float)
GREY = RGB[..., 1]
NOISY = RGB + RNG.normal(0, 20, RGB.shape)
MISSING = RNG.random(GREY.shape) < 0.4
IMPULSES = np.where(RNG.random(GREY.shape) < 0.1, 255.0 * RNG.integers(2, size=GREY.shape), GREY)
WAVE = np.sin(np.arange(1700) / 9) * np.sin(np.arange(1700) / 300) / 4
MATRIX, ROWS = RNG.normal(size=(8, 16)), RNG.normal(size=(30, 8))
BATCH = torch.tensor(GREY[None, :16, :16])
MAPS = np.exp(1j * np.arange(3)[:, None, None] * np.linspace(0, 2, 40)) * np.ones((32, 1))


def load_fixture(name):
    return trapfold.load(FIXTURES / f"{name}-v1.safetensors")


def reconstruct(maps=None, **options):
    image = np.fft.ifftshift(GREY if maps is None else maps * GREY, (-2, -1))
    kspace = np.fft.fftshift(np.fft.fft2(image, norm="ortho"), (-2, -1))
    mask = trapfold.mri_mask(GREY.shape, "radial", 2)
    return trapfold.reconstruct_mri(kspace * mask, mask, maps, **options)


def restore_hadamard():
    operator = trapfold.Hadamard((16, 16), 100)
    return trapfold.restore(operator.forward(BATCH)[0], operator)


def recover_with_fixture(name, signal, **options):
    model = load_fixture(name)
    matrix = trapfold.sensing_matrix(model=model)
    return trapfold.recover(trapfold.sense(signal, matrix=matrix, **options), model=model)


def run_solver_fixture():
    solver = load_fixture("solver")
    return solver(ROWS.ravel()[: len(solver.state_dict()["layers.matrix"])]).x


def run_classifier_fixture():
    classifier = load_fixture("deep-dictionary")
    with pytest.warns(UserWarning, match="feature names"):
        labels = classifier.predict(np.resize(ROWS, (60, classifier.n_features_in_)))
    return np.searchsorted(classifier.classes_, labels)


def fit_estimator(estimator_class, *targets):
    return estimator_class(max_iter=2, random_state=0).fit(ROWS, *targets)


def apply_penalties():
    names = "L1", "Garrote", "SquaredL2", "ElasticNet", "GroupL1", "Box", "NonNegative"
    return torch.stack(
        [getattr(trapfold, n)()(torch.tensor(ROWS), torch.tensor(0.3)) for n in names]
    )


CASES = {
    "inpaint": lambda: trapfold.inpaint(RGB, MISSING),
    "denoise": lambda: trapfold.denoise(NOISY),
    "denoise-sigma": lambda: trapfold.denoise(NOISY, "gaussian", 20),
    "denoise-impulse": lambda: trapfold.denoise(IMPULSES, "impulse"),
    "estimate-noise": lambda: trapfold.estimate_noise(NOISY).sigma,
    "deblur": lambda: trapfold.deblur(RGB, "motion:5:30"),
    "upscale": lambda: trapfold.upscale(GREY[:16], 2),
    "restore": restore_hadamard,
    "mri-real": lambda: reconstruct(real=True),
    "mri-coils": lambda: reconstruct(MAPS),
    "mri-mask": lambda: trapfold.mri_mask((24, 24), "poisson"),
    "sense": lambda: trapfold.sense(RGB, 0.1).values,
    "recover": lambda: trapfold.recover(trapfold.sense(RGB, 0.3)),
    "recover-speech": lambda: trapfold.recover(trapfold.sense(WAVE, 0.3, sample_rate=16000)),
    "recover-own-matrix": lambda: trapfold.recover(trapfold.sense(GREY, matrix=MATRIX)),
    "solve": lambda: trapfold.solve(MATRIX, ROWS[:3], tol=1e-8).x,
    "learned-solver": lambda: trapfold.UnfoldedLADMM(MATRIX, layers=3).fit(ROWS, steps=5)(ROWS).x,
    "penalties": apply_penalties,
    "blur": lambda: trapfold.Blur(MATRIX[:3, :2], 2).forward(BATCH),
    "downsample": lambda: trapfold.Downsample(2).adjoint(BATCH[:, :4, :4]),
    "dictionary-learning": lambda: fit_estimator(trapfold.DeepDictionaryLearning).transform(ROWS),
    "dictionary-regressor": lambda: fit_estimator(
        trapfold.DeepDictionaryRegressor, ROWS[:, 0]
    ).predict(ROWS),
    "v1-inpaint": lambda: trapfold.inpaint(RGB, MISSING, model=load_fixture("model")),
    "v1-inpaint-dictionary": lambda: trapfold.inpaint(
        GREY, MISSING, model=load_fixture("dictionary")
    ),
    "v1-denoise": lambda: trapfold.denoise(NOISY, "gaussian", 20, model=load_fixture("gaussian")),
    "v1-denoise-dictionary": lambda: trapfold.denoise(
        NOISY, "gaussian", 20, model=load_fixture("patches")
    ),
    "v1-impulse": lambda: trapfold.denoise(IMPULSES, model=load_fixture("outliers")),
    "v1-impulse-dictionary": lambda: trapfold.denoise(IMPULSES, model=load_fixture("impulse")),
    "v1-sharpen": lambda: trapfold.deblur(RGB, "disk:2", 3, model=load_fixture("sharpen")),
    "v1-mri": lambda: reconstruct(MAPS, model=load_fixture("mri")),
    "v1-sense-image": lambda: recover_with_fixture("image", RGB),
    "v1-sense-speech": lambda: recover_with_fixture("speech", WAVE, sample_rate=16000),
    "v1-solve": run_solver_fixture,
    "v1-dictionary": run_classifier_fixture,
}


def compute_output(name):
    """Run a case in float32 on the CPU, as on hardware without bfloat16 or an accelerator."""
    with (
        patch("torch.cpu.get_capabilities", dict),
        patch("torch.accelerator.current_accelerator", return_value=None),
    ):
        output = np.asarray(CASES[name]())
    return output.astype(np.complex64 if output.dtype.kind == "c" else np.float32)


@pytest.mark.parametrize("name", CASES)
def test_output_matches_recording(name):
    expected = np.load(FIXTURES / "golden" / f"{name}.npy")
    tolerance = 1e-3 * np.abs(expected).max()
    np.testing.assert_allclose(compute_output(name), expected, rtol=0, atol=tolerance)


if __name__ == "__main__":
    for case_name in sys.argv[1:]:
        np.save(FIXTURES / "golden" / f"{case_name}.npy", compute_output(case_name))
