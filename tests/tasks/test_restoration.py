"""`restore`, and `recover` with a user's block matrix."""

import warnings

import numpy as np
import pylops
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, sparse
from skimage import data, io, transform

import trapfold
from tests.helpers.images import ASYMMETRIC_KERNEL, SMALL_GREY, add_gaussian_noise, compute_psnr
from trapfold import ConvergenceError, Hadamard, InputError, restore
from trapfold.operators.base import Diagonal

RNG = np.random.default_rng(0)
IMAGE = transform.downscale_local_mean(SMALL_GREY, 2)
PIXEL_MASK = RNG.random(SMALL_GREY.shape) < 0.4
FOURIER_MASK = np.fft.ifftshift(trapfold.mri_mask(SMALL_GREY.shape, "radial", 3))
FOURIER_PAIR = (
    lambda x: FOURIER_MASK * np.fft.fft2(x),
    lambda y: np.fft.ifft2(FOURIER_MASK * y, norm="forward"),
)
HADAMARD = Hadamard(SMALL_GREY.shape, 1400)
CONVOLUTION = pylops.signalprocessing.Convolve2D(SMALL_GREY.shape, ASYMMETRIC_KERNEL, offset=(3, 4))
SIGNED_PATTERNS = linalg.hadamard(IMAGE.size)[Hadamard(IMAGE.shape, 400).rows] / 1
BINARY_PATTERNS = (1 + SIGNED_PATTERNS) / 2


def measure_matrix_psnr(matrix):
    b = (matrix @ IMAGE.ravel()).astype(np.float32)
    return compute_psnr(IMAGE, restore(b, matrix.astype(np.float32), shape=IMAGE.shape))


def measure_complex_error(expected, result):
    return np.linalg.norm(result - expected) / np.linalg.norm(expected)


@settings(max_examples=3)
@given(
    st.tuples(st.integers(1, 20), st.integers(1, 20), st.integers(1, 4)),
    st.sampled_from(["u1", ">i2", "f2", ">f8"]),
)
def test_identity_operator_returns_any_array_unchanged(shape, dtype):
    image = np.random.default_rng(0).integers(0, 200, shape).astype(dtype)[::-1]
    image.flags.writeable = False
    np.testing.assert_allclose(restore(image, [lambda x: x] * 2), image, atol=1e-3)


@pytest.mark.parametrize(
    ("operator", "b", "min_psnr"),
    [
        ((lambda x: x * PIXEL_MASK,) * 2, SMALL_GREY * PIXEL_MASK, 27),
        (FOURIER_PAIR, FOURIER_PAIR[0](SMALL_GREY), 31),
        (HADAMARD, HADAMARD.forward(torch.tensor(SMALL_GREY)[None].float())[0], 29),
        (CONVOLUTION, add_gaussian_noise(CONVOLUTION @ (SMALL_GREY / 1), 2), 25),
    ],
    ids=["mask", "fourier", "hadamard", "noisy pylops"],
)
def test_real_image_is_restored_through_each_operator_type(operator, b, min_psnr):
    result = restore(b, operator)
    assert type(result) is type(b)
    assert np.isrealobj(np.asarray(result))
    assert compute_psnr(SMALL_GREY, np.asarray(result)) > min_psnr


@pytest.mark.usefixtures("short_schedule")
def test_binary_hadamard_patterns_match_signed_patterns():
    signed_psnr = measure_matrix_psnr(SIGNED_PATTERNS)
    pseudo_inverse = SIGNED_PATTERNS.T @ SIGNED_PATTERNS @ IMAGE.ravel() / IMAGE.size
    assert signed_psnr > compute_psnr(IMAGE.ravel(), pseudo_inverse) + 1
    for patterns in (BINARY_PATTERNS, np.vstack([BINARY_PATTERNS, 1 - BINARY_PATTERNS])):
        assert measure_matrix_psnr(patterns) == pytest.approx(signed_psnr, abs=0.3)


