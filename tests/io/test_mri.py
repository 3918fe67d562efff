"""Files are written here from their formats' descriptions, or by their own libraries."""

import shutil
import subprocess
import warnings
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pytest
from scipy.io import savemat
from skimage import io

from tests.helpers.scans import (
    build_radial_trajectory,
    compute_complex_psnr,
    compute_kspace,
    compute_samples,
    simulate_head,
)
from trapfold import mri_mask, reconstruct_mri
from trapfold.core.errors import FileFormatError
from trapfold.io.mri import read_acquisition, read_mask, read_reference_slices, read_trajectory
from trapfold.io.mri.ismrmrd import FLAGS
from trapfold.tasks.mri.validation import find_sampled_points

with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    import ismrmrd

MAGNITUDE, PHASE, MAPS = simulate_head(48, 40)
COIL_IMAGES = MAPS * MAGNITUDE * PHASE
KSPACE = compute_kspace(COIL_IMAGES).astype(np.complex64)
OVERSAMPLED = compute_kspace(np.pad(COIL_IMAGES, [(0, 0), (24, 24), (0, 0)])).astype(np.complex64)
RADIAL = build_radial_trajectory(48, 24) * [1, 40 / 48]
SAMPLES = compute_samples(COIL_IMAGES, RADIAL).astype(np.complex64)

requires_bart = pytest.mark.skipif(not shutil.which("bart"), reason="BART is not installed")


def format_header(
    encoded=(96, 40, 192, 120), output=(48, 40, 96, 120), centre=14, name="cartesian"
):
    """Each space is (x, y, field of view x, field of view y)."""
    space = (
        "<{0}><matrixSize><x>{1}</x><y>{2}</y><z>1</z></matrixSize>"
        "<fieldOfView_mm><x>{3}</x><y>{4}</y><z>5</z></fieldOfView_mm></{0}>"
    )
    limits = f"<kspace_encoding_step_1><center>{centre}</center></kspace_encoding_step_1>"
    return (
        '<?xml version="1.0"?><ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD"><encoding>'
        + space.format("encodedSpace", *encoded)
        + (space.format("reconSpace", *output) if output else "")
        + (f"<encodingLimits>{limits}</encodingLimits>" if centre else "")
        + f"<trajectory>{name}</trajectory></encoding></ismrmrdHeader>"
    )


def write_cfl(name, array):
    Path(f"{name}.hdr").write_text("# Dimensions\n" + " ".join(map(str, array.shape)) + " \n")
    Path(f"{name}.cfl").write_bytes(array.astype(np.complex64).tobytes("F"))


def write_matlab_73(name, **arrays):
    with h5py.File(name, "w", userblock_size=512) as file:
        for key, array in arrays.items():
            if array.size:
                file[key] = np.rec.fromarrays([array.T.real, array.T.imag], names="real,imag")
            else:
                file[key] = np.array(array.shape, np.uint64)
                file[key].attrs["MATLAB_empty"] = np.uint8(1)
    with Path(name).open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


def build_readout(samples, line=0, coordinates=None, **fields):
    coordinates = None if coordinates is None else coordinates.astype(np.float32)
    readout = ismrmrd.Acquisition.from_array(samples.astype("F", order="C"), coordinates, **fields)
    readout.idx.kspace_encode_step_1 = line
    return readout


def write_ismrmrd(name, header, readouts):
    with ismrmrd.Dataset(name) as dataset:
        dataset.write_xml_header(header)
        for readout in readouts:
            dataset.append_acquisition(readout)


def write_two_slices(name, kspace, header=None, noise=None, counter="slice"):
    """Store the upper slice first, with partial Fourier on both axes."""
    readouts = []
    if noise is not None:
        readouts.append(
            build_readout(np.pad(noise, [(0, 0), (16, 0)], constant_values=1e3), discard_pre=16)
        )
        readouts[0].set_flag(ismrmrd.ACQ_IS_NOISE_MEASUREMENT)
    for index, line in np.ndindex(2, 34):
        readout = build_readout((1 + index) * kspace[:, 8:, 6 + line], line, center_sample=40)
        setattr(readout.idx, counter, index)
        readout.position[:] = 10, 20, 30 - 7 * index
        readout.read_dir[1] = readout.phase_dir[0] = readout.slice_dir[2] = 1
        readouts.append(readout)
    write_ismrmrd(name, header or format_header(), readouts)


def run_bart(*commands):
    """Run each command, and return the output of the last."""
    for command in commands:
        result = subprocess.run(["bart", *command.split()], capture_output=True, check=True)
    return result.stdout.decode()


