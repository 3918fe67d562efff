"""Measurement files: NumPy's .npz, with plain arrays only. Reading one runs no code."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from trapfold.core.errors import FileFormatError
from trapfold.io.paths import convert_read_errors, open_atomic

FORMAT_VERSION = 1
MAX_UNCOMPRESSED_BYTES = 2**33
VALUES_MEMBER_NAME = "values.npy"
SETTING_KEYS = ("shape", "dtype", "sigma", "sample_rate", "matrix_id")
BYTES_KEYS = ("profile", "colour_chunks")
SOURCE_KEYS = (
    *BYTES_KEYS,
    *("alpha", "dpi", "bit_depth", "white_is_zero", "unit", "resolution", "encoding"),
)


def write_measurement_file(
    path: Path,
    entries: Mapping[str, Any],
    source: Mapping[str, Any],
    chunks: Iterable[NDArray[Any]] | None = None,
) -> None:
    """Write atomically the `entries` and the `source` metadata that are not None.

    With `chunks`, they supply the values in C order, and `entries["values"]` only shape and dtype.
    """
    if path.suffix.lower() != ".npz":
        raise FileFormatError(f"{path}: a measurement file path must end in .npz")
    all_entries = {
        "format_version": FORMAT_VERSION,
        **entries,
        **{key: source.get(key) for key in SOURCE_KEYS},
    }
    arrays: dict[str, Any] = {
        name: np.frombuffer(value, np.uint8) if isinstance(value, bytes) else value
        for name, value in all_entries.items()
        if value is not None
    }
    values = arrays.pop("values")
    header = {"descr": values.dtype.str, "fortran_order": False, "shape": values.shape}
    with open_atomic(path) as file, ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
        with archive.open(VALUES_MEMBER_NAME, "w", force_zip64=True) as member:
            npy.write_array_header_1_0(member, header)
            for chunk in [values] if chunks is None else chunks:
                if not np.can_cast(chunk.dtype, values.dtype):
                    raise FileFormatError(
                        f"{path}: values of {chunk.dtype} do not fit {values.dtype}"
                    )
                member.write(np.ascontiguousarray(chunk, values.dtype).data)


def read_measurement_file(
    path: Path, header_only: bool = False
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the entries and source metadata. With `header_only`, values are broadcast zeros."""
    if not path.is_file():
        raise FileNotFoundError(f"{path}: no such measurement file")
    with convert_read_errors(path), ZipFile(path) as archive, np.load(path) as file:
        byte_count = sum(member.file_size for member in archive.infolist())
        if byte_count > MAX_UNCOMPRESSED_BYTES:
            raise FileFormatError(
                f"uncompressed size must be at most {MAX_UNCOMPRESSED_BYTES:,} bytes, "
                f"got {byte_count:,}"
            )
        if (version := file.get("format_version", FORMAT_VERSION)) > FORMAT_VERSION:
            raise FileFormatError(
                f"format_version must be at most {FORMAT_VERSION}, got {version}; upgrade trapfold"
            )
        if missing_keys := {"values", "shape"} - set(file):
            raise FileFormatError(f"the file has no {' and no '.join(sorted(missing_keys))}")
        values = _make_placeholder_values(archive) if header_only else file["values"]
        entries = {"values": values, "matrix": file.get("matrix")}
        entries |= {name: file[name].squeeze().tolist() for name in SETTING_KEYS if name in file}
        source = {name: file[name].tolist() for name in SOURCE_KEYS if name in file}
        return entries, source | {key: bytes(source[key]) for key in BYTES_KEYS if key in source}


@contextmanager
def open_block_reader(path: Path) -> Iterator[Callable[[slice], NDArray[Any]]]:
    """Extract `values` to a temporary file, and yield a function that reads a slice of blocks."""
    with TemporaryDirectory() as directory:
        with convert_read_errors(path), ZipFile(path) as archive:
            extracted_path = archive.extract(_get_values_member_name(archive), directory)
        # Each call maps the file again: one persistent mapping would keep it all resident.
        yield lambda blocks: np.array(npy.open_memmap(extracted_path, "r")[..., blocks, :])


def _get_values_member_name(archive: ZipFile) -> str:
    """`np.load` accepts a member name with or without the .npy suffix."""
    return "values" if "values" in archive.namelist() else VALUES_MEMBER_NAME


def _make_placeholder_values(archive: ZipFile) -> NDArray[Any]:
    with archive.open(_get_values_member_name(archive)) as member:
        is_version_1 = npy.read_magic(member) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
        shape, _, dtype = read_header(member)
    return np.broadcast_to(np.zeros((), dtype), shape)