@pytest.mark.usefixtures("short_schedule")
def test_row_scales_over_four_decades_do_not_reduce_quality():
    rng = np.random.default_rng(0)
    matrix = sparse.random_array((400, IMAGE.size), density=0.05, rng=rng)
    scaled_matrix = sparse.diags_array(10 ** rng.uniform(-5, -1, 400)) @ matrix
    assert measure_matrix_psnr(scaled_matrix) > measure_matrix_psnr(matrix) - 1


def test_noise_in_rows_of_small_norm_is_not_amplified():
    gains = 10 ** np.random.default_rng(0).uniform(-4, 0, IMAGE.shape)
    result = restore(add_gaussian_noise(gains * IMAGE, 0.03), [lambda x: gains * x] * 2)
    assert compute_psnr(IMAGE, result) > 28


@pytest.mark.usefixtures("short_schedule")
def test_determined_noiseless_system_is_solved_exactly():
    matrix = sparse.eye_array(IMAGE.size) - 0.9 * sparse.eye_array(IMAGE.size, k=1)
    assert measure_matrix_psnr(matrix) > 90


def test_complex_image_through_sigpy_sense_beats_conjugate_gradients():
    from sigpy import app, mri

    rows, columns = np.indices(IMAGE.shape) / len(IMAGE)
    image = IMAGE * np.exp(1j * (2 * rows + 3 * columns**2))
    line_mask = (np.arange(32) % 3 == 0) | (abs(np.arange(32) - 16) < 3)
    weights = np.broadcast_to(line_mask[:, None], IMAGE.shape) / 1
    sense = mri.linop.Sense(mri.birdcage_maps((4, *IMAGE.shape)), weights=weights)
    b = sense(image) + weights * (np.random.default_rng(0).normal(size=(4, 32, 32, 2)) @ [1, 1j])
    peer_errors = [
        measure_complex_error(
            image, app.LinearLeastSquares(sense, b, max_iter=count, show_pbar=False).run()
        )
        for count in (5, 10, 20, 40)
    ]
    assert measure_complex_error(image, restore(b, sense)) < 0.8 * min(peer_errors)


@pytest.mark.parametrize(
    ("phase", "real", "is_complex"),
    [(0, None, False), (0.1, None, True), (0, False, True), (0.01, True, False)],
)
@pytest.mark.usefixtures("short_schedule")
def test_result_is_complex_if_measured_or_requested(phase, real, is_complex):
    partial_fourier = pylops.Restriction(IMAGE.size, np.arange(600), dtype=complex)
    operator = partial_fourier @ pylops.signalprocessing.FFT2D(IMAGE.shape)
    b = add_gaussian_noise(operator @ (IMAGE.ravel() * np.exp(1j * phase)), 2)
    assert np.iscomplexobj(restore(b, operator, shape=IMAGE.shape, real=real)) == is_complex


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "name", ["per-sample masks", "blur", "compressed sensing", "mri", "tomography", "stacked"]
)
@pytest.mark.usefixtures("short_schedule")
def test_deepinv_physics_is_accepted_with_its_batch_axis(name):
    with warnings.catch_warnings(action="ignore"):
        from deepinv import physics

    x = torch.tensor(IMAGE / 255).float()[None, None]
    masks = torch.tensor(PIXEL_MASK[:, :32]).float().view(2, 1, 32, 32)
    blur = physics.Blur(torch.ones(1, 1, 3, 3) / 9)
    generator = torch.Generator().manual_seed(0)
    operator, x = {
        "per-sample masks": lambda: (
            physics.Inpainting((1, 32, 32), masks),
            torch.cat([x, 1 - x]),
        ),
        "blur": lambda: (blur, torch.cat([x, 1 - x])),
        "compressed sensing": lambda: (
            physics.CompressedSensing(500, (1, 32, 32), rng=generator),
            x,
        ),
        "mri": lambda: (
            physics.MRI(torch.tensor(np.fft.fftshift(FOURIER_MASK)[16:48, 16:48]).float()),
            torch.cat([x, 0 * x], 1),
        ),
        "tomography": lambda: (physics.Tomography(12, 32, normalize=False), x),
        "stacked": lambda: (physics.Inpainting((1, 32, 32), masks[0]).stack(blur), x),
    }[name]()
    result = restore(operator.A(x), operator)
    assert result.shape == x.shape
    assert compute_psnr(x.numpy(), result.numpy(), peak=1) > 22


