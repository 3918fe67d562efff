import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import KDTree
from skimage import data

from tests.helpers.scans import (
    build_radial_trajectory,
    compute_complex_psnr,
    compute_kspace,
    compute_samples,
    simulate_head,
)
from trapfold import NUFFT, mri_mask, reconstruct_mri, restore
from trapfold.core.errors import ConvergenceError, InputError
from trapfold.operators.mri import CartesianSampling
from trapfold.signal.fourier import compute_centred_ifft
from trapfold.tasks.mri import calibration, encoding, sampling

MAGNITUDE, PHASE, MAPS = simulate_head(72, 63)
IMAGE = MAGNITUDE * PHASE
LINES = mri_mask(IMAGE.shape, "lines", 2.5)
KSPACE = compute_kspace(MAPS * IMAGE)
RADIAL = build_radial_trajectory(64, 16) * np.array(IMAGE.shape) / 64
SAMPLES = compute_samples(MAPS * IMAGE, RADIAL)


def score_magnitude(result):
    return compute_complex_psnr(MAGNITUDE, abs(result))


@pytest.mark.parametrize("pattern", sampling.PATTERNS)
@pytest.mark.parametrize("acceleration", [2, 4, 10])
def test_masks_have_their_acceleration_and_a_sampled_centre(pattern, acceleration):
    mask = mri_mask((128, 151), pattern, acceleration, seed=1)
    assert 1 / mask.mean() == pytest.approx(acceleration, rel=0.06)
    assert mask[63:66, 74:77].all()


def test_poisson_disc_points_are_separated_and_maximal():
    rng = np.random.default_rng(0)
    points = 30 * rng.random((900, 2))
    tree = KDTree(points[sampling._select_separated_points(points, np.full(900, 2.0), rng)])
    assert not tree.query_pairs(2)
    assert tree.query(points)[0].max() < 2


@pytest.mark.parametrize("pattern", sampling.PATTERNS)
@pytest.mark.parametrize("real", [False, True])
def test_one_coil_preserves_samples_and_exceeds_zero_filling(pattern, real):
    expected, mask = MAGNITUDE if real else IMAGE, mri_mask(IMAGE.shape, pattern, 3)
    kspace = mask * compute_kspace(expected)
    result = reconstruct_mri(kspace, real=real)
    assert result.dtype == expected.dtype
    np.testing.assert_allclose(mask * compute_kspace(result), kspace, atol=1e-3)
    baseline = compute_complex_psnr(expected, compute_centred_ifft(kspace))
    assert compute_complex_psnr(expected, result) > baseline + 3


def test_coils_with_given_and_estimated_maps():
    result = reconstruct_mri(KSPACE, LINES, 5 * MAPS) * 5
    single_coil_psnr = compute_complex_psnr(IMAGE, reconstruct_mri(compute_kspace(IMAGE), LINES))
    assert compute_complex_psnr(IMAGE, result) > single_coil_psnr + 4
    assert score_magnitude(reconstruct_mri(KSPACE * LINES)) > score_magnitude(result) - 3
    assert score_magnitude(reconstruct_mri(KSPACE)) > 45


@pytest.mark.parametrize(("brightness", "size"), [(0.05, 8), (0.02, 3)])
def test_estimated_maps_preserve_a_dim_separate_object(brightness, size):
    image = np.zeros_like(MAGNITUDE)
    image[6:40, 6:35], image[56 : 56 + size, 48 : 48 + size] = 1, brightness
    result = reconstruct_mri(compute_kspace(MAPS * image))
    assert abs(result[57, 49]) == pytest.approx(brightness, rel=0.1)


def test_partial_fourier_is_filled_in():
    kspace = (np.arange(63) > 23) * compute_kspace(IMAGE)
    baseline = compute_complex_psnr(IMAGE, compute_centred_ifft(kspace))
    assert compute_complex_psnr(IMAGE, reconstruct_mri(kspace)) > baseline + 4