def test_array_files_give_the_same_kspace(cli):
    coils_last = np.moveaxis(KSPACE, 0, 2)
    np.save("a.npy", KSPACE)
    np.savez("b.npz", raw=coils_last, te=3.0)
    savemat("c.mat", {"DATA": coils_last[:, :, None], "mask": np.zeros((0, 0))})
    write_cfl("d", coils_last[:, :, None])
    write_cfl("e", coils_last[None])
    write_matlab_73("f.mat", k=coils_last, mask=np.zeros((0, 0)))
    for name in ("a.npy", "b.npz", "c.mat", "d.cfl", "e.hdr", "f.mat"):
        acquisition = read_acquisition(Path(name))
        np.testing.assert_array_equal(acquisition.kspace, KSPACE[None])
        assert acquisition.mask is None


def test_masks_are_arranged_as_their_kspace(cli):
    lines = mri_mask(MAGNITUDE.shape)
    write_cfl("row", lines[:1, :, None])
    savemat("coils.mat", {"mask": np.dstack([lines] * 6)})
    np.save("kspace.npy", KSPACE)
    for name in ("row.cfl", "coils.mat"):
        mask = read_mask(Path(name), read_acquisition(Path("kspace.npy")))
        np.testing.assert_array_equal(find_sampled_points(KSPACE[None], mask)[0], lines)


def test_references_may_be_images_or_kspace(cli):
    savemat("real.mat", {"image": MAGNITUDE})
    np.save("complex.npy", MAGNITUDE * PHASE)
    np.save("kspace.npy", KSPACE)
    for name in ("real.mat", "complex.npy", "kspace.npy"):
        np.testing.assert_allclose(
            read_reference_slices(Path(name))[0][..., 0], MAGNITUDE, atol=1e-5
        )


def test_stack_axis_resolves_an_ambiguous_array(cli):
    expected = np.stack([MAGNITUDE, MAGNITUDE[::-1], MAGNITUDE[:, ::-1]])
    np.save("k.npy", compute_kspace(expected))
    assert "--stack-axis slices" in cli("mri", "k.npy", "-o", "out.npy")[1]
    assert cli("mri", "k.npy", "--stack-axis", "slices", "-o", "out.npy")[0] == 0
    np.testing.assert_allclose(np.load("out.npy"), expected, atol=1e-4)


def test_mask_and_maps_files_with_every_output_format(cli):
    mask = mri_mask(MAGNITUDE.shape, "lines", 2)
    np.save("k.npy", KSPACE)
    io.imsave("mask.png", mask * np.uint8(255))
    write_cfl("maps", np.moveaxis(MAPS, 0, 2)[:, :, None])
    for name in ("o.npy", "o.cfl", "o.nii.gz", "o.png"):
        assert cli("mri", "k.npy", "--mask", "mask.png", "--maps", "maps.cfl", "-o", name)[0] == 0
    result = np.load("o.npy")
    assert compute_complex_psnr(reconstruct_mri(KSPACE, mask, MAPS), result) > 55
    assert Path("o.hdr").read_text().split()[2:5] == ["48", "40", "1"]
    assert Path("o.cfl").read_bytes() == result.tobytes("F")
    np.testing.assert_array_equal(nibabel.load("o.nii.gz").dataobj[..., 0], abs(result))
    np.testing.assert_allclose(io.imread("o.png"), 255 * abs(result) / abs(result).max(), atol=0.51)
    Path("o.cfl").unlink()
    assert "o.hdr: exists" in cli("mri", "k.npy", "-o", "o.cfl")[1]


def test_trajectory_layouts_give_the_same_acquisition(cli):
    np.savez("a.npz", kspace=SAMPLES, coord=RADIAL)
    savemat("b.mat", {"kdata": np.moveaxis(SAMPLES, 0, 2), "traj": RADIAL @ [1, 1j]})
    write_cfl("c", np.moveaxis(SAMPLES, 0, 2)[None])
    write_cfl("trajectory", np.pad(np.moveaxis(RADIAL, 2, 0), [(0, 1), (0, 0), (0, 0)]))
    trajectory = read_trajectory(Path("trajectory.cfl"))
    for name, argument in ("a.npz", None), ("b.mat", None), ("c.cfl", trajectory):
        acquisition = read_acquisition(Path(name), argument)
        np.testing.assert_array_equal(acquisition.kspace, SAMPLES[None])
        np.testing.assert_allclose(acquisition.trajectory, RADIAL, atol=1e-5)


