"""The pipeline that reads, processes and writes the files of a command."""

import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
import typer

from trapfold.cli import batch
from trapfold.core.errors import ConvergenceError, InputError
from trapfold.io import images

TIMEOUT_SECONDS = 60


@pytest.fixture
def jobs(tmp_path, monkeypatch):
    """Five TIFF files, each filled with its index."""
    monkeypatch.chdir(tmp_path)
    for index in range(5):
        tifffile.imwrite(f"{index}.tif", np.full((4, 4), index, np.uint8))
    return batch.plan_jobs([Path()], "out", force=False)


def copy_image(image_file):
    return image_file, "copied"


def test_messages_are_in_job_order_whichever_step_fails(jobs, monkeypatch, capsys):
    def restore(image_file):
        if image_file.pages.max() == 2:
            raise InputError("cannot be processed")
        is_unwritable = image_file.pages.max() == 3
        return replace(image_file, tiff={"compression": "unknown"} if is_unwritable else {}), "ok"

    monkeypatch.setattr("trapfold.cli.common.stderr", batch.stdout)
    Path("1.tif").write_bytes(b"corrupt")
    with pytest.raises(typer.Exit):
        batch.run_on_images(jobs, restore)
    lines = capsys.readouterr().out.splitlines()
    expected = ["0.tif: ok", "error: 1.tif", "error: 2.tif", "error: out/3.tif", "4.tif: ok"]
    assert [line[: len(prefix)] for line, prefix in zip(lines, expected, strict=True)] == expected
    assert sorted(path.name for path in Path("out").iterdir()) == ["0.tif", "4.tif"]


def test_exactly_one_input_is_read_ahead_during_processing(jobs, monkeypatch):
    read_events = [threading.Event() for _ in range(7)]
    read_events[5].set()  # The last job has no next input.
    read_image = images.read_image

    def record_read(path):
        read_events[int(path.stem)].set()
        return read_image(path)

    def restore(image_file):
        index = image_file.pages.max()
        assert read_events[index + 1].wait(TIMEOUT_SECONDS)
        assert not any(event.is_set() for event in read_events[index + 2 : 5])
        return copy_image(image_file)

    monkeypatch.setattr(images, "read_image", record_read)
    batch.run_on_images(jobs, restore)


def test_bug_in_the_io_thread_propagates(jobs, monkeypatch):
    monkeypatch.setattr(images, "write_image", lambda path, image_file: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        batch.run_on_images(jobs, copy_image)


def test_in_place_result_keeps_nodata_and_gains_none(tmp_path):
    def decrement_in_place(image_file):
        image_file.pages[...] -= 1
        return image_file, "decremented"

    tags = [(42113, "s", 0, "0")]
    tifffile.imwrite(tmp_path / "a.tif", np.uint8([[0, 1, 9]] * 2), extratags=tags)
    batch.run_on_images({tmp_path / "b.tif": tmp_path / "a.tif"}, decrement_in_place)
    assert tifffile.imread(tmp_path / "b.tif")[0].tolist() == [0, 1, 8]


def test_unwritable_upscaled_size_is_refused_before_processing(tmp_path, capsys):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((2, 9000), np.uint8))
    with pytest.raises(typer.Exit):
        batch.run_on_images({tmp_path / "b.webp": tmp_path / "a.tif"}, pytest.fail, factor=2)
    assert "cannot store 18000x4 pixels" in capsys.readouterr().err


@pytest.mark.parametrize("error_class", [ConvergenceError, torch.OutOfMemoryError])
def test_failed_job_is_named_and_others_continue(jobs, capsys, error_class):
    def restore(image_file):
        if image_file.pages.max() == 2:
            raise error_class("failed")
        return copy_image(image_file)

    with pytest.raises(typer.Exit):
        batch.run_on_images(jobs, restore)
    assert "error: 2.tif: " in capsys.readouterr().err
    assert len(list(Path("out").iterdir())) == 4
