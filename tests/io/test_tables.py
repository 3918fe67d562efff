"""Text tables as spreadsheets, pandas, NumPy, MATLAB, R and ImageJ write them."""

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from scipy.io import savemat

from trapfold.core.errors import FileFormatError
from trapfold.io.images.masks import read_mask
from trapfold.io.matrices import read_kernel, read_matrix, read_vector, write_matrix

EXPECTED = [[0.5, 1, 0.25], [-2, 3.5, 0], [4, 0.125, 6]]
BODY = "0.5,1,0.25\n-2,3.5,0\n4,0.125,6\n"
PANDAS_BODY = "0,0.5,1.0,0.25\n1,-2.0,3.5,0.0\n2,4.0,0.125,6.0\n"
TABLES = {
    "writematrix": BODY,
    "pandas": ",0,1,2\n" + PANDAS_BODY,
    "pandas_named_index": "index,0,1,2\n" + PANDAS_BODY,
    "pandas_named_columns": ",a,b,c\n" + PANDAS_BODY,
    "pandas_without_header": PANDAS_BODY,
    "pandas_spaces": (",0,1,2\n" + PANDAS_BODY).replace(",", " "),
    "r_write_table": '"V1" "V2" "V3"\n"1" 0.5 1 0.25\n"2" -2 3.5 0\n"3" 4 0.125 6\n',
    "savetxt": "# sigma, 1.5\n5e-01 1e+00 2.5e-01\n-2e+00 3.5e+00 0e+00\n4e+00 1.25e-01 6e+00\n",
    "imagej": "0.500\t1.000\t0.250\n-2.000\t3.500\t0.000\n4.000\t0.125\t6.000\n",
    "header": "a,b,c\n" + BODY,
    "title": "PSF; 3 x 3\nExposure,30\n\na,b,c\nµm,µm,µm\n" + BODY,
    "row_labels": "top,0.5,1,0.25\nmiddle,-2,3.5,0\nbottom,4,0.125,6\n",
    "blank_rows": "\n" + BODY.replace("\n", "\r\n,,\r\n \r"),
    "margins": ",0.5,1,0.25,\n,-2,3.5,0,\n,4,0.125,6,\n",
    "semicolons": "sep=;\n" + BODY.replace(",", ";").replace(".", ","),
    "tabs_and_decimal_commas": BODY.replace(",", "\t").replace(".", ","),
    "spaces_and_decimal_commas": BODY.replace(",", "  ").replace(".", ","),
    "quoted_decimal_commas": '"0,5",1,"0,25"\n-2,"3,5",0\n4,"0,125",6\n',
    "minus_sign": BODY.replace("-", "\N{MINUS SIGN}").replace(",", ", "),
}


def write_text(directory, text, encoding="utf-8"):
    (path := directory / "table.txt").write_bytes(text.encode(encoding))
    return path


@pytest.mark.parametrize("name", TABLES)
def test_read_matrix_accepts_common_layouts(tmp_path, name):
    assert read_matrix(write_text(tmp_path, TABLES[name])).tolist() == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_read_matrix_accepts_spreadsheet_encodings(tmp_path, encoding):
    assert read_matrix(write_text(tmp_path, TABLES["title"], encoding)).tolist() == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("#DIV/0!,1,1\n1,4,1\n", "row 1, column 1: '#DIV/0!' is not a finite number"),
        ("#N/A\n1.5\n", "row 1, column 1: '#N/A' is not"),
        ("a,b,c\n1,,1\n1,4,1\n", "row 2, column 2: '' is not"),
        ("a,b,c\n1,1,\n1,4,\n", "row 2, column 3: '' is not"),
        (",0,1\n1,0,0\n1,1,0\n", "row 1, column 1: '' is not"),
        ("1,1,1\n\n1,NaN,1\n", "row 3, column 2: 'NaN' is not"),
        ("12;850;30\n1.200;4.095;1.100\n", "row 2, column 1: '1.200' may have a thousands"),
        ("12\t850\t30\n1,200\t4,095\t1,100\n", "row 2, column 1: '1,200' may have a thousands"),
        ("0,5;1.200,5\n1;2\n", "row 1, column 2: '1.200,5' has a comma"),
        ("5,1,200\n1,2\n", "row 2 ends at column 2, but row 1 at column 3"),
        ("0,25\n0,5\n0,25\n", "row 1, column 1: the comma in '0,25' may be a decimal mark"),
        ("0,1,2\n" + BODY, "row 1, column 1: '0' .* may be a header"),
        ("0\n0.0\n22.5\n", "row 1, column 1: '0' .* may be a header"),
        ("0\n0\n2\n4\n", "row 1, column 1: '0' .* may be a header"),
        ("0,5,5\n1,5,9\n2,5,5\n", "row 1, column 1: '0' .* may be an index"),
        ("0 deg\n5\n10\n", "row 2 ends at column 1"),
        ("a,b\n", "no row of numbers"),
        ("", "no row of numbers"),
    ],
)
def test_read_matrix_names_the_invalid_or_ambiguous_cell(tmp_path, text, message):
    with pytest.raises(FileFormatError, match=f"table.txt: .*{message}"):
        read_matrix(write_text(tmp_path, text))


