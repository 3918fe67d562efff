"""`demo`, `train`, `evaluate` and `models`."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from skimage import metrics
from skimage.io import imread, imsave

import trapfold
from trapfold.signal.masks import parse_mask_pattern


@pytest.fixture
def figures(monkeypatch):
    """The Matplotlib figures that are saved during a test."""
    saved, savefig = [], Figure.savefig

    def record_figure(figure, *arguments, **options):
        saved.append(figure)
        savefig(figure, *arguments, **options)

    monkeypatch.setattr(Figure, "savefig", record_figure)
    return saved


def read_scores(directory="evaluation"):
    return json.loads(Path(directory, "scores.json").read_text())


def test_demo_restores_photo_and_can_run_again(cli, figures):
    status, output = cli("demo")
    before, after = map(float, re.findall(r"([\d.]+) dB", output))
    assert status == 0
    assert before < 15 < 30 < after
    restored = imread("demo/restored.png")
    np.testing.assert_allclose(figures[0].axes[1].images[0].get_array() * 231, restored, atol=8)
    expected = trapfold.inpaint(imread("demo/photo.png"), imread("demo/mask.png"))
    np.testing.assert_array_equal(restored, expected)
    assert "demo-2" in cli("demo")[1]


def test_evaluate_follows_stated_protocol(cli, image_directory, figures):
    status, output = cli("evaluate", "inpaint", "--data", image_directory, "--damage", "lines:30")
    assert status == 0
    scores, clean = read_scores(), imread(image_directory / "b.png")
    missing = parse_mask_pattern("lines:30")(clean.shape[:2], np.random.default_rng([0, 1]))
    result = trapfold.inpaint(clean, missing)
    assert list(scores["files"]) == ["a.png", "b.png", "c.JPG"]
    row = scores["files"]["b.png"]
    assert row["psnr"] == pytest.approx(metrics.peak_signal_noise_ratio(clean, result))
    error = np.linalg.norm(result - clean.astype(float))
    assert row["nrmse"] == pytest.approx(error / np.linalg.norm(clean))
    assert f"{scores['mean']['psnr']:.2f}" in output
    titles = [axes.get_title() for axes in figures[0].axes]
    assert titles[-2:] == [f"layer 2: {scores['files']['a.png']['psnr']:.2f} dB", "original"]


def test_scores_are_independent_of_dtype_and_scale(cli, photo):
    scores = []
    for index, image in enumerate([photo.astype(np.int32) * 99, photo * 1e-8, photo * 1.0]):
        np.save("a.npy", image)
        assert cli("evaluate", "inpaint", "--data", "a.npy", "-o", index)[0] == 0
        scores.append(read_scores(str(index))["mean"])
    assert scores[1:] == [pytest.approx(scores[0], rel=0.01)] * 2


@pytest.mark.parametrize("value", [0, 200])
def test_constant_image_is_excluded_from_scores(cli, photo, value):
    Path("data").mkdir()
    for index, image in enumerate([np.full_like(photo, value), photo, photo[::-1]]):
        np.save(f"data/{index}.npy", image[:48, :48])
    assert cli("evaluate", "inpaint", "--data", "data")[0] == 0
    assert read_scores()["skipped"] == ["0.npy"]
    assert np.isfinite(list(read_scores()["mean"].values())).all()
    options = "--layers", 1, "--steps", 1, "--batch", 1, "-o", "model"
    assert cli("train", "inpaint", "--data", "data", *options)[0] == 0
    assert max(trapfold.load("model").card["scores"].values()) < 50


@pytest.mark.parametrize(
    "options",
    [
        "--scheme euler --layers 1 --widths 8 8 16",
        "--scheme a-trapezoid --prior transform --loss layers",
        "--init inpaint --layers 3 --widths 72 96 128 --crop 64",
    ],
)
def test_trained_model_has_card_and_restores(
    cli, photo, missing, image_directory, figures, options
):
    arguments = "--data", image_directory, "-o", "my.safetensors", "--steps", 2, "--batch", 2
    assert cli("train", "inpaint", *arguments, *options.split())[0] == 0
    loss_axes, score_axes = figures[0].axes
    assert list(loss_axes.lines[0].get_xdata()[-1:]) == [2]
    assert score_axes.lines[0].get_label() == "pixels:50"
    card = cli("models", "my.safetensors")[1]
    assert "trapfold train inpaint --data image_directory --output my.safetensors" in card
    assert str(image_directory.parent).encode() not in Path("my.safetensors").read_bytes()
    result = trapfold.inpaint(photo, missing, model="my.safetensors")
    assert metrics.peak_signal_noise_ratio(photo, result) > 12


def test_models_summarises_earlier_runs(cli):
    model = trapfold.load("inpaint")
    first_run = {"data": ["a"], "terms": "research only", "budget": {"steps": 3}}
    second_run = {"data": ["a", "b"], "terms": "MIT", "budget": {"steps": 4}, "init": first_run}
    model.card = {"data": ["c"], "terms": "MIT", "init": second_run}
    model.save("my.safetensors")
    summary = " ".join(cli("models", "my.safetensors")[1].split()).partition(" init ")[2]
    assert summary == "runs: 2 steps: 7 minutes: 0 data: a, b terms: research only"


def test_failed_forced_run_keeps_checkpoint(cli):
    Path("my.checkpoint").write_text("earlier state")
    assert cli("train", "inpaint", "--data", "typo", "-o", "my", "--force")[0] == 1
    assert Path("my.checkpoint").read_text() == "earlier state"


def test_diverged_model_is_not_saved(cli, image_directory):
    options = "-o", "my", "--steps=1", "--batch=2", "--rate=1e9"
    status, output = cli("train", "inpaint", "--data", image_directory, *options)
    assert status == 1
    assert "learning rate" in output
    assert not Path("my").exists()


def test_estimator_is_rejected_as_init(cli):
    trapfold.DeepDictionaryLearning(3, max_iter=1).fit(np.eye(4)).save("other")
    output = cli("train", "inpaint", "--data", ".", "-o", "my", "--init", "other")[1]
    assert "is a model for 'dictionary'" in output


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("evaluate inpaint --data . --damage rain", "like pixels:PERCENT"),
        ("train sing --data . -o out", "got task='sing'"),
        ("train inpaint --data . -o out --steps 0", "got steps=0"),
        ("train inpaint --data . -o out --scheme rk4", "got scheme='rk4'"),
        ("train inpaint --data . -o out --init inpaint --scheme euler", "leave out --scheme"),
        ("train inpaint --data . -o out --init inpaint --layers 1", "can only add"),
        ("train inpaint --data . -o out --init inpaint --widths 8 8 8", "can only add"),
        ("train inpaint --data . -o out --crop 100", "multiple of 32"),
        ("train sense-speech --data . -o out --crop 64", "does not apply"),
        ("train inpaint --data . -o out --resume", "no checkpoint"),
        ("train inpaint --data . -o photo.png/out", "not a writable directory"),
        ("train inpaint --data photo.png -o out", "two images"),
        ("train inpaint --data . -o out", "small.npy: a training image needs"),
        ("train inpaint --data . -o out --loss objective", "got loss='objective'"),
        ("train inpaint --data . -o .", "file name"),
    ],
)
def test_invalid_command_prints_one_line_and_writes_nothing(cli, photo, command, cause):
    imsave("photo.png", photo)
    np.save("small.npy", np.eye(3))
    status, output = cli(*command.split())
    assert status == 1
    assert output.count("\n") == 1
    assert cause in output
    assert set(Path().rglob("*")) == {Path("photo.png"), Path("small.npy")}


def test_unexpected_value_error_keeps_its_traceback(cli, monkeypatch):
    monkeypatch.setattr("trapfold.weights.list_shipped_models", lambda: int("bug"))
    with pytest.raises(ValueError, match="invalid literal"):
        cli("models")