@pytest.mark.parametrize(
    ("kspace", "maps"), [(KSPACE, None), (KSPACE, MAPS), (compute_kspace(IMAGE), None)]
)
def test_off_centre_echo_does_not_change_the_magnitude(kspace, maps):
    expected = score_magnitude(reconstruct_mri(kspace * LINES, maps=maps))
    for shift in (8, 0), (-18, 6):
        result = reconstruct_mri(np.roll(kspace * LINES, shift, (-2, -1)), maps=maps)
        assert score_magnitude(result) == pytest.approx(expected, abs=0.2)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_round_off_counts_as_unsampled(dtype):
    kspace = (compute_kspace(IMAGE) * LINES).astype(dtype)
    round_trip = compute_kspace(compute_centred_ifft(kspace))
    assert round_trip[~LINES].any()
    assert compute_complex_psnr(reconstruct_mri(kspace), reconstruct_mri(round_trip)) > 55


@pytest.mark.parametrize("other", [MAGNITUDE[::-1], np.roll(MAGNITUDE, 1, 0)])
def test_slices_on_the_coil_axis_are_rejected(other):
    kspace = compute_kspace(np.stack([MAGNITUDE, other, np.roll(other, 1, 1)])) * LINES
    with pytest.raises(InputError, match=r"kspace\[:, None\]"):
        reconstruct_mri(kspace)
    assert reconstruct_mri(kspace[:, None]).shape == kspace.shape


@pytest.mark.parametrize(("decay", "off_resonance"), [(0.3, 0), (0.3, 1), (0, 1), (0, 0)])
def test_echoes_and_repetitions_on_the_coil_axis_warn(decay, off_resonance):
    times = np.arange(4)[:, None, None]
    echoes = IMAGE * np.exp(decay * times * (MAGNITUDE - 1.2)) * PHASE ** (off_resonance * times)
    noise = np.random.default_rng(0).normal(0, 0.02, (*echoes.shape, 2)) @ [1, 1j]
    with pytest.warns(UserWarning, match="slices or echoes"):
        reconstruct_mri(compute_kspace(echoes) + noise, LINES)


@pytest.mark.parametrize("kspace", [KSPACE, compute_kspace(IMAGE)])
def test_echo_in_a_gap_of_the_mask_warns(kspace):
    mask = mri_mask(IMAGE.shape, "equispaced", 3)
    with pytest.warns(UserWarning, match="echo lies outside"):
        reconstruct_mri(np.roll(kspace, 10, -1), mask)


@pytest.mark.filterwarnings("always:the 2 channels")
def test_command_combines_coils_of_equal_magnitude_with_a_warning(cli):
    np.save("kspace.npy", compute_kspace(np.stack([IMAGE, IMAGE * PHASE]) / 2**0.5) * LINES)
    status, output = cli("mri", "kspace.npy", "-o", "out.npy")
    assert status == 0
    assert "warning: the 2 channels of kspace are combined as coils" in output
    assert score_magnitude(np.load("out.npy")) > 25


def test_coils_resolve_an_echo_among_alternate_lines():
    columns = np.arange(63) - 31
    mask = (columns % 2 == 0) | (abs(columns) < 4)
    assert score_magnitude(reconstruct_mri(np.roll(KSPACE, 11, -1), mask, MAPS)) > 35


def test_missing_shift_is_detected_if_the_object_fills_the_field_of_view():
    image = data.camera()[::8, ::8] / 255
    mask = mri_mask(image.shape, "lines", 2)
    assert compute_complex_psnr(image, reconstruct_mri(compute_kspace(image), mask)) > 25
    with pytest.raises(InputError, match="lacks a shift"):
        reconstruct_mri(np.fft.fftshift(np.fft.fft2(image)), mask)