@pytest.mark.parametrize("channel_axis", [0, 2])
def test_result_follows_scale_offset_and_channel_axis(channel_axis, photo):
    image = np.moveaxis(photo[:64, :64] / 1, 2, channel_axis)
    mask = np.expand_dims(PIXEL_MASK, channel_axis)
    function_pair = [lambda x: 1e-9 * mask * x] * 2
    result = restore(function_pair[0](image + 1e7), function_pair) - 1e7
    assert compute_psnr(image, result) > 30
    np.testing.assert_allclose((result - image) * mask, 0, atol=0.01)


@pytest.mark.parametrize("sigma", [None, 0])
def test_constant_image_stays_constant(sigma):
    matrix = np.random.default_rng(0).random((30, 9), np.float32)
    result = restore(matrix @ np.full(9, 7, np.float32), matrix, sigma, shape=(9, 1))
    np.testing.assert_allclose(result, 7, rtol=1e-6)


@pytest.mark.usefixtures("short_schedule")
def test_inconsistent_measurements_raise_with_residual():
    duplicate_pair = (lambda x: np.stack([x, x]), lambda y: y.sum(0))
    with pytest.raises(ConvergenceError, match=r"residual is \d+\.\d% of the signal"):
        restore(np.stack([IMAGE, IMAGE.T]), duplicate_pair, sigma=1)


@pytest.mark.parametrize(
    ("operator", "min_gain"),
    [(Diagonal(torch.ones(())), 4), (Diagonal(torch.tensor(PIXEL_MASK) / 1), 2), (HADAMARD, 2)],
    ids=["identity", "mask", "hadamard"],
)
def test_noise_is_removed_through_a_well_conditioned_operator(operator, min_gain):
    clean = operator.forward(torch.tensor(SMALL_GREY)[None].float())[0].numpy()
    row_norm = len(SMALL_GREY) if operator is HADAMARD else 1
    b = add_gaussian_noise(clean, 25 * row_norm) * (clean != 0)
    exact_fit_psnr, psnr = (
        compute_psnr(SMALL_GREY, restore(b, operator, sigma)) for sigma in (0, None)
    )
    assert psnr > exact_fit_psnr + min_gain


@pytest.mark.usefixtures("short_schedule")
def test_noise_is_estimated_in_a_fully_sampled_sinogram():
    image = transform.resize(data.camera(), (64, 64), preserve_range=True)
    radon = trapfold.Radon(image.shape, np.linspace(0, 180, 360, endpoint=False))
    clean = radon.forward(torch.tensor(image)[None].float())[0].numpy()
    b = add_gaussian_noise(clean, 0.02 * float(clean.std()))
    assert compute_psnr(image, restore(b, radon)) > 33


@pytest.mark.usefixtures("short_schedule")
def test_wrong_geometry_does_not_count_as_noise():
    angles = np.arange(0, 180, 9)
    b = trapfold.Radon(IMAGE.shape, angles).forward(torch.tensor(IMAGE)[None].float())[0]
    with pytest.raises(ConvergenceError, match="white noise is at most"):
        restore(b, trapfold.Radon(IMAGE.shape, 2 * angles))


