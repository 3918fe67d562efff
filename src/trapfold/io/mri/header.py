"""The XML header of ISMRMRD, which fastMRI's files carry too. Image rows run along the readout."""

from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from trapfold.io.mri.acquisition import Acquisition
from trapfold.signal.kspace import check_sample_count

SIZE_TOLERANCE = 0.02  # Scanners round fields of view, so sizes this close count as equal.


class Header:
    """The first encoding of a header. Only the encoded matrix size is required."""

    def __init__(self, xml: bytes | str) -> None:
        self.root = ElementTree.fromstring(xml)
        self.trajectory_name = self.get_text("trajectory", "cartesian").lower()
        self.encoded_shape = self._get_vector("encodedSpace/matrixSize")[:2].astype(int)
        self.output_shape = self._get_vector("reconSpace/matrixSize")[:2].astype(int)
        self.encoded_fov = self._get_vector("encodedSpace/fieldOfView_mm")
        self.output_fov = self._get_vector("reconSpace/fieldOfView_mm")

    def get_text(self, path: str, default: str = "") -> str:
        """Return the text of the element at `path` below `encoding`."""
        names = "/".join(f"{{*}}{name}" for name in f"encoding/{path}".split("/"))
        return self.root.findtext(names, "").strip() or default

    def _get_vector(self, path: str) -> NDArray[np.float64]:
        """Return the x, y and z below `path`, with 0 for those that are absent."""
        return np.array([float(self.get_text(f"{path}/{axis}", "0")) for axis in "xyz"])

    def add_geometry(self, acquisition: Acquisition) -> Acquisition:
        """Return `acquisition` with the reconstruction space's grid and voxel size."""
        encoded_shape = np.array(acquisition.shape or acquisition.kspace.shape[2:])
        encoded_fov, output_shape = self.encoded_fov, self.output_shape
        output_fov = np.where(self.output_fov > 0, self.output_fov, encoded_fov)
        if not encoded_fov[:2].all():
            return acquisition
        # The header's pixels may be smaller than the encoded ones. Resolution is never reduced.
        oversampling = encoded_fov[:2] / output_fov[:2]
        shape = np.rint(output_shape * oversampling)
        shape = np.where(shape > (1 + SIZE_TOLERANCE) * encoded_shape, shape, encoded_shape)
        check_sample_count((len(acquisition.kspace), *shape))
        cropped_shape = np.rint(shape / oversampling)
        is_stated = np.isclose(cropped_shape, output_shape, rtol=SIZE_TOLERANCE)
        cropped_shape = np.minimum(np.where(is_stated, output_shape, cropped_shape), shape)
        return replace(
            acquisition,
            interpolated_shape=(int(shape[0]), int(shape[1])),
            cropped_shape=(int(cropped_shape[0]), int(cropped_shape[1])),
            affine=np.diag([*encoded_fov[:2] / shape, output_fov[2] or 1, 1]),
        )
