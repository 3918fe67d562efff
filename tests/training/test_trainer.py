import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import trapfold
from tests.helpers.evaluation import estimate_all_depths
from trapfold.networks.base import UnfoldedModel
from trapfold.networks.convolutional import ConvolutionalConfig
from trapfold.operators.base import Matrix
from trapfold.optim.penalties import L1
from trapfold.optim.schemes import SCHEMES, Problem
from trapfold.optim.unfolded import Trajectory, Unfolded
from trapfold.signal.metrics import compute_psnr
from trapfold.tasks.inpainting.network import Inpainter
from trapfold.tasks.inpainting.spec import INPAINT
from trapfold.tasks.spec import build_backpropagation
from trapfold.training import losses, trainer
from trapfold.training.checkpoint import Checkpoint
from trapfold.training.datasets.images import ImageDataset
from trapfold.training.losses import Batch
from trapfold.training.optimizer import orthogonalise_matrices
from trapfold.training.trainer import Budget, train
from trapfold.workflows.training_config import TrainingConfig

CPU = torch.device("cpu")
A = torch.randn(10, 20, generator=torch.Generator().manual_seed(0))
A /= torch.linalg.matrix_norm(A, 2)


class SparseModel(UnfoldedModel):
    """Sparse recovery with a learned W: a model that is independent of any task."""

    task = "sparse"

    def __init__(self):
        super().__init__(None)
        self.unfolded = Unfolded(SCHEMES["a-trapezoid"], 3)
        self.weight = nn.Parameter(A.clone())

    def unroll(self, b):
        problem = Problem(Matrix(A), b, L1(0.1), L1())
        return self.unfolded(problem, b.new_zeros(len(b), 20), [Matrix(self.weight)] * 3)


def build_sparse_batch(step):
    rng = np.random.default_rng(step)
    x, y = (torch.tensor(rng.normal(size=(64, n)) * (rng.random((64, n)) < 0.1)) for n in (20, 10))
    return Batch(x.float() @ A.T + y.float(), x.float(), y.float())


def build_image_batch(step):
    rng = np.random.default_rng(step)
    return INPAINT.simulate_batch(torch.tensor(rng.random((2, 3, 16, 16))).float(), rng)


def build_small_inpainter():
    torch.manual_seed(0)
    return Inpainter(ConvolutionalConfig(layers=1, widths=(16,), blocks=(1,)))


def run_training(model, build_batch, step_count, loss=losses.compute_log_error, **options):
    learner, budget = build_backpropagation(model, loss, 0.05), Budget(steps=step_count)
    return train(model, build_batch, learner, budget, validate=lambda: {"": 0}, **options)


def test_losses_match_hand_calculation():
    problem = Problem(Matrix(torch.tensor([[2.0]])), torch.tensor([[10.0]]), L1(0.5), L1())
    one, two, three, four = torch.arange(1.0, 5.0).view(4, 1, 1)
    trajectory = Trajectory(problem, [one, two], [three, three], one)
    batch = Batch((), four, one)
    assert losses.compute_layer_loss(trajectory, batch) == pytest.approx(
        (9 + 4) / 3 + (4 + 4) * 2 / 3
    )
    assert losses.compute_objective_loss(trajectory, Batch(())) == pytest.approx(
        (0.5 + 8) / 3 + (1 + 6) * 2 / 3
    )
    assert losses.compute_log_error(trajectory, batch) == pytest.approx(np.log(4), abs=1e-4)
    with pytest.raises(ValueError, match="needs ground truth"):
        losses.compute_layer_loss(trajectory, Batch(()))


@pytest.mark.parametrize("name", losses.LOSSES)
def test_each_loss_trains_sparse_solver(name):
    def build_batch(step):
        return (
            Batch(build_sparse_batch(step).inputs)
            if name == "objective"
            else build_sparse_batch(step)
        )

    model, loss, held_out_batch = SparseModel(), losses.LOSSES[name], build_batch(10_000)
    before = loss(model.unroll(held_out_batch.inputs), held_out_batch)
    run_training(model, build_batch, 100, loss)
    assert loss(model.unroll(held_out_batch.inputs), held_out_batch) < before - 0.05
    assert not torch.equal(model.unfolded.log_theta, SparseModel().unfolded.log_theta)