@pytest.mark.parametrize("shape", [(12, 10, 1), (1, 12, 10), (12, 1, 10), (3, 12, 10)])
def test_bart_output_has_the_input_dimensions(shape, cli):
    volumes = np.random.default_rng(0).uniform(1, 2, (*shape, *[1] * 10, 2))
    kspace = np.fft.fftn(np.fft.ifftshift(volumes, (0, 1, 2)), axes=(0, 1, 2), norm="ortho")
    write_cfl("k", np.fft.fftshift(kspace, (0, 1, 2)))
    assert cli("mri", "k.cfl", "-o", "out.cfl")[0] == 0
    assert Path("out.hdr").read_text().split()[2:16] == list(map(str, volumes.shape))
    np.testing.assert_allclose(np.fromfile("out.cfl", "<c8"), volumes.ravel("F"), atol=1e-4)


@requires_bart
def test_bart_line_pattern_and_two_sets_of_maps(cli):
    run_bart(
        "phantom -x 48 -s 4 -k xy",
        "transpose 0 2 xy k",
        "upat -Y 48 -Z 1 -y 2 -z 1 -c 8 pattern",
        "ecalib -r 16 k maps",
        "fft -i -u 6 k coils",
        "rss 8 coils reference",
    )
    options = "--mask", "pattern.cfl", "--maps", "maps.cfl"
    assert "66.7% sampled" in cli("mri", "k.cfl", *options, "-o", "image.cfl")[1]
    assert float(run_bart("cabs image magnitude", "nrmse reference magnitude")) < 0.1


@requires_bart
def test_bart_radial_trajectory(cli):
    run_bart(
        "traj -r -x 48 -y 48 traj",
        "phantom -x 48 -s 4 coils",
        "nufft traj coils k",
        "rss 8 coils reference",
    )
    assert "pass --trajectory" in cli("mri", "k.cfl", "-o", "image.cfl")[1]
    assert cli("mri", "k.cfl", "--trajectory", "traj.cfl", "-o", "image.cfl")[0] == 0
    assert float(run_bart("cabs image magnitude", "nrmse reference magnitude")) < 0.12


def test_fastmri_is_cropped_and_keeps_its_voxel_size(cli):
    with h5py.File("knee.h5", "w") as file:
        file["kspace"] = np.stack([OVERSAMPLED] * 2)
        file["ismrmrd_header"] = format_header().encode()
        file["mask"] = np.ones(40)
    assert cli("mri", "knee.h5", "-o", "out.nii")[0] == 0
    volume = nibabel.load("out.nii")
    assert volume.shape == (48, 40, 2)
    assert volume.header.get_zooms() == (2, 3, 5)
    assert compute_complex_psnr(MAGNITUDE, volume.dataobj[..., 1]) > 35


def test_ismrmrd_flags_equal_those_of_the_library():
    assert {name: getattr(ismrmrd, f"ACQ_IS_{name}") for name in FLAGS} == FLAGS


def test_ismrmrd_readouts_are_positioned_and_geometry_is_kept(cli):
    write_two_slices("scan.mrd", OVERSAMPLED)
    expected = OVERSAMPLED * np.outer(np.arange(96) >= 8, np.arange(40) >= 6)
    np.testing.assert_array_equal(
        read_acquisition(Path("scan.mrd")).kspace, [2 * expected, expected]
    )
    assert cli("mri", "scan.mrd", "-o", "out.nii")[0] == 0
    volume = nibabel.load("out.nii")
    positions = nibabel.affines.apply_affine(volume.affine, [[24, 20, 1], [25, 21, 0]])
    np.testing.assert_allclose(positions, [[-10, -20, 30], [-13, -22, 23]])
    assert compute_complex_psnr(MAGNITUDE, volume.dataobj[..., 1]) > 30


@pytest.mark.parametrize("first_row", [0, 24])
def test_ismrmrd_minimal_header_and_center_sample_of_zero(first_row, cli):
    """A zero means an unset field in a full readout, and is the echo's index in a half echo."""
    header = format_header((48, 40, 0, 0), output=None, centre=None, name="Cartesian")
    write_ismrmrd(
        "scan.h5", header, [build_readout(KSPACE[:, first_row:, n], n) for n in range(40)]
    )
    expected = KSPACE * (np.arange(48) >= first_row)[:, None]
    np.testing.assert_array_equal(read_acquisition(Path("scan.h5")).kspace[0], expected)


