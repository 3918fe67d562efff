"""Two processes under torchrun, on the loopback interface."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from skimage import io

import trapfold
from trapfold.networks.convolutional import ConvolutionalConfig
from trapfold.tasks.inpainting.network import Inpainter

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")

# Exact arithmetic, a checkpoint at each step, a record of who writes, and a rank that exits once.
WORKER = """
import os, pathlib, trapfold.core.devices, trapfold.cli
trapfold.core.devices.has_bfloat16 = lambda device: False
from trapfold.io import model_file
from trapfold.workflows import train as training
from trapfold.training import trainer
trainer.CHECKPOINT_SECONDS, trainer.REPORT_STEP_COUNT, rank = 0, 1, os.environ["RANK"]
write, build_batch = model_file.open_atomic, training.build_batch
model_file.open_atomic = lambda path: pathlib.Path(f"wrote-{rank}").touch() or write(path)
def fail_once(*arguments, **options):
    if (rank, arguments[-1]) == ("1", 3) and not os.path.exists("failed"):
        pathlib.Path("failed").touch()
        os._exit(9)
    return build_batch(*arguments, **options)
training.build_batch = fail_once
trapfold.cli.main()
"""


def run_torchrun(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = (
        f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    )
    command = [sys.executable, *launch.split(), *map(str, arguments)]
    loopback = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    return subprocess.run(command, env=loopback, capture_output=True, text=True, timeout=200)


def test_two_ranks_resume_after_failure_and_match_one_process(cli, image_directory, monkeypatch):
    monkeypatch.setattr("trapfold.core.devices.has_bfloat16", lambda device: False)
    monkeypatch.setattr("trapfold.training.optimizer.has_bfloat16", lambda device: False)
    torch.manual_seed(0)
    Inpainter(ConvolutionalConfig(layers=1, widths=(16,), blocks=(1,))).save("start")
    Path("worker.py").write_text(WORKER)
    train = "train", "inpaint", "--data", image_directory, "--init", "start", "--device", "cpu"
    options = *train, "--steps", 6, "--batch", 3, "--rate", 0.1, "-o"

    assert run_torchrun("worker.py", *options, "two").returncode
    assert Path("two.checkpoint").exists()
    assert not Path("two").exists()
    resumed = run_torchrun("worker.py", *options, "two", "--resume")
    assert resumed.returncode == 0, resumed.stderr
    assert resumed.stdout.count("wrote two") == 1
    assert not Path("wrote-1").exists()

    assert cli(*options, "one")[0] == 0
    start, one, two = (
        torch.cat([parameter.flatten() for parameter in trapfold.load(name).parameters()])
        for name in ("start", "one", "two")
    )
    assert (one - two).norm() < 0.01 * (one - start).norm()


def test_directory_is_split_among_ranks(cli, image_directory):
    run = run_torchrun("-m", "trapfold", "denoise", image_directory, "-o", "two", "--sigma", 9)
    assert run.returncode == 0, run.stderr
    assert run.stdout.count("->") == 3
    assert cli("denoise", image_directory, "-o", "one", "--sigma", 9)[0] == 0
    for file in Path("one").iterdir():
        np.testing.assert_allclose(io.imread(f"two/{file.name}") / 1, io.imread(file), atol=1)


def test_rank_variable_without_torchrun_is_ignored(cli, image_directory, monkeypatch):
    for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK"):
        monkeypatch.setenv(name, "2")
    assert cli("denoise", image_directory, "-o", "out")[1].count("->") == 3