def test_resumed_run_equals_uninterrupted_run(tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(trainer, "REPORT_STEP_COUNT", 3)
    checkpoint = Checkpoint(tmp_path / "run.checkpoint", "a run")

    def interrupt_at_step_7(step):
        if step == 7:
            raise KeyboardInterrupt
        return build_image_batch(step)

    def build_resumed_batch(step):
        assert step >= 5
        return build_image_batch(step)

    with pytest.raises(KeyboardInterrupt):
        run_training(build_small_inpainter(), interrupt_at_step_7, 10, checkpoint=checkpoint)
    with pytest.raises(ValueError, match="another run: a run"):
        run_training(
            build_small_inpainter(),
            build_image_batch,
            10,
            checkpoint=Checkpoint(checkpoint.path, "other"),
            resume=True,
        )
    resumed, uninterrupted = build_small_inpainter(), build_small_inpainter()
    run_training(resumed, build_resumed_batch, 10, checkpoint=checkpoint, resume=True)
    run_training(uninterrupted, build_image_batch, 10)
    torch.testing.assert_close(resumed.state_dict(), uninterrupted.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("factor", [torch.nan, 1e6])
def test_divergence_is_rolled_back(factor):
    model = SparseModel()

    def build_batch(step):
        if step == 55:
            model.weight.data.mul_(factor)
        return build_sparse_batch(step)

    history = run_training(model, build_batch, 100)
    assert history.rollback_count == 1
    assert history.losses[-1][1] < history.losses[0][1]


def test_repeated_divergence_stops_and_keeps_finite_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(trainer, "REPORT_STEP_COUNT", 3)
    checkpoint = Checkpoint(tmp_path / "run.checkpoint", "a run")

    def build_batch(step):
        batch = build_sparse_batch(step)
        return batch._replace(x=batch.x * torch.nan) if step >= 10 else batch

    with pytest.raises(FloatingPointError, match="holds the last good weights"):
        run_training(SparseModel(), build_batch, 40, checkpoint=checkpoint)
    history = run_training(
        SparseModel(), build_sparse_batch, 40, checkpoint=checkpoint, resume=True
    )
    assert np.isfinite(history.losses).all()


@pytest.fixture
def clock(monkeypatch):
    """A simulated clock, as a list of durations."""
    durations = []
    monkeypatch.setattr(trainer, "monotonic", lambda: sum(durations))
    return durations


def train_with_clock(clock, budget, validation_seconds):
    """Train with steps of one simulated second."""
    learner = build_backpropagation(model := SparseModel(), losses.compute_log_error, 0.01)
    return train(
        model,
        lambda step: clock.append(1) or build_sparse_batch(step),
        learner,
        budget,
        validate=lambda: clock.append(validation_seconds) or {},
    )


def test_budget_in_minutes_ends_training(clock):
    history = train_with_clock(clock, Budget(minutes=0.25), validation_seconds=0)
    assert history.steps == 15
    assert history.losses[-1][0] == 15


def test_slow_validation_runs_less_often(clock):
    history = train_with_clock(clock, Budget(steps=100), validation_seconds=10)
    assert [step for step, _ in history.scores] == [0, 24, 100]


def test_orthogonalisation_approximates_polar_factor():
    matrices = torch.randn(3, 16, 144, generator=torch.Generator().manual_seed(0))
    u, _, vh = torch.linalg.svd(matrices, full_matrices=False)
    assert torch.linalg.matrix_norm(orthogonalise_matrices(matrices) - u @ vh, 2).max() < 0.35


def test_validation_files_are_excluded_from_training(tmp_path):
    for index in range(45):
        np.save(tmp_path / f"{index}.npy", index + np.eye(16) / 2)
    dataset = ImageDataset([tmp_path, tmp_path])
    held_out, trained = (
        [int(image.max()) for image in part] for part in (dataset.validation, dataset.images)
    )
    assert held_out
    assert sorted(held_out + trained) == list(range(45))


def test_spooled_dataset_gives_same_crops_with_less_memory(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    for index in range(30):
        np.save(tmp_path / f"{index}.npy", rng.integers(0, 99, (201, 201)).astype("BHd"[index % 3]))
    expected = ImageDataset([tmp_path]).sample_crops(
        40, 32, np.random.default_rng(1), colour=False, device=CPU
    )
    monkeypatch.setattr("trapfold.training.datasets.spool.MAX_MEMORY_BYTES", 200_000)
    monkeypatch.setattr("trapfold.training.datasets.spool.CHUNK_BYTES", 200_000)
    tracemalloc.start()
    dataset, (allocated, _) = ImageDataset([tmp_path]), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert allocated < 0.25 * sum(image.nbytes for image in dataset.images)
    assert torch.equal(
        dataset.sample_crops(40, 32, np.random.default_rng(1), colour=False, device=CPU), expected
    )


@pytest.mark.parametrize(
    ("task", "added"),
    [("sense-image", 1), ("mri", 2), ("denoise", 2), ("impulse", 2), ("sharpen", 1)],
)
def test_added_layers_preserve_estimate(photo, task, added):
    model = trapfold.load(task)
    deeper = model.extend_layers(model.config.layers + added)
    before, after = (estimate_all_depths(each, photo[..., :1]) for each in (model, deeper))
    assert len(after) == len(before) + added
    assert compute_psnr(before[-1], after[len(before) - 1]) > 60
    assert compute_psnr(before[-1], after[-1]) > 38


@pytest.mark.parametrize("name", ["gaussian", "sharpen", "mri"])
def test_widened_model_computes_same_function(photo, name):
    model = trapfold.load(Path(__file__).parents[1] / "fixtures" / f"{name}-v1.safetensors")
    widened = model.extend_widths((6, 9))
    assert widened.config.widths == (6, 9)
    before, after = (estimate_all_depths(m, photo[:32, :32, :1] / 255) for m in (model, widened))
    np.testing.assert_allclose(after[-1], before[-1], atol=2e-3)


@pytest.mark.parametrize(("added", "rate"), [(0, 0.0005), (1, 0.006)])
def test_only_new_layers_raise_fine_tuning_rate(added, rate):
    overrides = {"layers": trapfold.load("inpaint").config.layers + added}
    config = TrainingConfig(
        "inpaint", [], Budget(steps=1), 0, init="inpaint", model_overrides=overrides
    )
    assert config.options.rate == rate
