"""Read numeric tables from .mat files and from delimited text."""

import csv
import json
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trapfold.core.errors import FileFormatError
from trapfold.io.matlab import read_variables

SUFFIXES = (".mat", ".csv", ".tsv", ".txt")
MAX_FILE_BYTES = 2**28

_COMMENT = re.compile(r"\s*[#%](\s|$)")
_INTEGER = re.compile(r"[-+]?\d+")
_MISSING_VALUE = re.compile(r"#[A-Z/0]{2,}[!?]?|(?i:n/?a|null|none)")
_GROUPED_INTEGER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_INDEX_NAME = re.compile(r"(?i)|#|index|id|no\.?|row|unnamed: 0")
_BOOLEANS = {"true": "1", "false": "0"}


class _Row(NamedTuple):
    number: int
    """The line number in the file, starting at 1."""
    cells: list[str]


def read_table(path: Path) -> NDArray[Any]:
    return _read_matlab_array(path) if path.suffix.lower() == ".mat" else _read_text_table(path)


def _read_matlab_array(path: Path) -> NDArray[Any]:
    arrays = {name: array for name, array in read_variables(path).items() if array.size > 1}
    # Arrays of more than 2 axes count only if there is no matrix.
    arrays = {name: array for name, array in arrays.items() if array.ndim == 2} or arrays
    if len(arrays) != 1:
        names = ", ".join(arrays) or "none"
        raise FileFormatError(f"the file must have exactly one matrix, got {names}")
    (array,) = arrays.values()
    return array


def _read_text_table(path: Path) -> NDArray[np.float64]:
    """Return the finite numbers in `path` as a 2-D array, without titles, headers or an index.

    Raise `FileFormatError`, naming the row and the column, for an invalid or ambiguous cell.
    """
    if (byte_count := path.stat().st_size) > MAX_FILE_BYTES:
        raise FileFormatError(
            f"a text table must be at most {MAX_FILE_BYTES:,} bytes, got {byte_count:,}; use .npy"
        )
    content = path.read_bytes()
    text = content.decode(json.detect_encoding(content), "replace").replace("\N{MINUS SIGN}", "-")
    lines = {
        number: line
        for number, line in enumerate(text.splitlines(), 1)
        if line.strip(' \t,;"') and not _COMMENT.match(line)
    }
    delimiter = _choose_delimiter(lines)
    rows = [_Row(number, _split_line(line, delimiter)) for number, line in lines.items()]
    header, rows = _split_header(rows)
    columns = _select_data_columns(header, rows)
    if not header and len(rows) > 1:
        _check_numeric_header(rows, columns)
    _check_decimal_marks(rows, columns, delimiter)
    table = np.array([[_parse_number(row.cells[column]) for column in columns] for row in rows])
    if not np.isfinite(table).all():
        row_index, column_index = np.argwhere(~np.isfinite(table))[0]
        raise _make_cell_error(
            rows[row_index],
            columns[column_index],
            "is not a finite number (without units or thousands separators)",
        )
    return table


def _choose_delimiter(lines: dict[int, str]) -> str:
    """Choose by the last line, since a title can contain any character."""
    last_line = next(reversed(lines.values()), "")
    if ";" in last_line:
        return ";"
    if "\t" in last_line and not re.search(r"\d,\t", last_line):
        return "\t"
    if re.search(r"\d +[-+]?\d", last_line):
        return " "
    # Commas between digits alone, at most one a line, may be the decimal marks of one column.
    numeric_lines = {
        number: line.strip() for number, line in lines.items() if re.match(r"\s*[-+]?\d", line)
    }
    has_delimiter = any(
        "," in line and not re.fullmatch(r"[-+]?\d+,\d+([eE][-+]?\d+)?", line.strip())
        for line in lines.values()
    )
    if has_delimiter:
        return ","
    if len(lines) == len(numeric_lines) and lines and all("," in line for line in lines.values()):
        number, line = next(iter(numeric_lines.items()))
        raise FileFormatError(
            f"row {number}, column 1: the comma in {line!r} may be a decimal mark or a delimiter; "
            "write the numbers with decimal points"
        )
    return ";" if any("," in line for line in numeric_lines.values()) else " "


def _split_line(line: str, delimiter: str) -> list[str]:
    line = " ".join(line.split()) if delimiter == " " else line
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _parse_number(cell: str) -> float:
    """Return NaN if `cell` is not a number."""
    try:
        return float(cell)
    except ValueError:
        try:
            return float(_BOOLEANS.get(cell.lower(), cell.replace(",", ".")))
        except ValueError:
            return math.nan


def _is_label(cell: str) -> bool:
    """Return whether `cell` is text, as opposed to a number, a missing value or an error code."""
    is_value = not math.isnan(_parse_number(cell)) or cell.lower() == "nan"
    return not is_value and any(map(str.isalpha, cell)) and not _MISSING_VALUE.fullmatch(cell)


def _count_cells(cells: Sequence[str]) -> int:
    """Count the cells up to the last non-empty one."""
    return next((count for count in range(len(cells), 0, -1) if cells[count - 1]), 0)


def _is_counter(cells: Sequence[str]) -> bool:
    """Return whether `cells` are the integers 0, 1, 2, ... or 1, 2, 3, ..."""
    return bool(cells) and any(
        all(cell == str(number) for number, cell in enumerate(cells, start)) for start in (0, 1)
    )


