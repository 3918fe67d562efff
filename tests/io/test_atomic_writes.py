"""Every writer fails on a short write and keeps the existing file and its permissions."""

import json
import os
import stat
from contextlib import contextmanager

import numpy as np
import pytest
import torch

import trapfold
from trapfold.io import audio, figures, images, matrices, mri
from trapfold.io.images.image_file import ImageFile
from trapfold.io.measurement_file import write_measurement_file
from trapfold.io.model_file import write_model_file
from trapfold.io.mri.acquisition import Acquisition
from trapfold.io.paths import open_atomic, write_atomically

resource = pytest.importorskip("resource")

PIXELS = np.random.default_rng(0).integers(0, 256, (1, 45, 51, 3), np.uint8)
MATRIX = PIXELS[0, ..., 0] / 255


def write_image(path):
    images.write_image(path, ImageFile(PIXELS))


def write_matrix(path):
    matrices.write_matrix(path, MATRIX)


def write_audio(path):
    samples = np.tile(MATRIX.reshape(-1, 1), (3, 1))
    audio.write_audio(path, audio.AudioHeader(len(samples), 1, 8000, "PCM_16"), [samples])


def write_scan(path):
    mri.write_images(path, MATRIX[None], Acquisition(MATRIX[None, None]))


def write_measurements(path):
    write_measurement_file(path, {"values": MATRIX, "shape": MATRIX.shape}, {})


def write_model(path):
    write_model_file(path, {"weight": torch.tensor(MATRIX)}, {})


def write_chart(path):
    figures.draw_panels(path, {"title": MATRIX}, MATRIX)


WRITERS = [
    *((write_image, suffix) for suffix in images.SUFFIXES),
    *((write_matrix, suffix) for suffix in matrices.SUFFIXES),
    *((write_audio, suffix) for suffix in audio.SUFFIXES),
    *((write_scan, suffix) for suffix in mri.OUTPUTS),
    (write_measurements, ".npz"),
    (write_model, ".safetensors"),
    (write_chart, ".png"),
]


@contextmanager
def limit_file_size(byte_count):
    """Simulate a full disk: a write past `byte_count` is short, and the next one fails."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, hard_limit))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def get_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def check_short_writes(write, path):
    write(path)
    file_size = path.stat().st_size
    for output_path in path.parent.iterdir():
        output_path.write_bytes(b"old content")
    expected = read_directory(path.parent)
    for size_limit in (0, 60, file_size // 2, file_size - 1):
        with pytest.raises((OSError, ValueError), match="too large"), limit_file_size(size_limit):
            write(path)
        assert read_directory(path.parent) == expected


@pytest.mark.parametrize(("write", "suffix"), WRITERS)
def test_short_write_fails_and_keeps_the_old_file(tmp_path, write, suffix):
    check_short_writes(write, tmp_path / f"output{suffix}")


def test_short_onnx_write_fails_and_keeps_the_old_file(tmp_path, monkeypatch):
    ir = pytest.importorskip("onnxscript").ir
    graph = ir.Graph([], [], nodes=[], doc_string="padding" * 100)
    program = torch.onnx.ONNXProgram(ir.Model(graph, ir_version=10), None)
    monkeypatch.setattr(torch.onnx, "export", lambda *args, **kwargs: program)  # Tracing is slow.
    model = trapfold.UnfoldedLADMM(MATRIX, trapfold.L1(0.5), trapfold.L1(), layers=1)
    check_short_writes(lambda path: trapfold.export(model, path), tmp_path / "model.onnx")


def test_short_json_write_fails_and_keeps_the_old_file(tmp_path):
    def write_json(path):
        with write_atomically(path) as temporary:
            temporary.write_text(json.dumps(MATRIX.tolist()))

    check_short_writes(write_json, tmp_path / "scores.json")


def test_failed_sync_keeps_the_old_file(tmp_path, monkeypatch):
    def fail_sync(descriptor):
        raise OSError("quota exceeded")

    (tmp_path / "output.png").write_bytes(b"old content")
    monkeypatch.setattr(os, "fsync", fail_sync)
    with pytest.raises((OSError, ValueError), match="quota exceeded"):
        write_image(tmp_path / "output.png")
    assert read_directory(tmp_path) == {"output.png": b"old content"}


@pytest.mark.parametrize(("write", "suffix"), WRITERS)
def test_replaced_file_keeps_its_permissions(tmp_path, write, suffix):
    path = tmp_path / f"output{suffix}"
    path.touch()
    path.chmod(0o440)
    write(path)
    assert get_mode(path) == 0o440


def test_temporary_file_is_private_while_it_replaces_a_file(tmp_path):
    (path := tmp_path / "output.json").touch(0o600)
    with write_atomically(path) as temporary:
        assert get_mode(temporary) == 0o600


def test_new_file_has_the_default_permissions(tmp_path):
    (tmp_path / "expected").touch()
    with open_atomic(tmp_path / "output") as file:
        file.write(b"content")
    assert get_mode(tmp_path / "output") == get_mode(tmp_path / "expected")
