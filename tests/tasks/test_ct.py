"""CT from scikit-image's projections, against filtered backprojection."""

from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import tifffile
import torch
from scipy import ndimage
from skimage import data, transform

from tests.helpers.images import add_gaussian_noise, compute_psnr
from trapfold import ConvergenceError, InputError, reconstruct_ct
from trapfold.cli import ct
from trapfold.tasks.ct.noise import estimate_inconsistency, estimate_offset_ratio
from trapfold.tasks.ct.outliers import exclude_faulty_detectors, exclude_zingers
from trapfold.tasks.ct.scan import Scan

PHANTOM = np.pad(transform.resize(data.shepp_logan_phantom(), (40, 40), anti_aliasing=True), 4)
ANGLES = np.linspace(0, 180, 24, endpoint=False)
SINOGRAM = transform.radon(PHANTOM, ANGLES)
COUNTS = np.random.default_rng(0).poisson(2e4 * np.exp(-SINOGRAM / 10)).astype(np.uint16)
RADII = np.hypot(*np.mgrid[-24:24, -24:24])
TUBE = transform.radon(1.0 * (abs(RADII - 20) < 3), ANGLES)
DARK = np.linspace(90, 110, 48)
FLAT = DARK + np.linspace(15_000, 25_000, 48)


def measure_psnr(result):
    return compute_psnr(PHANTOM, np.asarray(result), peak=1)


def measure_fbp_psnr(sinogram, angles):
    return measure_psnr(transform.iradon(sinogram, angles))


def simulate_intensities(sinogram):
    counts = (FLAT - DARK)[:, None] * np.exp(-sinogram / 5)
    return (np.random.default_rng(0).poisson(counts) + DARK[:, None]).round().astype(np.uint16)


@pytest.mark.parametrize(
    ("angles", "sigma", "min_gain"),
    [(ANGLES[::2], 0, 10), (np.arange(0, 120, 5), 0, 8), (ANGLES, 0.2, 4)],
    ids=["sparse views", "limited angle", "noisy"],
)
def test_reconstruction_beats_filtered_backprojection(angles, sigma, min_gain):
    sinogram = add_gaussian_noise(transform.radon(PHANTOM, angles), sigma)
    result = reconstruct_ct(sinogram, angles)
    assert measure_psnr(result) > measure_fbp_psnr(sinogram, angles) + min_gain


@pytest.mark.usefixtures("short_schedule")
def test_detector_may_span_image_diagonal():
    result = reconstruct_ct(transform.radon(PHANTOM, ANGLES, circle=False), circle=False)
    assert measure_psnr(result) > 30


@pytest.mark.usefixtures("short_schedule")
def test_stack_slices_are_independent_and_keep_type_and_scale():
    stack = torch.tensor(np.stack([1e-6 * SINOGRAM, 0 * SINOGRAM])).float()
    result = reconstruct_ct(stack)
    assert result.dtype == torch.float32
    assert measure_psnr(1e6 * result[0]) > 30
    assert not result[1].any()


@pytest.mark.parametrize(
    ("shift", "crop", "sigma"), [(0, 0, 0.1), (2.4, 0, 0), (-3.3, 0, 0.1), (2.4, 11, 0)]
)
def test_rotation_axis_is_estimated(shift, crop, sigma):
    shifted = ndimage.shift(SINOGRAM, (shift, 0))[crop : len(SINOGRAM) - crop]
    scan = Scan.from_arrays(add_gaussian_noise(shifted, sigma), ANGLES, False, None)
    assert scan.estimate_center(circle=True) == pytest.approx(24 + shift - crop, abs=0.2)


@pytest.mark.usefixtures("short_schedule")
def test_off_centre_scan_is_reconstructed_about_given_axis():
    assert measure_psnr(reconstruct_ct(np.roll(SINOGRAM, 3, 0), center=27)) > 30


@pytest.mark.usefixtures("short_schedule")
def test_object_wider_than_detector_has_no_bright_rim():
    sinogram, expected = SINOGRAM[10:-10], PHANTOM[10:-10, 10:-10]
    fbp = transform.iradon(sinogram, ANGLES)
    result = reconstruct_ct(sinogram, flat=False)
    error, fbp_error = (abs(image - expected)[fbp != 0].mean() for image in (result, fbp))
    assert error < fbp_error / 2


