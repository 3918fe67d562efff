"""Measurement files, matrix files, and the commands that use them."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
import soundfile
import tifffile
import torch
from PIL import Image, ImageCms
from scipy.io import savemat
from scipy.sparse import csr_array
from skimage import io

import trapfold
from trapfold import Measurements, recover, sense, sensing_matrix
from trapfold.io.matrices import read_matrix
from trapfold.signal.metrics import compute_psnr, compute_snr

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_file_stores_only_values_and_documented_metadata(cli, photo):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    exif = Image.Exif()
    exif[270] = "a private note"
    Image.fromarray(photo).convert("RGBA").save(
        "in.png", icc_profile=profile, exif=exif, dpi=(254, 254)
    )
    assert cli("sense", "in.png", "--ratio", 0.3, "-o", "m.npz")[0] == 0
    assert b"private" not in Path("m.npz").read_bytes()
    keys = {"format_version", "values", "shape", "dtype", "sigma", "matrix_id", "alpha", "profile"}
    assert set(np.load("m.npz")) == keys | {"dpi"}
    Path("in.png").unlink()
    assert cli("recover", "m.npz", "-o", "out.png")[0] == 0
    with Image.open("out.png") as result:
        assert result.info["icc_profile"] == profile
        assert result.info["dpi"] == pytest.approx((254, 254))
        pixels = np.array(result)
    np.testing.assert_array_equal(pixels[..., :3], recover(sense(photo, 0.3)))
    assert (pixels[..., 3] == 255).all()


def test_mixed_directory_round_trip(cli, photo, voice):
    Path("in").mkdir()
    io.imsave("in/grey.png", photo[..., 0].astype(np.uint16) * 257)
    np.save("in/float.npy", photo / 255)
    soundfile.write("in/voice.flac", np.c_[voice, -voice], 22050, "PCM_24")
    Path("in/broken.wav").write_bytes(b"RIFF")
    status, output = cli("sense", "in", "--ratio", 0.5, "-o", "m")
    assert status == 1
    assert "broken.wav: cannot be read" in output
    assert cli("recover", "m", "-o", "out")[0] == 0
    assert compute_psnr(photo[..., 0], io.imread("out/grey.png") / 257) > 35
    assert compute_psnr(photo, io.imread("out/float.tif") * 255) > 35
    with soundfile.SoundFile("out/voice.wav") as file:
        assert (file.samplerate, file.subtype) == (22050, "PCM_24")
        assert compute_snr(np.c_[voice, -voice], file.read()) > 15
    assert "exists" in cli("recover", "m", "-o", "out")[1]
    assert "audio needs" in cli("recover", "m/voice.npz", "-o", "voice.png")[1]


def test_round_trip_preserves_calibration_and_polarity(cli, photo):
    options = {"resolution": (10, 10), "metadata": {"unit": "um"}, "photometric": "miniswhite"}
    tifffile.imwrite("in.tif", photo[..., 0], imagej=True, **options)
    assert cli("sense", "in.tif", "--ratio", 0.5, "-o", "m")[0] == 0
    assert cli("recover", "m", "-o", "out")[0] == 0
    with tifffile.TiffFile("out/in.tif") as file:
        assert (file.imagej_metadata["unit"], file.pages[0].resolution) == ("um", (10, 10))
        assert file.pages[0].photometric == tifffile.PHOTOMETRIC.MINISWHITE
        assert compute_psnr(photo[..., 0], file.asarray()) > 35


def test_dropping_the_last_values_lowers_the_ratio(tmp_path, photo):
    sense(photo, 0.5).save(tmp_path / "m.npz")
    entries = dict(np.load(tmp_path / "m.npz"))
    np.savez(tmp_path / "truncated.npz", **entries | {"values": entries["values"][..., :102]})
    np.testing.assert_array_equal(recover(tmp_path / "truncated.npz"), recover(sense(photo, 0.1)))


def test_integer_scale_audio_requires_a_dtype(cli, voice):
    measurements = sense(voice * 32768, 0.5, sample_rate=16000.0)
    entries = {
        "values": measurements.values,
        "matrix": measurements.matrix,
        "shape": [[24e3]],
        "sample_rate": [16e3],
    }
    np.savez("m.npz", **entries)
    assert "full scale is 1" in cli("recover", "m.npz", "-o", "out.wav")[1]
    np.savez("m.npz", **entries, dtype="int16")
    assert cli("recover", "m.npz", "-o", "out.wav")[0] == 0
    assert compute_snr(voice, soundfile.read("out.wav")[0]) > 15


def test_integer_audio_preserves_its_amplitude(cli, voice):
    sense((voice * 32768).astype(np.int16), 0.5, sample_rate=16000).save("m.npz")
    assert cli("recover", "m.npz", "-o", "out.flac")[0] == 0
    assert compute_snr(voice, soundfile.read("out.flac")[0]) > 15


@pytest.mark.parametrize("suffix", ["npy", "mat", "csv"])
def test_recover_accepts_external_measurements_with_the_exported_matrix(cli, photo, suffix):
    assert cli("matrix", "--ratio", 0.1, "-o", f"phi.{suffix}")[0] == 0
    matrix, block = read_matrix(Path(f"phi.{suffix}")), photo[:32, :32, 0]
    np.testing.assert_array_equal(matrix, sensing_matrix(0.1))
    np.savez("m.npz", values=[matrix @ block.ravel()], shape=(32, 32), dtype="uint8")
    assert "has no matrix" in cli("recover", "m.npz", "-o", "out.png")[1]
    assert cli("recover", "m.npz", "--matrix", f"phi.{suffix}", "-o", "out.png")[0] == 0
    assert compute_psnr(io.imread("out.png"), recover(sense(block, 0.1))) > 48


def test_read_matrix_accepts_sparse_and_hdf5_mat_files(tmp_path):
    matrix, cell = np.arange(6.0).reshape(2, 3), np.array([["a", "b"]], object)
    savemat(tmp_path / "old.mat", {"phi": csr_array(matrix), "note": "text", "cell": cell, "n": 3})
    with h5py.File(tmp_path / "new.mat", "w", userblock_size=512) as file:
        file["phi"], file["note"] = matrix.T, np.uint16([[104], [105]])
        file["note"].attrs["MATLAB_class"] = np.bytes_("char")
    with h5py.File(tmp_path / "sparse.mat", "w", userblock_size=512) as file:
        file["phi/data"], file["phi/jc"] = [3.0, 1, 4, 2, 5], np.uint64([0, 1, 3, 5])
        file["phi/ir"], file["phi"].attrs["MATLAB_sparse"] = np.uint64([1, 0, 1, 0, 1]), 2
    for name in ("new.mat", "sparse.mat"):
        with (tmp_path / name).open("r+b") as file:
            file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    for name in ("old.mat", "new.mat", "sparse.mat"):
        np.testing.assert_array_equal(read_matrix(tmp_path / name), matrix)


def test_ambiguous_mat_file_is_rejected(tmp_path):
    savemat(tmp_path / "phi.mat", {"a": np.eye(2), "b": np.eye(2)})
    with pytest.raises(ValueError, match="one matrix, got a, b"):
        read_matrix(tmp_path / "phi.mat")


@pytest.mark.parametrize(
    ("changed_entries", "message"),
    [
        ({"matrix_id": "0" * 64}, "not one that this trapfold ships"),
        ({"matrix": -sensing_matrix(0.1)}, "another matrix"),
        ({"format_version": 2}, "upgrade trapfold"),
        ({"shape": (64, 64)}, "the values have shape"),
        ({"values": np.array([None])}, "cannot be read"),
        ({"dtype": "object"}, "real numbers"),
    ],
)
def test_modified_file_is_rejected(tmp_path, changed_entries, message):
    sense(np.eye(9), 0.1).save(tmp_path / "m.npz")
    np.savez(tmp_path / "bad.npz", **dict(np.load(tmp_path / "m.npz")) | changed_entries)
    with pytest.raises(ValueError, match=f"bad.npz: .*{message}"):
        recover(tmp_path / "bad.npz")


def test_wrong_matrix_or_truncated_file_is_rejected(tmp_path):
    sense(np.eye(9), 0.1).save(path := tmp_path / "m.npz")
    with pytest.raises(ValueError, match="another matrix"):
        Measurements.load(path, matrix=sensing_matrix(0.1)[::-1])
    path.write_bytes(path.read_bytes()[:-99])
    with pytest.raises(ValueError, match="cannot be read"):
        Measurements.load(path)


def test_version_1_files_remain_recoverable(photo, voice):
    """The fixtures reference every row of the shipped matrices, which must never change."""
    assert compute_psnr(photo[:32, :32], recover(FIXTURES / "image-v1.npz")) > 33
    assert compute_snr(voice[:3200], recover(FIXTURES / "speech-v1.npz")) > 15


def train_model(cli, task, data_directory, *options):
    status, output = cli(
        "train", task, "--data", data_directory, "-o", "custom.safetensors", *options
    )
    assert status == 0, output
    return trapfold.load("custom.safetensors")


def test_new_model_learns_a_matrix_that_other_models_reject(cli, image_directory, photo):
    model = train_model(
        cli, "sense-image", image_directory, "--steps", 3, "--batch", 2, "--init", "inpaint"
    )
    kernels = (
        max(network.prior.stages[1].parameters(), key=torch.numel)
        for network in (model, trapfold.load("inpaint"))
    )
    torch.testing.assert_close(*kernels, atol=2e-3, rtol=0)
    matrix = sensing_matrix(model=model)
    np.testing.assert_allclose(matrix @ matrix.T, np.eye(512), atol=1e-3)
    np.testing.assert_allclose(np.abs(matrix[0]), 1 / 32)
    sense(photo, 0.3, model=model).save("m.npz")
    assert "not trained" in cli("recover", "m.npz", "-o", "out.png", "--model", "sense-image")[1]
    assert compute_psnr(photo, recover("m.npz")) > 28  # With the denoiser as the prior.
    assert cli("recover", "m.npz", "-o", "out.png", "--model", "custom.safetensors")[0] == 0
    assert compute_psnr(photo, io.imread("out.png")) > 28


def test_training_preserves_a_fixed_matrix(cli, image_directory, photo):
    np.save("phi.npy", matrix := np.random.default_rng(0).integers(0, 2, (300, 1024)))
    options = "--steps", 3, "--batch", 2, "--init", "sense-image", "--matrix", "phi.npy"
    model = train_model(cli, "sense-image", image_directory, *options)
    np.testing.assert_array_equal(sensing_matrix(model=model), matrix)
    assert "--matrix phi.npy" in model.card["command"]
    assert compute_psnr(photo, recover(sense(photo, matrix=matrix), model=model)) > 24
    with pytest.raises(ValueError, match="not trained for this matrix"):
        recover(sense(photo, matrix=matrix[:200]), model=model)


@pytest.mark.parametrize("learn_matrix", [False, True])
def test_speech_fine_tuning_changes_the_matrix_only_with_learn_matrix(cli, voice, learn_matrix):
    Path("clips").mkdir()
    for name, samples in {"a": voice, "b": voice[::-2], "silent": np.zeros(99)}.items():
        soundfile.write(f"clips/{name}.wav", samples, 16000)
    options = (
        "--steps",
        3,
        "--rate",
        0.01,
        "--init",
        "sense-speech",
        *["--learn-matrix"] * learn_matrix,
    )
    model = train_model(cli, "sense-speech", "clips", *options)
    is_matrix_unchanged = np.array_equal(
        sensing_matrix(model=model), sensing_matrix(model="sense-speech")
    )
    assert is_matrix_unchanged != learn_matrix
    assert (
        "is constant" in cli("evaluate", "custom.safetensors", "--data", "clips", "-o", "scores")[1]
    )
    scores = json.loads(Path("scores/scores.json").read_text())["files"]
    assert list(scores) == ["a.wav", "b.wav"]
    clip = soundfile.read("clips/a.wav", dtype="float32")[0]
    error = recover(sense(clip, 0.25, sample_rate=16000, model=model), model=model) - clip
    assert scores["a.wav"]["mse"] == pytest.approx(np.mean(error**2), rel=0.02)
    assert Path("scores/layers.png").exists()