def test_noisy_coils_are_not_mistaken_for_slices():
    noise = np.random.default_rng(0).normal(0, 0.05, (3, *IMAGE.shape, 2)) @ [1, 1j]
    assert score_magnitude(reconstruct_mri(KSPACE[::2] * 2**0.5 + noise, LINES)) > 22


@pytest.mark.parametrize("is_cartesian", [False, True])
def test_slice_of_noise_alone_gives_a_faint_image(is_cartesian):
    trajectory = None if is_cartesian else build_radial_trajectory(24, 24)
    noise = np.random.default_rng(0).normal(size=(4, 24, 48, 2)) @ [1, 1j]
    assert abs(reconstruct_mri(noise[None], trajectory=trajectory)).mean() < 2


def test_folded_field_of_view_uses_two_sets_of_maps(monkeypatch):
    magnitude, phase, maps = simulate_head(64, 96, coil_count=8)
    coil_images = np.pad(maps * magnitude * phase, [(0, 0), (0, 0), (36, 36)])
    folded = coil_images.reshape(8, 64, 3, 56).sum(2)
    columns = np.arange(56) - 28
    kspace = (compute_kspace(folded) * ((columns % 2 == 0) | (abs(columns) <= 10)))[None]
    expected = np.linalg.norm(folded, axis=0)
    psnr = compute_complex_psnr(expected, abs(reconstruct_mri(kspace)))
    true_maps = np.pad(maps, [(0, 0), (0, 0), (36, 36)]).reshape(8, 64, 3, 56)
    sets = np.stack([true_maps[:, :, 1], true_maps[:, :, 0] + true_maps[:, :, 2]])
    assert compute_complex_psnr(expected, abs(reconstruct_mri(kspace[0], maps=sets))) > 25
    monkeypatch.setattr(calibration, "MIN_FOLDED_ENERGY", 1)
    monkeypatch.setattr("trapfold.tasks.mri.api.is_consistent", lambda *arguments: True)
    assert psnr > compute_complex_psnr(expected, abs(reconstruct_mri(kspace))) + 5


@pytest.mark.parametrize("mask", [LINES, mri_mask(IMAGE.shape, "poisson", 5)])
def test_coil_compression_loses_under_a_tenth_of_a_decibel(mask, monkeypatch):
    maps = simulate_head(*IMAGE.shape, coil_count=32)[2]
    noise = np.random.default_rng(0).normal(0, 0.003, (*maps.shape, 2)) @ [1, 1j]
    kspace = compute_kspace(maps * IMAGE) + noise
    psnr = score_magnitude(reconstruct_mri(kspace, mask, maps))
    monkeypatch.setattr("trapfold.tasks.mri.network.compress_coils", lambda problem: problem)
    assert psnr > score_magnitude(reconstruct_mri(kspace, mask, maps)) - 0.1


@pytest.mark.parametrize("is_transposed", [False, True])
def test_line_masks_skip_one_transform_and_compress_coils(is_transposed):
    mask = np.broadcast_to(np.arange(48) % 3 == 0, (1, 1, 48, 48))
    fourier = CartesianSampling(torch.tensor(mask.mT if is_transposed else mask).float())
    magnitude, phase, maps = map(torch.tensor, simulate_head(48, 48, coil_count=16))
    b = fourier.forward((maps * magnitude * phase)[None])
    problem, _ = encoding.build_phase_corrected_problem(fourier, b, maps[None, None], False)
    hybrid = encoding.transform_full_axis(problem)
    assert hybrid.operator.sampling.dims == (3 - is_transposed,)
    np.testing.assert_allclose(hybrid.operator.adjoint(hybrid.b), problem.start, atol=1e-6)
    compressed = encoding.compress_coils(hybrid)
    assert compressed.b.shape[1] <= 5
    np.testing.assert_allclose(compressed.operator.adjoint(compressed.b), problem.start, atol=0.01)