@pytest.mark.usefixtures("short_schedule")
def test_interior_of_wide_cylinder_has_small_offset():
    cylinder = 0.5 * (np.hypot(*np.mgrid[-32:32, -32:32]) < 30)
    cylinder[28:33, 30:37] = 1
    result = reconstruct_ct(transform.radon(cylinder, ANGLES)[20:-20], ANGLES, center=12)
    assert (result - cylinder[20:-20, 20:-20])[5:-5, 5:-5].mean() == pytest.approx(0, abs=0.1)


def test_object_radius_does_not_depend_on_a_hollow_centre():
    radii = np.hypot(*np.mgrid[-64:64, -64:64])
    sinogram = transform.radon(1.0 * (radii < 56) - (radii < 16), ANGLES)[32:-32]
    scan = Scan.from_arrays(sinogram, ANGLES, False, None)
    operator, b = scan.reference_slice.build_fit(32, circle=True)
    assert operator.adjoint(b).shape[-1] / 2 == pytest.approx(56, rel=0.1)


def test_noise_of_fully_sampled_scan_is_estimated():
    angles = np.linspace(0, 180, 400, endpoint=False)
    sinogram = add_gaussian_noise(transform.radon(np.pad(PHANTOM, 24), angles), 0.1)
    fit = Scan.from_arrays(sinogram, angles, None, None).reference_slice.build_fit(48, circle=True)
    assert estimate_inconsistency(*fit) == pytest.approx(0.1, rel=0.1)


@pytest.mark.usefixtures("short_schedule")
def test_unequal_detector_gains_leave_weak_rings():
    image = np.pad(transform.resize(data.camera(), (40, 40)), 12)
    generator = np.random.default_rng(0)
    counts = 1e5 * np.exp(-transform.radon(image, ANGLES) / 20)
    counts = generator.poisson(counts * generator.normal(1, 0.02, (64, 1)))
    result = 20 * reconstruct_ct(counts, ANGLES, flat=1e5, center=32)
    fbp = 20 * transform.iradon(-np.log(counts / 1e5), ANGLES)
    assert compute_psnr(image, result, peak=1) > compute_psnr(image, fbp, peak=1) + 10


@pytest.mark.parametrize("shift", [0, 2])
def test_concentric_shells_are_not_taken_for_detector_errors(shift):
    shells = ndimage.gaussian_filter(1.0 * (RADII < 21) * (RADII % 7 < 2), 0.5).round(3)
    sinogram = ndimage.shift(transform.radon(shells, ANGLES), (shift, 0))
    scan = Scan.from_arrays(add_gaussian_noise(sinogram, 0.1), ANGLES, None, None)
    assert estimate_offset_ratio(scan.reference_slice, 24 + shift, noise=0.1) < 0.5
    assert exclude_faulty_detectors(scan.reference_slice, 24 + shift).weights.all()


def test_detector_with_nonlinear_response_is_excluded():
    counts = COUNTS.astype(float)
    counts[18] = (2 * counts[18] - 4000).clip(0)
    sinogram = Scan.from_arrays(counts, ANGLES, 2e4, None).extract_slice(0)
    is_excluded = ~exclude_faulty_detectors(sinogram, 24).weights.any(1)
    assert np.flatnonzero(is_excluded).tolist() == [18]


@pytest.mark.usefixtures("short_schedule")
def test_transmission_data_with_dead_detector_and_missing_value():
    flat_frames = np.stack([FLAT - 50, FLAT + 50])
    intensities = np.ma.MaskedArray(simulate_intensities(SINOGRAM))
    intensities[20], flat_frames[:, 20], intensities[30, 5] = 0, 0, np.ma.masked
    result = reconstruct_ct(intensities, flat=flat_frames, dark=DARK)
    assert measure_psnr(5 * result) > measure_fbp_psnr(SINOGRAM, ANGLES) + 3