def _split_header(rows: list[_Row]) -> tuple[list[str], list[_Row]]:
    """Return the column names, if any, and the data rows. Titles are dropped."""
    width = _count_cells(rows[-1].cells) if rows else 0
    header: list[str] = []
    for index, row in enumerate(rows):
        cells = row.cells[: _count_cells(row.cells)]
        has_number = any(not math.isnan(_parse_number(cell)) for cell in cells)
        # A word and a number above one column may be a title, or a value with its unit.
        fits_table = len(cells) == width or (len(cells), width) == (2, 1)
        if any(map(_is_label, cells)) and not (has_number and fits_table):
            header = cells if len(cells) >= width - 1 and not has_number else []
        elif _has_numbered_columns(cells, rows[index + 1 :], width):
            return [""] * (width - len(cells)) + cells, rows[index + 1 :]
        else:
            return header, rows[index:]
    raise FileFormatError("the table has no row of numbers")


def _has_numbered_columns(cells: list[str], rows: list[_Row], width: int) -> bool:
    """Return whether `cells` number the columns of `rows`, which start with an index."""
    index_values = [row.cells[0] for row in rows]
    if len(cells) == width - 1:  # A space delimiter hides the empty name of the index.
        return _is_counter(cells) and _is_counter(index_values)
    has_index_name = len(cells) == width and _INDEX_NAME.fullmatch(cells[0])
    is_unique = 0 < len(index_values) == len(set(index_values))
    return bool(has_index_name) and _is_counter(cells[1:]) and is_unique


def _select_data_columns(header: list[str], rows: list[_Row]) -> list[int]:
    """Return the indices of the columns that are not margins, labels or an index."""
    width = max(_count_cells(row.cells) for row in rows)
    if width < len(header) <= len(rows[0].cells):  # A named column has no values.
        width = len(header)
    for row in rows:
        if len(row.cells) < width:
            longest_row = max(rows, key=lambda row: _count_cells(row.cells))
            raise FileFormatError(
                f"row {row.number} ends at column {len(row.cells)}, but row {longest_row.number} "
                f"at column {width}; look for a missing value or a thousands separator"
            )
    start = next(column for column in range(width) if any(row.cells[column] for row in rows))
    columns = [
        column
        for column in range(start, width)
        if len(rows) == 1 or not all(_is_label(row.cells[column]) for row in rows)
    ] or [start]
    if len(columns) == 1 or columns[0] != start:
        return columns
    names = [""] * (width - len(header)) + header  # R omits the name of the index column.
    first_column = [row.cells[start] for row in rows]
    has_index_name = len(header) > 1 and _INDEX_NAME.fullmatch(names[start])
    if has_index_name and (
        _is_counter(first_column) or (len(header) == width and not names[start])
    ):
        return columns[1:]
    other_cells = _iterate_cells(rows, columns[1:])
    has_fractions = not any(map(_INTEGER.fullmatch, other_cells))
    if len(rows) > 2 and has_fractions and _is_counter(first_column):
        return columns[1:]
    if len(rows) > 1 and _may_be_labels(first_column, has_fractions):
        raise _make_cell_error(
            rows[0],
            start,
            "starts a column of consecutive integers, which may be an index or data; "
            "delete the column, or write its numbers with decimal points",
        )
    return columns


def _check_numeric_header(rows: list[_Row], columns: list[int]) -> None:
    first_row = [rows[0].cells[column] for column in columns]
    has_fractions = not any(map(_INTEGER.fullmatch, _iterate_cells(rows[1:], columns)))
    # pandas names a single column 0, which repeats the start of a list such as 0, 2, 4.
    is_repeated_zero = (
        first_row == ["0"] == [rows[1].cells[column] for column in columns]
        and len(set(_iterate_cells(rows, columns))) == len(rows) - 1
    )
    if is_repeated_zero or _may_be_labels(first_row, has_fractions):
        raise _make_cell_error(
            rows[0],
            columns[0],
            "starts a row of consecutive integers, which may be a header or data; delete the row "
            "(header=False in pandas), or write its numbers with decimal points",
        )


def _may_be_labels(cells: list[str], has_fractions: bool) -> bool:
    """Return whether `cells` count for too long, or differ too much from the rest, to be chance.

    `has_fractions` means that no other cell is written as an integer.
    """
    if not _is_counter(cells):
        return False
    min_length = 3 if cells[0] == "0" else 5  # Small integer kernels often start with 1, 2, 3.
    return len(cells) + 2 * has_fractions >= min_length


def _check_decimal_marks(rows: list[_Row], columns: list[int], delimiter: str) -> None:
    """Refuse a point or a comma that may be a thousands separator."""
    marked = {
        mark: [cell for cell in _iterate_cells(rows, columns) if mark in cell] for mark in ".,"
    }
    cells = marked[","] or marked["."]
    mark = "," if marked[","] else "."
    is_conventional = (mark, delimiter) in ((".", ","), (".", " "), (",", ";")) or (
        (mark, delimiter) == (".", "\t") and len(cells) == len(rows) * len(columns)
    )
    if marked[","] and marked["."]:
        cause = "has a comma, and the table also has points; remove the thousands separators"
    elif cells and not is_conventional and all(map(_GROUPED_INTEGER.fullmatch, cells)):
        cause = (
            "may have a thousands separator or a decimal mark; "
            "remove the separators, or write 4 decimal places"
        )
    else:
        return
    suspect = next((cell for cell in cells if "." in cell), cells[0])
    row = next(row for row in rows if suspect in row.cells)
    raise _make_cell_error(row, row.cells.index(suspect), cause)


def _iterate_cells(rows: list[_Row], columns: list[int]) -> Iterator[str]:
    return (row.cells[column] for row in rows for column in columns)


def _make_cell_error(row: _Row, column: int, cause: str) -> FileFormatError:
    return FileFormatError(f"row {row.number}, column {column + 1}: {row.cells[column]!r} {cause}")
