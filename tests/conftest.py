import sys

import numpy as np
import pytest
from hypothesis import settings
from skimage import data, io

from trapfold.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def photo():
    """A read-only RGB crop, so that any attempt to modify an input fails."""
    crop = data.astronaut()[60:156, 170:274].copy()
    crop.flags.writeable = False
    return crop


@pytest.fixture(scope="session")
def missing(photo):
    mask = np.random.default_rng(0).random(photo.shape[:2]) < 0.5
    mask.flags.writeable = False
    return mask


@pytest.fixture(scope="session")
def image_directory(tmp_path_factory):
    """A directory of clean images: grey, colour, smaller than a crop, and a stray file."""
    directory = tmp_path_factory.mktemp("data") / "image_directory"
    directory.mkdir()
    io.imsave(directory / "a.png", data.camera()[100:164, 200:264])
    io.imsave(directory / "b.png", data.coffee()[100:220, 200:320])
    io.imsave(directory / "c.JPG", data.chelsea()[100:140, 200:250])
    (directory / "Thumbs.db").write_bytes(b"stray")
    return directory


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Run the command line in an empty directory, and return the exit status and the output."""
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["trapfold", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code, "".join(capsys.readouterr())

    return run_command


@pytest.fixture(scope="session")
def voice():
    """A second and a half of a synthetic vowel at 16 kHz, with a gliding pitch."""
    time = np.arange(24_000) / 16_000
    pitch = 170 + 30 * np.sin(5 * time)
    harmonics = np.arange(1, 25)[:, None]
    formants = sum(1 / (1 + ((harmonics * pitch - f) / 120) ** 2) for f in (600, 1500, 2700))
    wave = (formants * np.sin(harmonics * 2 * np.pi * pitch.cumsum() / 16_000)).sum(0)
    wave *= (0.6 + 0.4 * np.sin(20 * time)) / 8
    wave.flags.writeable = False
    return wave
