"""Inputs, outputs and errors of the image commands."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from astropy.io import fits
from skimage.io import imread, imsave

import trapfold
from tests.helpers.images import add_gaussian_noise
from trapfold.io.figures import plot_training


@pytest.fixture
def input_files(cli, photo, missing):
    imsave("photo.png", photo * ~missing[..., None])
    imsave("mask.png", missing * np.uint8(255))


def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "trapfold", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "inpaint" in process.stdout
    assert not re.search(r"\| +(torch|numpy)$", process.stderr, re.MULTILINE)


def test_argument_errors_do_not_import_torch(tmp_path):
    script = """
import sys
from trapfold.cli import app

for command in sys.argv[1:]:
    try:
        app([*command.split(), "absent.png", "-o", "out"], standalone_mode=False)
    except FileNotFoundError:
        print(command, "torch" in sys.modules)
"""
    commands = ["inpaint", "sense --ratio 0.3", "recover"]
    arguments = [sys.executable, "-c", script, *commands]
    process = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert process.stdout.splitlines() == [f"{command} False" for command in commands]


def test_inpaint_matches_the_function_and_reports_the_fraction(cli, input_files, photo, missing):
    status, output = cli("inpaint", "photo.png", "--mask", "mask.png", "-o", "new/out.png")
    assert status == 0
    assert f"filled {missing.mean():.1%}" in output
    assert np.array_equal(imread("new/out.png"), trapfold.inpaint(photo, missing))


def test_transparent_pixels_are_filled_and_become_opaque(cli, photo, missing):
    imsave("a.png", np.dstack([photo, ~missing * np.uint8(255)]))
    assert cli("inpaint", "a.png", "-o", "b.png")[0] == 0
    assert np.array_equal(imread("b.png")[..., :3], trapfold.inpaint(photo, missing))
    assert (imread("b.png")[..., 3] == 255).all()


def test_nan_marks_missing_pixels_in_each_page(cli, photo, missing):
    stack = np.where(missing, np.nan, np.moveaxis(photo, 2, 0).astype(np.float32))
    tifffile.imwrite("a.tif", stack, photometric="minisblack")
    assert cli("inpaint", "a.tif", "-o", "b.tif")[0] == 0
    assert np.array_equal(tifffile.imread("b.tif"), [trapfold.inpaint(page) for page in stack])


@pytest.mark.parametrize("has_mask", [False, True])
def test_inpaint_does_not_fill_from_nodata(cli, photo, has_mask):
    pixels = photo[:40, :40, 0].astype(np.float32)
    pixels[:, :10] = -9999
    mask = np.zeros((40, 40), int)
    mask[10:20, 10:13] = 1
    np.savetxt("mask.csv", mask, "%d", delimiter=",")
    tifffile.imwrite("a.tif", pixels, extratags=[(42113, "s", 0, "-9999")])
    assert cli("inpaint", "a.tif", "-o", "b.tif", *["--mask", "mask.csv"] * has_mask)[0] == 0
    actual = tifffile.imread("b.tif")
    assert (actual[:, 10:] >= 0).all()
    assert (actual[:, :10] == -9999).all() if has_mask else (actual >= 0).all()


@pytest.mark.parametrize("command", ["denoise", "deblur --kernel gaussian:1", "upscale --factor 2"])
def test_result_does_not_depend_on_how_missing_pixels_are_marked(cli, photo, command):
    pixels = add_gaussian_noise(photo[:48, :48, 0], 10).astype(np.float32)
    pixels[:, :12] = -9999
    tifffile.imwrite("a.tif", pixels, extratags=[(42113, "s", 0, "-9999")])
    fits.writeto("a.fits", np.where(pixels == -9999, np.nan, pixels))
    assert cli(*command.split(), "a.tif", "a.fits", "-o", "out")[0] == 0
    tiff_result, fits_result = tifffile.imread("out/a.tif"), fits.getdata("out/a.fits")
    missing_width = tiff_result.shape[1] // 4
    assert (tiff_result[:, :missing_width] == -9999).all()
    assert np.isnan(fits_result[:, :missing_width]).all()
    np.testing.assert_allclose(
        tiff_result[:, missing_width:], fits_result[:, missing_width:], equal_nan=False
    )


def test_sense_rejects_nodata(cli):
    tifffile.imwrite("a.tif", np.eye(9, dtype=np.uint8), extratags=[(42113, "s", 0, "1")])
    assert "inpainted first" in cli("sense", "a.tif", "--ratio", 0.3, "-o", "a.npz")[1]


def test_existing_file_is_replaced_only_with_force(cli, input_files):
    original = Path("photo.png").read_bytes()
    command = ("inpaint", "photo.png", "--mask", "mask.png", "-o", "photo.png")
    assert cli(*command) == (1, "error: photo.png: exists; pass --force to replace it\n")
    assert Path("photo.png").read_bytes() == original
    assert cli(*command, "--force")[0] == 0
    assert Path("photo.png").read_bytes() != original


def test_invalid_file_does_not_stop_a_directory(cli, input_files, photo):
    Path("[bold]bad.png").write_bytes(b"junk")
    Path("._photo.png").write_bytes(b"stray")
    Path("deep").mkdir()
    imsave("deep/shot.JPG", photo)
    status, output = cli("inpaint", ".", "--mask", "mask.png", "-o", "out")
    assert status == 1
    assert output.count("error") == output.count("error: [bold]bad.png: cannot be read") == 1
    assert {*Path("out").rglob("*.*")} == {Path("out/photo.png"), Path("out/deep/shot.png")}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("inpaint photo.png -o out.png", "pass --mask"),
        ("inpaint absent.png -o out.png", "no such file"),
        ("inpaint empty -o out", "no file of type"),
        ("inpaint photo.png photo.png -o out", "two results"),
        ("inpaint photo.png mask.png -o out.png", "must be a directory"),
        ("inpaint photo.png --mask small.npy -o out.png", "is 104x96, but the mask is 3x3"),
        ("inpaint photo.png --mask mask.png -o out.png --device abacus", "'abacus' is not"),
        ("inpaint photo.png --mask mask.png -o out.png --model mask.png", "not a trapfold model"),
        ("inpaint photo.png --mask photo.png -o out.png", "looks like a photo"),
    ],
)
def test_user_error_prints_one_line_and_writes_nothing(cli, input_files, command, message):
    Path("empty").mkdir()
    np.save("small.npy", np.eye(3))
    initial_paths = set(Path().rglob("*"))
    status, output = cli(*command.split())
    assert status == 1
    assert output.count("\n") == 1
    assert message in output
    assert set(Path().rglob("*")) == initial_paths


def test_earlier_outputs_are_not_inputs(cli, input_files):
    for _ in range(2):
        assert cli("inpaint", ".", "--mask", "mask.png", "-o", "out", "--force")[0] == 0
    assert list(Path("out").iterdir()) == [Path("out/photo.png")]


def test_earlier_charts_are_not_inputs(cli, photo):
    imsave("layers.png", photo)
    plot_training(Path("model.loss.png"), [(0, 1.0)], [(0, {"psnr": 20.0})])
    for directory in ("evaluation", "evaluation-2"):
        assert cli("evaluate", "inpaint", "--data", ".")[0] == 0
        assert list(json.loads(Path(directory, "scores.json").read_text())["files"]) == [
            "layers.png"
        ]