@settings(max_examples=10)
@given(st.integers(16, 50), st.integers(16, 50), st.sampled_from([1e-30, 1e-7, 1e4]), st.booleans())
def test_full_sampling_is_exact_at_any_size_and_scale(height, width, scale, is_multicoil):
    magnitude, phase, maps = simulate_head(height, width)
    expected = scale * magnitude * phase
    kspace = compute_kspace(expected * (maps if is_multicoil else 1)).astype(">c8")
    kspace.flags.writeable = False
    result = reconstruct_mri(kspace, maps=maps if is_multicoil else None)
    assert compute_complex_psnr(expected, result) > 80


def test_stack_of_tensors_with_negative_and_empty_slices():
    kspace = compute_kspace(MAGNITUDE) * LINES
    stack = torch.tensor(np.stack([1e-9 * kspace, 0 * kspace, -kspace]))[:, None]
    scaled, empty, negative = reconstruct_mri(stack, real=True).numpy()
    expected = reconstruct_mri(kspace, LINES[0], real=True)
    assert compute_complex_psnr(expected, 1e9 * scaled) > 55
    assert compute_complex_psnr(expected, -negative) > 55
    assert not empty.any()


def test_radial_coils_with_given_and_estimated_maps():
    result = reconstruct_mri(SAMPLES, maps=MAPS, trajectory=RADIAL)
    assert compute_complex_psnr(IMAGE, result) > 29
    result_without_maps = reconstruct_mri(SAMPLES, trajectory=RADIAL, shape=IMAGE.shape)
    assert score_magnitude(result_without_maps) > score_magnitude(result) - 1


def test_spiral_stack_of_real_images_gets_its_shape_from_the_trajectory():
    magnitude = simulate_head(48, 48)[0]
    time = np.linspace(0, 1, 500)
    points = 23.9 * time**1.5 * np.exp(2j * np.pi * (4 * time + np.arange(3)[:, None] / 3))
    spiral = np.stack([points.real, points.imag], -1)
    expected = np.stack([magnitude, -2 * magnitude.T])
    samples = torch.tensor(compute_samples(expected[:, None], spiral))
    result = reconstruct_mri(samples, real=True, trajectory=torch.tensor(spiral))
    assert result.dtype == torch.float64
    assert compute_complex_psnr(expected, result.numpy()) > 28


def test_trajectory_on_the_grid_matches_cartesian_reconstruction():
    points = np.argwhere(LINES) - np.array(IMAGE.shape) // 2
    result = reconstruct_mri(KSPACE[:, LINES], maps=MAPS, trajectory=points)
    assert compute_complex_psnr(reconstruct_mri(KSPACE, LINES, MAPS), result) > 50


def test_restore_accepts_the_nufft():
    magnitude, phase, _ = simulate_head(24, 24)
    image, trajectory = magnitude * phase, build_radial_trajectory(24, 16)
    result = restore(compute_samples(image, trajectory), NUFFT(image.shape, trajectory))
    assert compute_complex_psnr(image, result) > 22


