"""The training loop."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from time import monotonic

import torch
from rich.console import Console
from rich.progress import Progress
from torch import nn

from trapfold.core.distributed import broadcast_scalar, get_process_group_info
from trapfold.core.errors import InputError
from trapfold.core.validation import check_number
from trapfold.training.checkpoint import Checkpoint, History
from trapfold.training.learner import Learner
from trapfold.training.losses import Batch
from trapfold.training.rollback import Rollback

WARMUP_STEP_COUNT = 50
DECAY_FRACTION = 0.8  # The learning rate falls linearly to zero over this last part of the budget.
# The host waits for the device only at a report.
REPORT_STEP_COUNT = 25
REPORT_SECONDS = 5.0
CHECKPOINT_SECONDS = 30.0
VALIDATION_SECONDS = 20.0
MAX_ROLLBACK_COUNT = 4
ROLLBACK_RATE_SCALE = 0.5


@dataclass(frozen=True)
class Budget:
    """How long to train: in minutes or in steps, whichever ends first."""

    minutes: float | None = None
    steps: int | None = None

    def __post_init__(self) -> None:
        limits = {name: limit for name, limit in asdict(self).items() if limit is not None}
        if not limits:
            raise InputError("a budget needs minutes or steps, got neither")
        for name, limit in limits.items():
            check_number(name, limit)

    def get_spent_fraction(self, history: History) -> float:
        time_fraction = history.seconds / 60 / (self.minutes or math.inf)
        return max(time_fraction, history.steps / (self.steps or math.inf))


def train(
    model: nn.Module,
    build_batch: Callable[[int], Batch],
    learner: Learner,
    budget: Budget,
    *,
    validate: Callable[[], dict[str, float]],
    checkpoint: Checkpoint | None = None,
    resume: bool = False,
) -> History:
    """Train `model` in place; with `resume`, from the state in `checkpoint`.

    `build_batch` returns a batch on the model's device. It must depend on the step index alone,
    so that a resumed run sees the same data.
    """
    optimizers = learner.optimizers
    history = checkpoint.load(model, optimizers) if checkpoint and resume else History()
    groups = [(group, group["lr"]) for optimizer in optimizers for group in optimizer.param_groups]
    if not history.scores:
        history.scores.append((0, validate()))
    start_time = monotonic() - history.seconds
    checkpoint_time = report_time = history.seconds
    validation_time = history.seconds + VALIDATION_SECONDS
    rollback = Rollback(model, optimizers)
    is_first_rank = get_process_group_info().rank == 0
    step_losses = []
    is_done = False

    with Progress(
        console=Console(stderr=True), refresh_per_second=1, disable=not is_first_rank
    ) as progress:
        bar = progress.add_task("training", total=1.0)
        while not is_done:
            for group, base_rate in groups:
                group["lr"] = base_rate * _compute_rate_scale(history, budget)
            step_losses.append(learner.step(build_batch(history.steps)))
            history.steps += 1
            history.seconds = broadcast_scalar(monotonic() - start_time)
            is_done = budget.get_spent_fraction(history) >= 1
            is_overdue = history.seconds - report_time > REPORT_SECONDS
            if not (is_done or is_overdue or len(step_losses) == REPORT_STEP_COUNT):
                continue

            losses, step_losses = torch.stack(step_losses).cpu(), []
            report_time = history.seconds
            if rollback.has_diverged(losses):
                if history.rollback_count == MAX_ROLLBACK_COUNT or (is_done and not history.losses):
                    raise _build_divergence_error(history, checkpoint if checkpoint_time else None)
                rollback.restore_snapshot()
                history.rollback_count += 1
            else:
                rollback.save_snapshot(losses)
                history.losses.append((history.steps, float(losses.mean())))
            if is_done or history.seconds > validation_time:
                history.scores.append((history.steps, validate()))
                now = monotonic() - start_time  # Validation takes at most a twentieth of the time.
                validation_time = now + max(VALIDATION_SECONDS, now / 8, 20 * (now - report_time))
            if (
                checkpoint
                and not is_done
                and history.seconds - checkpoint_time >= CHECKPOINT_SECONDS
            ):
                if is_first_rank:
                    checkpoint.save(model, optimizers, history)
                checkpoint_time = history.seconds
            fraction = budget.get_spent_fraction(history)
            progress.update(bar, completed=fraction, description=_describe_progress(history))
    return history


def _compute_rate_scale(history: History, budget: Budget) -> float:
    warmup = min(1, (history.steps + 1) / WARMUP_STEP_COUNT)
    decay = min(1, (1 - budget.get_spent_fraction(history)) / DECAY_FRACTION)
    return warmup * decay * ROLLBACK_RATE_SCALE**history.rollback_count


def _build_divergence_error(history: History, checkpoint: Checkpoint | None) -> FloatingPointError:
    advice = f"; {checkpoint.path} holds the last good weights" if checkpoint else ""
    return FloatingPointError(
        f"training diverged by step {history.steps}: lower the learning rate{advice}"
    )


def _describe_progress(history: History) -> str:
    fields = [f"step {history.steps}", *(f"loss {loss:.3f}" for _, loss in history.losses[-1:])]
    if scores := history.scores[-1][1].values():
        fields.append(f"validation {sum(scores) / len(scores):.2f}")
    if history.rollback_count:
        fields.append(f"rollbacks {history.rollback_count}")
    return ", ".join(fields)