@pytest.mark.parametrize(
    "sinogram",
    [SINOGRAM[10:-10], SINOGRAM[16:], add_gaussian_noise(SINOGRAM, 3), TUBE, TUBE.round()],
    ids=["interior", "one edge", "noisy", "tube", "integers"],
)
def test_line_integrals_are_not_taken_for_intensities(sinogram):
    assert Scan.from_arrays(sinogram, ANGLES, None, None).flat is None


@pytest.mark.parametrize("flat", [1, 20_000.5])
@pytest.mark.parametrize(
    "sinogram",
    [SINOGRAM, SINOGRAM[16:], SINOGRAM[14:-14], TUBE[12:-11]],
    ids=["whole", "one edge", "both edges", "interior of a tube"],
)
def test_intensities_without_flat_raise_input_error(sinogram, flat):
    gains = np.random.default_rng(0).normal(1, 0.03, (len(sinogram), 1))
    with pytest.raises(InputError, match="--flat"):
        reconstruct_ct(flat * gains * np.exp(-sinogram / 10))


@pytest.mark.usefixtures("short_schedule")
def test_command_accepts_ambiguous_line_integrals_with_flat_none(cli):
    np.save("tube.npy", TUBE[12:-11])
    command = ["ct", "tube.npy", "--center", "12", "-o", "slice.tif"]
    assert "--flat none" in cli(*command)[1]
    assert cli(*command, "--flat", "none")[0] == 0


@pytest.mark.parametrize("endpoint", [False, True])
@pytest.mark.parametrize("stop", [180, 360])
@pytest.mark.parametrize("shift", [0, 3])
def test_angle_range_is_estimated(stop, endpoint, shift):
    angles = np.linspace(0, stop, 21, endpoint=endpoint)
    sinogram = np.roll(transform.radon(PHANTOM.T, angles), shift, 0)
    np.testing.assert_allclose(Scan.from_arrays(sinogram, None, None, None).angles, angles)


@pytest.mark.parametrize("stop", [180, 360])
@pytest.mark.parametrize(("crop", "sigma"), [(0, 0.6), (12, 0.1)])
def test_full_rotation_is_recognised_in_noisy_or_truncated_scan(stop, crop, sigma):
    angles = np.linspace(0, stop, 60, endpoint=False)
    image = 0.3 * (RADII < 22) + 0.4 * np.roll(RADII < 5, (6, 4), (0, 1))
    sinogram = add_gaussian_noise(transform.radon(image, angles)[crop : 48 - crop], sigma)
    np.testing.assert_allclose(Scan.from_arrays(sinogram, None, False, None).angles, angles)


@pytest.mark.parametrize("sigma", [0, 0.5])
def test_symmetric_object_has_default_angle_range(sigma):
    sinogram = add_gaussian_noise(transform.radon(1.0 * (RADII < 15), ANGLES), sigma)
    np.testing.assert_allclose(Scan.from_arrays(sinogram, None, None, None).angles, ANGLES)


def find_excluded_rays(sinogram, flat=None):
    scan = Scan.from_arrays(sinogram, ANGLES, flat, None)
    return exclude_zingers(exclude_faulty_detectors(scan.extract_slice(0), 24)).weights == 0


@pytest.mark.parametrize(("clean", "flat"), [(SINOGRAM, None), (COUNTS, 2e4)])
def test_dead_detector_and_zingers_are_excluded(clean, flat):
    sinogram = clean.astype(float)
    sinogram[20] = 0
    sinogram[[14, 30], [5, 17]] += clean.max()
    np.testing.assert_array_equal(find_excluded_rays(sinogram, flat), sinogram != clean)


@pytest.mark.parametrize(
    "index", [(24, 24), (15, 30), (slice(12, 36), 26)], ids=["axial wire", "wire", "plate"]
)
def test_thin_dense_features_are_not_excluded(index):
    image = PHANTOM.copy()
    image[index] += 10
    assert not find_excluded_rays(transform.radon(image, ANGLES)).any()