@pytest.mark.usefixtures("short_schedule")
def test_kernel_that_is_too_wide_does_not_amplify_noise():
    squared_radii = np.add.outer(*[np.arange(-6, 7) ** 2] * 2)
    kernels = (np.exp(-squared_radii / (2 * sigma**2)) for sigma in (1.5, 2.5))
    actual, assumed = (trapfold.Blur(kernel / kernel.sum()) for kernel in kernels)
    b = add_gaussian_noise(actual.forward(torch.tensor(SMALL_GREY)[None].float())[0].numpy(), 1)
    assert compute_psnr(SMALL_GREY, restore(b, assumed)) > 14


@pytest.mark.parametrize("phase_sigma", [0, 0.3, 5])
@pytest.mark.usefixtures("short_schedule")
def test_random_phase_is_distinguished_from_noise(phase_sigma):
    rng = np.random.default_rng(0)
    image = SMALL_GREY * np.exp(1j * rng.normal(0, phase_sigma, SMALL_GREY.shape))
    b = np.fft.fft2(image + rng.normal(0, 2 if phase_sigma else 20, (*image.shape, 2)) @ [1, 1j])
    result = restore(b, (np.fft.fft2, lambda y: np.fft.ifft2(y, norm="forward")))
    assert np.iscomplexobj(result) == bool(phase_sigma)
    assert measure_complex_error(image, result) < (0.05 if phase_sigma else 0.15)


@pytest.mark.parametrize(
    ("matrix", "min_psnr"),
    [
        (RNG.normal(size=(307, 1024)) * RNG.uniform(1e-6, 1e-3, (307, 1)), 30),
        (RNG.integers(0, 2, (77, 256)), 30),
        (np.repeat(RNG.choice([-1, 1], (20, 64)), 2, axis=0), 27),
    ],
    ids=["unequal gaussian", "binary", "repeated rows"],
)
def test_block_matrix_is_recovered_without_training(matrix, min_psnr, cli):
    np.save("phi.npy", matrix)
    io.imsave("in.png", SMALL_GREY[:60])
    assert cli("sense", "in.png", "--matrix", "phi.npy", "-o", "m.npz")[0] == 0
    assert cli("recover", "m.npz", "-o", "out.png")[0] == 0
    assert compute_psnr(SMALL_GREY[:60], io.imread("out.png")) > min_psnr


@pytest.mark.parametrize("sigma", [0, 0.01])
@pytest.mark.usefixtures("short_schedule")
def test_binary_hadamard_blocks_match_signed_blocks(sigma):
    signed = linalg.hadamard(256)[Hadamard((16, 16), 77).rows]
    signed_psnr, binary_psnr = (
        compute_psnr(IMAGE, trapfold.recover(trapfold.sense(IMAGE, matrix=matrix), sigma=sigma))
        for matrix in (signed, (1 + signed) // 2)
    )
    assert binary_psnr == pytest.approx(signed_psnr, abs=0.3)


def test_recover_removes_stated_noise(photo):
    matrix = np.random.default_rng(0).choice([-1, 1], (128, 256))
    clean = trapfold.sense(photo[:64, :64], matrix=matrix)
    noisy = trapfold.Measurements(add_gaussian_noise(clean.values, 200), clean.shape, matrix)
    exact_fit_psnr, denoised_psnr = (
        compute_psnr(photo[:64, :64], trapfold.recover(noisy, sigma=sigma)) for sigma in (0, 200)
    )
    assert denoised_psnr > exact_fit_psnr + 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: restore(np.ones(400), BINARY_PATTERNS), "pass `shape`"),
        (lambda: restore(np.ones(400), BINARY_PATTERNS, shape=(8, 8)), r"shape=\(8, 8\)"),
        (lambda: restore(IMAGE, BINARY_PATTERNS), "400 rows"),
        (lambda: restore(IMAGE, (lambda x: x, lambda y: y.T)), "adjoint does not match"),
        (lambda: restore(IMAGE, [lambda x: x] * 2, real=False), "real=False"),
    ],
)
def test_invalid_arguments_raise_input_error(call, message):
    with pytest.raises(InputError, match=message):
        call()
