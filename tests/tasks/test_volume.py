import numpy as np
import pytest
import tifffile
import torch
from scipy import ndimage, optimize, signal
from skimage.restoration import richardson_lucy

from tests.helpers.images import compute_psnr
from trapfold import deblur
from trapfold.core.errors import ConvergenceError, InputError
from trapfold.tasks.volume import tiling
from trapfold.tasks.volume.camera import estimate_camera_model
from trapfold.tasks.volume.kernels import prepare_volume_kernel
from trapfold.tasks.volume.lbfgs import iterate_lbfgs
from trapfold.tasks.volume.roughness import compute_roughness
from trapfold.tasks.volume.solver import VolumeBlur, compute_padded_shape

OFFSET = 100
GAIN = 2


def make_cone_kernel(shape, centre=None, spread=0.5):
    """Return a Gaussian beam: like a widefield kernel, it has the same light in every plane."""
    centre = np.array(shape) // 2 if centre is None else np.array(centre)
    z, y, x = np.indices(shape) - centre[:, None, None, None]
    variance = 1 + (spread * z) ** 2
    kernel = np.exp(-(y**2 + x**2) / (2 * variance)) / variance
    return kernel / kernel.sum()


def record_photons(counts, read_noise=1.5):
    rng = np.random.default_rng(1)
    return OFFSET + GAIN * (rng.poisson(counts.clip(0)) + rng.normal(0, read_noise, counts.shape))