@pytest.mark.usefixtures("short_schedule")
def test_command_stacks_projection_files_in_natural_order(cli, monkeypatch):
    Path("scan").mkdir()
    counts = 100 + 2e4 * np.exp(-transform.radon(PHANTOM, 2 * ANGLES) / 10)
    for index, projection in enumerate(counts.T):
        tifffile.imwrite(f"scan/p{index}.tif", np.tile(projection.astype("f"), (2, 1)))
    tifffile.imwrite("scan/flat.tif", np.full((2, 48), 20_100, "f"))
    command = ["ct", "scan", "--projections", "--dark", "100", "-o", "out", "--flat"]
    status, output = cli(*command, "20100")
    assert status != 0
    assert "one numbered series" in output
    read_array = Mock(wraps=ct._read_array)
    monkeypatch.setattr(ct, "_read_array", read_array)
    status, output = cli(*command, "scan/flat.tif")
    assert status == 0
    assert read_array.call_count == len(ANGLES) + 1
    assert "0 to 345 degrees" in output
    assert measure_psnr(10 * tifffile.imread("out/scan.tif")[1]) > 25


def test_wrong_angles_raise_convergence_error():
    off_axis_blob = ndimage.gaussian_filter(np.pad(np.ones((8, 8)), ((12, 28), (14, 26))), 1.5)
    with pytest.raises(ConvergenceError, match="check angles"):
        reconstruct_ct(transform.radon(off_axis_blob.round(2), 2 * ANGLES), ANGLES)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sinogram": SINOGRAM.T}, r"24 angles and shape=\(24, 48\)"),
        ({"sinogram": SINOGRAM.T, "angles": None}, "suggest the transpose.*--projections"),
        ({"sinogram": COUNTS.T, "angles": None, "flat": FLAT}, "transpose it.*--projections"),
        ({"sinogram": COUNTS.T, "angles": None, "flat": 2e4}, "transpose it.*--projections"),
        ({"sinogram": COUNTS}, "--flat"),
        ({"sinogram": COUNTS / 2e4}, "--flat"),
        ({"sinogram": simulate_intensities(SINOGRAM)}, "--flat"),
        ({"sinogram": np.ones((2561, 24))}, "2560 detectors"),
        ({"sinogram": SINOGRAM * 1j}, "dtype=complex128"),
        ({"sinogram": SINOGRAM * np.nan}, "no finite value"),
        ({"angles": np.deg2rad(ANGLES)}, "radians"),
        ({"center": 48}, "center=48"),
        ({"dark": DARK}, "flat=None"),
        ({"flat": FLAT[1:]}, r"flat must have the shape of one projection, \(48,\)"),
    ],
)
def test_invalid_arguments_raise_input_error(arguments, message):
    with pytest.raises(InputError, match=message):
        reconstruct_ct(**{"sinogram": SINOGRAM, "angles": ANGLES} | arguments)


@pytest.mark.usefixtures("short_schedule")
def test_command_reads_sinogram_and_angle_list(cli):
    np.save("sinogram.npy", np.roll(SINOGRAM, 2, 0)[:, ::-1])
    np.savetxt("angles.txt", ANGLES[::-1])
    status, output = cli("ct", "sinogram.npy", "--angles", "angles.txt", "-o", "slice.tif")
    assert status == 0
    assert "rotation axis at 26.0" in output
    assert measure_psnr(tifffile.imread("slice.tif")) > 30


@pytest.mark.usefixtures("short_schedule")
def test_command_reads_projection_stack_with_flat_and_dark_frames(cli):
    intensities = simulate_intensities(np.stack([SINOGRAM, SINOGRAM / 2]))
    tifffile.imwrite("scan.tif", intensities.transpose(2, 0, 1))
    tifffile.imwrite("flat.tif", np.tile(FLAT.astype("f"), (5, 2, 1)))
    tifffile.imwrite("dark.tif", np.tile(DARK.astype("f"), (2, 1)))
    options = "--projections --flat flat.tif --dark dark.tif --angles 0:180 -o slices.tif"
    assert cli("ct", "scan.tif", *options.split())[0] == 0
    slices = tifffile.imread("slices.tif")
    assert measure_psnr(5 * slices[0]) > 29
    assert measure_psnr(10 * slices[1]) > 29


def test_slice_without_data_is_nan_and_others_are_reconstructed():
    blank, result = reconstruct_ct(np.stack([SINOGRAM * np.nan, SINOGRAM]), ANGLES)
    assert np.isnan(blank[24, 24])
    assert measure_psnr(result) > measure_fbp_psnr(SINOGRAM, ANGLES) + 3