@pytest.mark.parametrize(
    "arguments",
    [
        {"kspace": KSPACE * LINES, "maps": MAPS[:, ::-1]},
        {"kspace": SAMPLES, "maps": MAPS, "trajectory": -RADIAL},
    ],
)
def test_maps_that_do_not_fit_the_samples_are_rejected(arguments):
    with pytest.raises(ConvergenceError, match="RMS residual is"):
        reconstruct_mri(**arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.fft.fft2(IMAGE),), "zero frequency is not at the centre"),
        ((np.fft.ifftshift(KSPACE * LINES, 2),), "zero frequency"),
        ((np.fft.fftshift(np.fft.fft2(IMAGE)),), "lacks a shift"),
        ((KSPACE * (-1) ** np.arange(72)[:, None],), "lacks a shift"),
        ((SAMPLES,), "not Cartesian"),
        ((KSPACE, ~LINES), "centre of k-space is not sampled"),
        ((KSPACE * ~LINES,), "centre of k-space is not sampled"),
        ((KSPACE * LINES, np.arange(72)[:, None] % 3 == 0), "is the mask transposed"),
        ((KSPACE, np.fft.ifftshift(mri_mask(IMAGE.shape, "radial"))), "is not sampled"),
        ((KSPACE, LINES[1:]), r"mask must have the shape .* got shape=\(71, 63\)"),
        ((KSPACE, np.arange(63) % 2), "cannot be estimated"),
        ((KSPACE, None, MAPS[1:]), "maps must have the shape"),
        ((KSPACE, None, None, True), "real=True needs maps"),
        ((compute_kspace(IMAGE), None, None, True), "is not real"),
        ((np.moveaxis(KSPACE, 0, 2),), r"must be \(height, width\)"),
        ((MAGNITUDE,), "must be complex"),
        ((KSPACE * np.nan,), "NaN"),
        ((KSPACE * 0,), "is zero"),
    ],
)
def test_invalid_cartesian_input_is_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        reconstruct_mri(*arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"trajectory": RADIAL / IMAGE.shape}, "cycles per field of view"),
        ({"trajectory": 2 * np.pi * RADIAL / IMAGE.shape}, "cycles per field of view"),
        ({"trajectory": RADIAL * 1e3}, "from 8 to 2048"),
        ({"trajectory": RADIAL[1:]}, "trajectory's axes last"),
        ({"trajectory": RADIAL[:, :20], "kspace": SAMPLES[..., :20]}, "cannot be estimated"),
        ({"shape": (32, 32)}, "within half of shape"),
        ({"mask": LINES}, "mask must be None"),
        ({"kspace": SAMPLES * np.nan}, "must be finite"),
    ],
)
def test_invalid_non_cartesian_input_is_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        reconstruct_mri(**{"kspace": SAMPLES, "trajectory": RADIAL} | arguments)


def test_train_and_evaluate_on_kspace_files(cli, tmp_path):
    (tmp_path / "scans").mkdir()
    np.savez("scans/a.npz", kspace=KSPACE)
    np.save("scans/b.npy", compute_kspace(IMAGE.T))
    options = ["--data=scans", "--layers=1", "--widths", 8, 8, 8, "--steps=2", "--batch=1"]
    assert cli("train", "mri", *options, "-o", "mine.safetensors")[0] == 0
    assert cli("evaluate", "mine.safetensors", "--data", "scans", "--damage", "lines:40:4")[0] == 0
    assert (tmp_path / "evaluation" / "layers.png").exists()
    np.savez("scans/c.npz", kspace=KSPACE * LINES)
    output = cli("train", "mri", *options, "-o", "other.safetensors")[1]
    assert "c.npz: a reference must be fully sampled" in output


def test_masked_samples_count_as_unsampled():
    masked = np.ma.MaskedArray(np.where(LINES, KSPACE, 0.1), np.broadcast_to(~LINES, KSPACE.shape))
    expected = reconstruct_mri(KSPACE * LINES, maps=MAPS)
    np.testing.assert_array_equal(reconstruct_mri(masked, maps=MAPS), expected)


def test_command_takes_more_slices_than_columns_with_a_mask_for_each(cli):
    magnitude, phase, _ = simulate_head(16, 16)
    masks = np.stack([mri_mask((16, 16), "lines", 1.5, seed=seed) for seed in range(18)])
    kspace = np.stack([compute_kspace(magnitude * phase)] * len(masks))
    np.save("kspace.npy", kspace)
    np.save("masks.npy", masks)
    options = "--stack-axis", "slices", "--mask", "masks.npy", "-o", "out.npy"
    status, output = cli("mri", "kspace.npy", *options)
    assert status == 0, output
    expected = reconstruct_mri(kspace[-1], masks[-1])
    np.testing.assert_allclose(abs(np.load("out.npy")[-1]), abs(expected), atol=1e-4)
