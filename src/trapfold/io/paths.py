"""Input discovery, output path validation and atomic writes."""

import io
import os
import secrets
import stat
from collections import deque
from collections.abc import Buffer, Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import BinaryIO

from trapfold.core.errors import ConvergenceError, FileFormatError, InputError, MissingExtraError

NON_INPUT_MARKER = "trapfold: not an input"
"""A PNG with this text in its first `_MARKER_BYTE_COUNT` bytes is skipped in a directory."""
_MARKER_BYTE_COUNT = 512


def find_input_files(
    paths: Sequence[Path], suffixes: Collection[str], excluded_paths: Sequence[Path] = ()
) -> list[tuple[Path, Path]]:
    """Return each input file with its path relative to the directory argument that contains it.

    Directories are searched recursively for `suffixes`, except for `excluded_paths`, hidden names
    and files that contain `NON_INPUT_MARKER`.
    """
    input_files = []
    for path in paths:
        if path.is_dir():
            files = sorted(
                file
                for file in _walk_directory(path, excluded_paths)
                if file.name.lower().endswith(tuple(suffixes)) and not _has_non_input_marker(file)
            )
            if not files:
                raise InputError(f"{path}: the directory has no file of type {', '.join(suffixes)}")
            input_files += [(file, file.relative_to(path)) for file in files]
        elif path.exists():
            input_files.append((path, Path(path.name)))
        else:
            raise FileNotFoundError(f"{path}: no such file or directory")
    return input_files


def _walk_directory(root: Path, excluded_paths: Sequence[Path]) -> Iterator[Path]:
    """Yield the files and broken links under `root`, entering each directory once.

    Linked directories are entered last, so that a directory keeps its own name if it has one.
    """
    exclusions = {path.resolve() for path in excluded_paths}
    visited = set(root.resolve().parents)  # A link to an ancestor is a cycle.
    pending = deque([root])
    while pending:
        directory = pending.popleft()
        if (resolved_directory := directory.resolve()) in visited:
            continue
        visited.add(resolved_directory)
        for entry in sorted(directory.iterdir()):
            is_link = entry.is_symlink()
            resolved_entry = entry.resolve() if is_link else resolved_directory / entry.name
            if entry.name.startswith(".") or resolved_entry in exclusions:
                continue
            if entry.is_dir():
                (pending.append if is_link else pending.appendleft)(entry)
            elif entry.is_file() or not entry.exists():
                yield entry


def get_suffix(path: Path, suffixes: Collection[str], content_name: str) -> str:
    """Return the member of `suffixes` that ends `path`, ignoring case."""
    for suffix in suffixes:
        if path.name.lower().endswith(suffix):
            return suffix
    raise FileFormatError(f"{path}: unknown {content_name} type; use one of {', '.join(suffixes)}")


def _has_non_input_marker(path: Path) -> bool:
    if path.suffix != ".png" or not os.access(path, os.R_OK):
        return False
    with path.open("rb") as file:
        return NON_INPUT_MARKER.encode() in file.read(_MARKER_BYTE_COUNT)


def choose_output_directory(name: str, force: bool) -> Path:
    """Return the first of `name`, `name-2`, ... that does not exist, or `name` with `force`."""
    paths = (Path(name if number == 1 else f"{name}-{number}") for number in count(1))
    return next(path for path in paths if force or not path.exists())


def check_output_paths(paths: Sequence[Path], force: bool) -> None:
    """Raise if `paths` collide, are not writable, or exist without `force`."""
    seen_names = set()
    for path in paths:
        name = str(path).casefold()  # Many file systems ignore case.
        if name in seen_names:
            raise InputError(f"{path}: two results would be written to this path")
        seen_names.add(name)
        if path.is_dir():
            raise IsADirectoryError(f"{path}: the output must be a file name, got a directory")
        if path.exists() and not force:
            raise FileExistsError(f"{path}: exists; pass --force to replace it")
        directory = next(parent for parent in path.absolute().parents if parent.exists())
        if not directory.is_dir() or not os.access(directory, os.W_OK):
            raise PermissionError(
                f"{path}: cannot be written: {directory} is not a writable directory"
            )


@contextmanager
def prefix_errors_with_path(path: Path) -> Iterator[None]:
    """Prefix the message of an error about the input with `path`."""
    try:
        yield
    except (InputError, ConvergenceError, FloatingPointError) as error:
        raise type(error)(f"{path}: {error}") from error


@contextmanager
def convert_read_errors(path: Path) -> Iterator[None]:
    """Convert any exception to a `FileFormatError` that names `path` and the cause."""
    try:
        yield
    except MissingExtraError:
        raise
    except Exception as error:  # Decoders raise many exception classes.
        raise FileFormatError(f"{path}: cannot be read: {error}") from error


@contextmanager
def convert_write_errors(path: Path) -> Iterator[None]:
    """Convert an encoder's exception to a `FileFormatError` that names `path` and the cause."""
    try:
        yield
    except MissingExtraError:
        raise
    except Exception as error:
        raise FileFormatError(f"{path}: cannot be written: {error}") from error


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that is renamed to `path` only if the block succeeds.

    An existing file keeps its permissions; until the rename, only the owner can read the new data.
    Encoders that may ignore a short write must use `open_atomic` instead.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    old_status = path.stat() if path.exists() else None
    temporary_path = path.with_name(f".trapfold-{secrets.token_hex(4)}{path.suffix.lower()}")
    temporary_path.touch(0o600 if old_status else 0o666, exist_ok=False)
    try:
        yield temporary_path
        with temporary_path.open("ab") as file:
            os.fsync(file.fileno())
        if old_status:
            _copy_permissions(old_status, temporary_path)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _copy_permissions(status: os.stat_result, path: Path) -> None:
    mode = status.st_mode & 0o777
    if path.stat().st_gid != status.st_gid:
        try:
            os.chown(path, -1, status.st_gid)
        except OSError:  # A different group must not inherit the old group's access.
            mode &= ~stat.S_IRWXG
    if stat.S_IMODE(path.stat().st_mode) != mode:  # FAT has one fixed mode and rejects chmod.
        path.chmod(mode)


class _CheckedFile(io.FileIO):
    """An output file that records write errors, because several encoders discard them."""

    error: OSError | None = None

    def fileno(self) -> int:
        """Hide the descriptor: Pillow and NumPy would write to it directly, unchecked."""
        raise io.UnsupportedOperation("fileno")

    def write(self, data: Buffer) -> int:
        """Return the byte count. An exception could not pass through libsndfile's callback."""
        view, byte_count = memoryview(data).cast("B"), 0
        try:
            while byte_count < len(view) and self.error is None:
                byte_count += super().write(view[byte_count:])
        except OSError as error:
            self.error = error
        return byte_count


@contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    """Open a binary file that replaces `path` only if every byte was written."""
    with write_atomically(path) as temporary_path, _CheckedFile(temporary_path, "w") as file:
        try:
            yield file
        finally:
            if file.error:
                raise file.error
