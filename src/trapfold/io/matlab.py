"""MATLAB's .mat files, of any version."""

import math
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trapfold.core.errors import FileFormatError
from trapfold.core.optional_dependencies import import_optional

MAX_VALUE_COUNT = 2**29


def read_variables(path: Path) -> dict[str, NDArray[Any]]:
    """Return the numeric arrays by name. Sparse ones become dense, and empty ones have size 0."""
    from scipy import io, sparse

    with path.open("rb") as file:
        if io.matlab.matfile_version(file)[0] >= 2:
            return _read_hdf5_variables(path)
        with suppress(TypeError):  # SciPy cannot list a file that holds an object.
            for _, shape, _ in io.whosmat(file):
                _check_value_count(shape)
        variables = io.loadmat(file, spmatrix=False)
    return {
        name: value.toarray() if sparse.issparse(value) else value
        for name, value in variables.items()
        if not name.startswith("__") and value.dtype.kind in "biufc"
    }


def _read_hdf5_variables(path: Path) -> dict[str, NDArray[Any]]:
    """Read version 7.3."""
    from scipy.sparse import csc_array

    h5py = import_optional("h5py", "mri")
    variables: dict[str, NDArray[Any]] = {}
    with h5py.File(path, "r") as file:
        for name, entry in file.items():
            attributes = entry.attrs
            is_other_class = attributes.get("MATLAB_class") in (b"char", b"cell", b"struct")
            if is_other_class or "MATLAB_object_decode" in attributes:
                continue
            if attributes.get("MATLAB_empty"):  # The dataset holds the shape, not the values.
                variables[name] = np.zeros((0, 0))
            elif "MATLAB_sparse" in attributes:
                shape = int(attributes["MATLAB_sparse"]), len(entry["jc"]) - 1
                _check_value_count(shape)
                parts = tuple(
                    _read_dataset(entry[key]) for key in ("data", "ir", "jc") if key in entry
                )
                matrix = csc_array(parts, shape) if "data" in entry else csc_array(shape)
                matrix.check_format()
                variables[name] = matrix.toarray()
            elif isinstance(entry, h5py.Dataset):
                variables[name] = _read_dataset(entry)
    return variables


def _read_dataset(dataset: Any) -> NDArray[Any]:
    """Version 7.3 stores the axes reversed, and complex numbers as records."""
    _check_value_count(dataset.shape)
    array: NDArray[Any] = dataset[()].T
    return array["real"] + 1j * array["imag"] if array.dtype.names else array


def _check_value_count(shape: tuple[int, ...]) -> None:
    if (count := math.prod(map(int, shape))) > MAX_VALUE_COUNT:
        raise FileFormatError(
            f"an array must have at most {MAX_VALUE_COUNT:,} values, got {count:,}"
        )