def simulate_stack(shape, kernel):
    """Return blobs that continue beyond the borders, and their noisy image."""
    padded_shape = np.add(shape, kernel.shape) - 1
    field = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=padded_shape), (1, 2, 2))
    counts = 150.0 * (field > field.std())
    region = tuple(slice(size // 2, -(size // 2)) for size in kernel.shape)
    volume = record_photons(signal.fftconvolve(counts, kernel, "valid"))
    volume.flags.writeable = False
    return OFFSET + GAIN * counts[region], volume


KERNEL = make_cone_kernel((7, 13, 13))
TRUTH, VOLUME = simulate_stack((10, 26, 28), KERNEL)


@pytest.fixture(scope="module")
def result():
    return deblur(VOLUME, KERNEL)


def assert_similar_quality(estimate, reference, tolerance=0.3):
    assert compute_psnr(TRUTH, estimate) > compute_psnr(TRUTH, reference) - tolerance


def test_deblur_beats_richardson_lucy_at_its_best_iteration_count(result):
    padded = np.pad((VOLUME - OFFSET).clip(0), 8, "symmetric")
    peer_psnr = max(
        compute_psnr(
            TRUTH - OFFSET, richardson_lucy(padded, KERNEL, count, False)[8:-8, 8:-8, 8:-8]
        )
        for count in (5, 10, 20, 40)
    )
    assert compute_psnr(TRUTH, result) > peer_psnr + 0.5


@pytest.mark.parametrize(("scale", "offset"), [(1e-12, 0), (300, -1e5)])
def test_result_follows_gain_and_offset(result, scale, offset):
    assert_similar_quality((deblur(scale * VOLUME + offset, KERNEL) - offset) / scale, result, 0.1)


@pytest.mark.parametrize("sigma", [None, 10])
def test_gaussian_noise_is_handled(sigma):
    blurred = ndimage.convolve(TRUTH, KERNEL)
    noisy = blurred + np.random.default_rng(0).normal(0, 10, blurred.shape)
    assert compute_psnr(TRUTH, deblur(noisy, KERNEL, sigma)) > compute_psnr(TRUTH, blurred) + 3


def test_point_source_keeps_its_position_and_flux():
    counts = np.zeros((11, 24, 24))
    counts[5, 9, 14] = 20_000
    kernel = make_cone_kernel((7, 9, 9)) * np.linspace(1, 2, 9)
    estimate = deblur(
        record_photons(signal.fftconvolve(counts, kernel / kernel.sum(), "same")), kernel
    )
    assert np.unravel_index(estimate.argmax(), estimate.shape) == (5, 9, 14)
    assert (estimate[4:7, 7:12, 12:17] - OFFSET).sum() == pytest.approx(GAIN * 20_000, rel=0.05)


def test_measured_kernel_restores_like_the_exact_one(result):
    bead = record_photons(3e5 * np.pad(KERNEL, [(1, 6), (9, 3), (4, 7)]))
    assert_similar_quality(deblur(VOLUME, bead), result)


def test_hot_pixels_are_ignored(result):
    volume = VOLUME.copy()
    volume[:, 5, 7] = 1500
    volume[4, 20, 11] = 65535
    assert_similar_quality(deblur(volume, KERNEL), result)


def test_saturated_voxels_are_lower_bounds(result):
    assert_similar_quality(deblur(VOLUME.clip(max=np.quantile(VOLUME, 0.95)), KERNEL), result, 0.5)


@pytest.mark.parametrize("is_masked", [False, True])
def test_missing_voxels_are_ignored_and_preserved(result, is_masked):
    is_missing = np.random.default_rng(0).random(VOLUME.shape) < 0.02
    volume = np.where(is_missing, -9999 if is_masked else np.nan, VOLUME)
    estimate = deblur(np.ma.MaskedArray(volume, is_missing) if is_masked else volume, KERNEL)
    np.testing.assert_array_equal(np.asarray(estimate)[is_missing], volume[is_missing])
    np.testing.assert_array_equal(np.ma.getmaskarray(estimate), is_missing & is_masked)
    assert_similar_quality(np.where(is_missing, result, estimate), result)


def test_tiles_match_the_whole_volume(monkeypatch):
    truth, volume = simulate_stack((6, 12, 120), KERNEL)
    whole = deblur(volume, KERNEL)
    monkeypatch.setattr(tiling, "MAX_PADDED_VOXEL_COUNT", 18_000)
    assert len(list(tiling.plan_tiles(volume.shape, KERNEL.shape))) > 1
    assert compute_psnr(whole, deblur(volume, KERNEL)) > compute_psnr(truth, whole) + 15


@pytest.mark.parametrize("shape", [(100, 1024, 1024), (2000, 64, 64), (2, 9, 100_000)])
def test_tiles_cover_the_volume_within_the_memory_limit(shape):
    kernel_shape = (65, 97, 97)
    volume = np.broadcast_to(0, shape)
    tiles = list(tiling.plan_tiles(shape, kernel_shape))
    padded_shapes = [compute_padded_shape(volume[tile[0]].shape, kernel_shape) for tile in tiles]
    assert max(map(np.prod, padded_shapes)) <= tiling.MAX_PADDED_VOXEL_COUNT
    assert sum(volume[region][core].size for region, _, core in tiles) == volume.size


def test_integers_and_tensors_keep_their_type(result):
    estimate = deblur(torch.tensor(VOLUME.round()).to(torch.int16), torch.tensor(KERNEL))
    assert estimate.dtype == torch.int16
    assert_similar_quality(estimate.numpy(), result)


def test_clipping_to_the_dtype_warns():
    with pytest.warns(UserWarning, match="clipped to dtype=uint8"):
        deblur((VOLUME * 255 / VOLUME.max()).astype(np.uint8), KERNEL)


@pytest.mark.parametrize("value", [0, 7.5, np.nan])
def test_constant_volume_is_unchanged(value):
    np.testing.assert_array_equal(deblur(np.full((3, 4, 5), value), KERNEL), value)


@pytest.mark.parametrize("shape", [(1, 20, 20), (2, 2, 2), (9, 1, 1), (3, 3, 3)])
def test_volume_smaller_than_the_kernel_keeps_its_mean(shape):
    volume = record_photons(np.full(shape, 50.0))
    assert deblur(volume, KERNEL).mean() == pytest.approx(volume.mean(), rel=0.1)


def test_kernel_that_cannot_explain_the_data_raises():
    with pytest.raises(ConvergenceError, match="does not fit the measurements"):
        deblur(record_photons(1e5 * make_cone_kernel((5, 17, 17))), np.ones((3, 11, 11)))


@pytest.mark.parametrize(
    ("volume", "kernel", "message"),
    [
        (VOLUME[0], KERNEL, r"shape=\(26, 28\)"),
        (VOLUME + 0j, KERNEL, "dtype=complex128"),
        (VOLUME, KERNEL + 0j, "kernel must be a real array"),
        (VOLUME, KERNEL * np.nan, "kernel must be finite"),
        (VOLUME, -KERNEL, "kernel must have a positive peak"),
        (np.broadcast_to(0, (200, 1024, 1024)), KERNEL, "over the limit"),
    ],
)
def test_invalid_input_is_rejected(volume, kernel, message):
    with pytest.raises(InputError, match=message):
        deblur(volume, kernel)


@pytest.mark.parametrize(
    "kernel",
    [
        KERNEL,
        make_cone_kernel((15, 9, 9), spread=1),
        np.ones((3, 9, 9)),
        np.ones((1, 1, 1)),
        ndimage.gaussian_filter(signal.unit_impulse((9, 9, 9), "mid"), 2, mode="constant"),
    ],
)
def test_computed_kernel_is_only_normalised(kernel):
    prepared = prepare_volume_kernel(5 * kernel)
    margins = np.subtract(kernel.shape, prepared.shape) // 2
    restored = np.pad(prepared, np.column_stack([margins, margins]))
    assert abs(restored - kernel / kernel.sum()).sum() < 0.01


@pytest.mark.parametrize(
    ("shape", "centre"), [((12, 20, 20), (5.5, 9.5, 10)), ((21, 25, 25), (8, 14.3, 11.6))]
)
def test_kernel_is_centred_on_its_peak(shape, centre):
    prepared = prepare_volume_kernel(make_cone_kernel(shape, centre))
    peak_position = ndimage.center_of_mass(prepared**3)
    np.testing.assert_allclose(peak_position, np.array(prepared.shape) // 2, atol=0.15)


def test_camera_model_recovers_gain_and_variance():
    camera = estimate_camera_model(
        record_photons(np.tile(np.linspace(0, 80, 64), (20, 64, 1))), None
    )
    assert camera.gain == pytest.approx(GAIN, rel=0.1)
    assert camera.offset == pytest.approx(OFFSET, abs=8)


def test_blur_matches_scipy_and_its_adjoint():
    rng = np.random.default_rng(0)
    kernel, observed = rng.random((3, 5, 7)), torch.tensor(rng.random((4, 6, 9)))
    blur = VolumeBlur(torch.tensor(kernel), observed.shape)
    x = torch.tensor(rng.random(blur.padded_shape))
    np.testing.assert_allclose(
        blur.forward(x).numpy(), ndimage.convolve(x.numpy(), kernel, mode="wrap")[:4, :6, :9]
    )
    expected = float((blur.forward(x) * observed).sum())
    assert float((x * blur.adjoint(observed)).sum()) == pytest.approx(expected)


def test_roughness_gradient_matches_finite_differences():
    x, direction = torch.tensor(np.random.default_rng(0).random((2, 4, 5, 6)))
    after, before = (compute_roughness(x + step * direction, 0.7)[0] for step in (1e-6, -1e-6))
    slope = float((compute_roughness(x, 0.7)[1] * direction).sum())
    assert slope == pytest.approx((after - before) / 2e-6, rel=1e-5)


def test_lbfgs_minimises_the_rosenbrock_function():
    def evaluate(x):
        return optimize.rosen(x.numpy()), torch.tensor(optimize.rosen_der(x.numpy()))

    *_, (x, _) = iterate_lbfgs(evaluate, torch.zeros(5, dtype=torch.float64), 1e-3)
    np.testing.assert_allclose(x, 1, atol=1e-5)


def run_command(cli, stack, **options):
    tifffile.imwrite("stack.tif", stack, photometric="minisblack", **options)
    tifffile.imwrite("kernel.tif", KERNEL.astype(np.float32))
    return cli("deblur", "stack.tif", "--kernel", "kernel.tif", "-o", "out.tif")


def test_command_deconvolves_each_channel_along_z(cli, result):
    channels = np.stack([VOLUME, np.full_like(VOLUME, 9)], axis=1).round().astype(np.uint16)
    run_command(cli, channels, imagej=True, metadata={"axes": "ZCYX", "spacing": 0.3})
    with tifffile.TiffFile("out.tif") as file:
        assert file.imagej_metadata["spacing"] == 0.3
        output = file.asarray()
    assert output.dtype == np.uint16
    assert_similar_quality(output[:, 0], result)
    np.testing.assert_array_equal(output[:, 1], 9)


def test_command_writes_floats_instead_of_clipping(cli, result):
    scale = 255 / VOLUME.max()
    run_command(cli, (scale * VOLUME).round().astype(np.uint8), ome=True, metadata={"axes": "ZYX"})
    output = tifffile.imread("out.tif")
    assert output.max() > 255
    assert_similar_quality(output / scale, result)


@pytest.mark.parametrize(("shape", "axes"), [((20, 20), "YX"), ((5, 20, 20), "TYX")])
def test_command_rejects_a_file_without_depth(cli, shape, axes):
    status, output = run_command(
        cli, np.ones(shape, np.uint8), imagej=True, metadata={"axes": axes}
    )
    assert status == 1
    assert "one Z axis" in output