def test_short_counting_row_is_data(tmp_path):
    assert read_matrix(write_text(tmp_path, "1,2,3\n4,5,6\n")).tolist() == [[1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0\n1\n2\n3\n", [0, 1, 2, 3]),
        ("0,1,2,3", [0, 1, 2, 3]),
        ("0 0.5 1.5", [0, 0.5, 1.5]),
        ("angle (deg)\n0\n0.5\n1\n", [0, 0.5, 1]),
        ("0\n0,5\n1\n", [0, 0.5, 1]),
        ("Winkel\n0,0\n0,5\n1,0\n", [0, 0.5, 1]),
        (",0\n0,0\n1,2\n2,4\n", [0, 2, 4]),
        (" 0\n0 0\n1 2\n2 4\n", [0, 2, 4]),
        ("index,angle\n1,0\n2,2\n3,4\n", [0, 2, 4]),
    ],
)
def test_read_vector_accepts_a_row_or_a_column(tmp_path, text, expected):
    assert read_vector(write_text(tmp_path, text)).tolist() == expected


def test_read_vector_rejects_a_matrix(tmp_path):
    with pytest.raises(FileFormatError, match=r"got shape \(3, 3\)"):
        read_vector(write_text(tmp_path, BODY))


@given(
    matrix=arrays(
        float,
        array_shapes(min_dims=2, max_dims=2),
        elements=st.floats(allow_nan=False, allow_infinity=False) | st.integers(0, 3),
    ),
    suffix=st.sampled_from([".csv", ".tsv", ".txt"]),
)
def test_written_table_is_read_exactly(tmp_path_factory, matrix, suffix):
    write_matrix(path := tmp_path_factory.mktemp("table") / f"matrix{suffix}", matrix)
    np.testing.assert_array_equal(read_matrix(path), matrix, strict=True)


@pytest.mark.parametrize("text", ["0,255,0\n0,0,255\n", ",0,1,2\n0,False,True,False\n1,0,0,TRUE"])
def test_read_mask_accepts_a_table(tmp_path, text):
    mask = read_mask(write_text(tmp_path, text))
    assert mask[0, ..., 0].tolist() == [[False, True, False], [False, False, True]]


@pytest.mark.parametrize("name", ["kernel.npy", "kernel.mat", "kernel.tif"])
def test_read_kernel_accepts_a_stack(tmp_path, name):
    expected = np.pad(np.arange(1.0, 7).reshape(1, 2, 3), 1)
    np.save(tmp_path / "kernel.npy", expected)
    savemat(tmp_path / "kernel.mat", {"psf": expected})
    tifffile.imwrite(tmp_path / "kernel.tif", expected, photometric="minisblack")
    np.testing.assert_array_equal(read_kernel(tmp_path / name), expected, strict=True)


def test_read_kernel_ignores_transparent_pixels(tmp_path):
    alpha = np.pad(np.uint8([[255]]), 2)
    Image.fromarray(np.dstack([np.full_like(alpha, 255), alpha])).save(tmp_path / "kernel.png")
    np.testing.assert_array_equal(read_kernel(tmp_path / "kernel.png"), alpha)
