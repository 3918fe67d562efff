"""ISMRMRD datasets: a header, and a table of readouts.

The table is read with h5py, in one call; the `ismrmrd` package reads it row by row, and warns on
import. The tests write their files with that package.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trapfold.core.errors import FileFormatError
from trapfold.io.mri.acquisition import Acquisition
from trapfold.io.mri.header import Header
from trapfold.signal.kspace import check_sample_count

# The format's ACQ_IS_* constants: bit numbers, counted from 1.
FLAGS = {
    "NOISE_MEASUREMENT": 19,
    "PARALLEL_CALIBRATION": 20,
    "REVERSE": 22,
    "NAVIGATION_DATA": 23,
    "PHASECORR_DATA": 24,
    "HPFEEDBACK_DATA": 26,
    "DUMMYSCAN_DATA": 27,
    "RTFEEDBACK_DATA": 28,
    "SURFACECOILCORRECTIONSCAN_DATA": 29,
    "PHASE_STABILIZATION_REFERENCE": 30,
    "PHASE_STABILIZATION": 31,
}
NON_IMAGE_FLAGS = FLAGS.keys() - {"PARALLEL_CALIBRATION", "REVERSE"}
CONSTANT_COUNTERS = ("kspace_encode_step_2", "contrast", "phase", "repetition", "set")
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


class Readout(NamedTuple):
    """One row of the table, without the samples that it marks as discarded."""

    head: Any
    samples: NDArray[np.complex64]
    """As (coils, count)."""
    coordinates: NDArray[np.float32]
    """As (count, dimensions)."""

    def has_flag(self, *names: str) -> bool:
        """Return whether any of the flags `names` is set."""
        return any(int(self.head["flags"]) >> (FLAGS[name] - 1) & 1 for name in names)

    def get_counter(self, name: str) -> int:
        """Return the encoding counter `name`."""
        return int(self.head["idx"][name])


def read_acquisition(group: Any, trajectory: NDArray[Any] | None) -> Acquisition:
    """Read the 2-D slices of an HDF5 `group`, whitened by its noise scans."""
    header = Header(group["xml"][0])
    heads = group["data"].fields("head")[()]
    check_sample_count((np.sum(heads["number_of_samples"].astype(int) * heads["active_channels"]),))
    all_readouts = [_parse_readout(row) for row in group["data"][()]]
    readouts = [readout for readout in all_readouts if not readout.has_flag(*NON_IMAGE_FLAGS)]
    _check_readouts(header, readouts)

    readouts_by_slice: dict[int, list[Readout]] = {}
    for readout in sorted(readouts, key=lambda readout: readout.get_counter("slice")):
        readouts_by_slice.setdefault(readout.get_counter("slice"), []).append(readout)
    normal = readouts[0].head["slice_dir"]
    slices = sorted(readouts_by_slice.values(), key=lambda rows: rows[0].head["position"] @ normal)
    if header.trajectory_name == "cartesian" and trajectory is None:
        acquisition = Acquisition(_fill_grid(header, slices))
    else:
        acquisition = _concatenate_readouts(header, slices, trajectory)

    if noise := [r.samples for r in all_readouts if r.has_flag("NOISE_MEASUREMENT")]:
        acquisition = replace(acquisition, whitening=_compute_whitening(np.concatenate(noise, 1)))
        acquisition = replace(
            acquisition, kspace=acquisition.apply_coil_whitening(acquisition.kspace, 1)
        )
    return _add_orientation(header.add_geometry(acquisition), [rows[0].head for rows in slices])


def _parse_readout(row: Any) -> Readout:
    head = row["head"]
    count = int(head["number_of_samples"])
    retained = slice(int(head["discard_pre"]), count - int(head["discard_post"]))
    samples = row["data"].view(np.complex64).reshape(head["active_channels"], count)
    coordinates = row["traj"].reshape(count, head["trajectory_dimensions"])
    return Readout(head, samples[:, retained], coordinates[retained])


def _check_readouts(header: Header, readouts: list[Readout]) -> None:
    if not readouts:
        raise FileFormatError("the dataset has no readouts of image data")
    if any(readout.has_flag("REVERSE") for readout in readouts):
        raise FileFormatError("reversed readouts, as in EPI, are not supported")
    if any(readout.head["encoding_space_ref"] for readout in readouts) or (
        header.get_text("parallelImaging/calibrationMode") == "separate"
        and any(readout.has_flag("PARALLEL_CALIBRATION") for readout in readouts)
    ):
        raise FileFormatError("a separate calibration scan or second encoding is not supported")
    for name in CONSTANT_COUNTERS:
        if (count := len({readout.get_counter(name) for readout in readouts})) > 1:
            raise FileFormatError(f"the counter {name} must have one value, got {count}")


def _fill_grid(header: Header, slices: list[list[Readout]]) -> NDArray[np.complex64]:
    """Return centred k-space. Repeated lines are averaged."""
    height, width = header.encoded_shape.tolist()
    centre = int(header.get_text("encodingLimits/kspace_encoding_step_1/center", str(width // 2)))
    check_sample_count(shape := (len(slices), len(slices[0][0].samples), height, width))
    sums = np.zeros(shape, np.complex64)
    counts = np.zeros((len(slices), 1, height, width), np.float32)
    for index, readouts in enumerate(slices):
        for readout in readouts:
            head, length = readout.head, readout.samples.shape[1]
            top = height // 2 - int(head["center_sample"]) + int(head["discard_pre"])
            if not head["center_sample"] and top + length > height:  # Unset, not a half echo.
                top -= int(head["number_of_samples"]) // 2
            column = readout.get_counter("kspace_encode_step_1") - centre + width // 2
            if not (0 <= column < width and 0 <= top <= height - length):
                raise FileFormatError(
                    f"a readout must lie in the encoded matrix {(height, width)}, "
                    f"got rows {top} to {top + length - 1} of column {column}"
                )
            sums[index, :, top : top + length, column] += readout.samples
            counts[index, :, top : top + length, column] += 1
    return sums / counts.clip(min=1)


def _concatenate_readouts(
    header: Header, slices: list[list[Readout]], trajectory: NDArray[Any] | None
) -> Acquisition:
    """Return non-Cartesian samples as (slices, coils, count)."""
    samples = [np.concatenate([readout.samples for readout in rows], 1) for rows in slices]
    # Some converters store the number of spokes as the matrix's y. The grid is then square.
    spoke_count = len({readout.get_counter("kspace_encode_step_1") for readout in slices[0]})
    if header.encoded_shape[1] in {1, spoke_count} - {header.output_shape[1]}:
        header.encoded_shape[1], header.encoded_fov[1] = (
            header.encoded_shape[0],
            header.encoded_fov[0],
        )
    shape = header.encoded_shape
    if trajectory is None:
        # A third column holds density weights, or the constant coordinate across the slice.
        first, *others = (np.concatenate([r.coordinates[:, :2] for r in rows]) for rows in slices)
        if first.shape[1] < 2:
            raise FileFormatError(
                f"the trajectory is {header.trajectory_name}, and is not stored: pass --trajectory"
            )
        if not all(np.array_equal(first, other) for other in others):
            raise FileFormatError("every slice must have the same trajectory")
        # The unit is not standardised: cycles per pixel is common, as is cycles per field of view.
        trajectory = first * shape if np.abs(first).max() < 1 else first
    return Acquisition(
        np.stack(samples),
        trajectory=trajectory.reshape(-1, 2),
        shape=(int(shape[0]), int(shape[1])),
    )


def _compute_whitening(noise: NDArray[Any]) -> NDArray[np.complex64]:
    """Return the matrix that decorrelates (coils, count) `noise` and keeps its mean variance."""
    variances, basis = np.linalg.eigh(np.atleast_2d(np.cov(noise.astype(complex))))
    if not variances.any():
        return np.eye(len(noise), dtype=np.complex64)
    gains = (variances.mean() / variances.clip(min=1e-6 * variances.max())) ** 0.5
    return ((basis * gains) @ basis.conj().T).astype(np.complex64)


def _add_orientation(acquisition: Acquisition, heads: list[Any]) -> Acquisition:
    """Return `acquisition` with the position and directions in `heads`, one for each slice."""
    directions = np.array([heads[0][f"{name}_dir"] for name in ("read", "phase", "slice")]).T
    if acquisition.affine is None or not np.linalg.det(directions):
        return acquisition
    affine = np.eye(4)
    affine[:3, :3] = directions @ acquisition.affine[:3, :3]
    steps = np.diff([head["position"] for head in heads], axis=0)
    if steps.any():
        if not np.allclose(steps, steps[0], atol=0.05):
            distances = np.linalg.norm(steps, axis=1).round(2).tolist()
            raise FileFormatError(
                f"slices must be one evenly spaced stack, got steps of {distances} mm"
            )
        affine[:3, 2] = steps[0]
    affine[:3, 3] = heads[0]["position"] - affine[:3, :2] @ (
        np.array(acquisition.cropped_shape) // 2
    )
    return replace(acquisition, affine=LPS_TO_RAS @ affine, is_oriented=True)