def test_ismrmrd_is_interpolated_to_the_reconstruction_matrix(cli):
    kspace = compute_kspace(MAGNITUDE)[None, :, 10:30]
    header = format_header((48, 20, 96, 80), (48, 40, 96, 80), centre=10)
    write_ismrmrd("scan.h5", header, [build_readout(kspace[..., n], n) for n in range(20)])
    assert cli("mri", "scan.h5", "-o", "out.nii")[0] == 0
    volume = nibabel.load("out.nii")
    assert volume.header.get_zooms() == (2, 2, 5)
    assert compute_complex_psnr(MAGNITUDE, volume.dataobj[..., 0] / 2**0.5) > 26


def test_ismrmrd_noise_scans_whiten_the_coils(cli):
    rng = np.random.default_rng(0)
    noise = (rng.normal(size=(6, 6, 2)) @ [1, 1j]) @ (rng.normal(size=(6, 96 * 40, 2)) @ [1, 1j])
    write_two_slices("scan.h5", noise.reshape(6, 96, 40), noise=noise)
    covariance = np.cov(read_acquisition(Path("scan.h5")).kspace[1].reshape(6, -1))
    np.testing.assert_allclose(covariance / covariance[0, 0], np.eye(6), atol=0.07)
    write_two_slices("head.h5", OVERSAMPLED, noise=noise)
    np.save("maps.npy", np.pad(MAPS, [(0, 0), (24, 24), (0, 0)]))
    assert cli("mri", "head.h5", "--maps", "maps.npy", "-o", "out.npy")[0] == 0
    assert compute_complex_psnr(MAGNITUDE * PHASE, np.load("out.npy")[1]) > 30


@pytest.mark.parametrize("unit", [(1, 1), (48, 40)])
def test_ismrmrd_trajectory_in_either_unit(unit, cli):
    header = format_header((48, 40, 96, 120), name="radial")
    coordinates = np.pad(RADIAL / unit, [(0, 0), (0, 0), (0, 1)], constant_values=7)
    write_ismrmrd(
        "scan.h5",
        header,
        [build_readout(SAMPLES[:, n], n, coordinates[n], discard_pre=1) for n in range(24)],
    )
    assert cli("mri", "scan.h5", "-o", "out.nii")[0] == 0
    assert compute_complex_psnr(MAGNITUDE, nibabel.load("out.nii").dataobj[..., 0]) > 30


def test_ismrmrd_matrix_that_counts_spokes_becomes_square(cli):
    header = format_header((96, 2, 192, 96), (48, 48, 96, 96), name="radial")
    write_ismrmrd(
        "scan.h5", header, [build_readout(SAMPLES[:, n], n, RADIAL[n] / 48) for n in range(2)]
    )
    acquisition = read_acquisition(Path("scan.h5"))
    assert acquisition.shape == (96, 96)
    assert acquisition.cropped_shape == (48, 48)


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        (
            "a.h5",
            lambda name: write_two_slices(name, OVERSAMPLED, format_header(name="spiral")),
            "spiral, and is not stored",
        ),
        ("a.h5", lambda name: write_two_slices(name, OVERSAMPLED, counter="contrast"), "contrast"),
        ("a.h5", lambda name: Path(name).write_text("text"), "cannot be read"),
        ("a.cfl", lambda name: write_cfl("a", np.ones((8, 8, 1, 1, 1, 2))), "dimension 5"),
        ("a.npz", lambda name: np.savez(name, one=KSPACE, two=KSPACE), "named 'kspace'"),
        ("a.npz", lambda name: np.savez(name, kspace=KSPACE, traj=RADIAL), "trajectory's axes"),
        ("a.npz", lambda name: np.savez(name, kspace=KSPACE, traj=np.ones((9, 3))), "third"),
        ("a.mat", lambda name: write_matlab_73(name, kspace=np.zeros((0, 0))), "'kspace' is empty"),
        ("a.mat", lambda name: savemat(name, {"kspace": np.zeros((0, 0))}), "'kspace' is empty"),
    ],
)
def test_unsupported_files_are_rejected_with_the_cause(name, write, message, cli):
    write(name)
    with pytest.raises(FileFormatError, match=f"{name}.*{message}"):
        read_acquisition(Path(name))


def test_invalid_kspace_fails_the_command_without_output(cli):
    np.save("a.npy", np.fft.fft2(MAGNITUDE))
    status, output = cli("mri", "a.npy", "-o", "out.nii")
    assert status == 1
    assert "a.npy: k-space has too much power at its edge" in output
    assert not Path("out.nii").exists()
