"""Scoring a model on clean signals, which are degraded and then restored."""

from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from trapfold.io.paths import prefix_errors_with_path
from trapfold.networks.base import TaskModel
from trapfold.signal.metrics import is_constant
from trapfold.tasks.registry import get_spec
from trapfold.tasks.spec import EvaluationResult
from trapfold.training.modalities import Signal


class Evaluation:
    """The metrics of a model under one degradation, for each signal."""

    def __init__(self, model: TaskModel[Any], description: str | None, seed: int) -> None:
        self.model = model
        self.seed = seed
        self.spec = get_spec(model.task)
        self.description = description or self.spec.list_degradations(model)[0]
        self.degradation = self.spec.parse_degradation(model, self.description)
        self.metrics: dict[str, dict[str, float]] = {}
        self.skipped: list[str] = []
        """The constant signals, which have no meaningful metrics."""
        self._first_sample: tuple[Signal, EvaluationResult] | None = None

    @property
    def protocol(self) -> str:
        return (
            f"Degradation: {self.description}, for signal i with the seed ({self.seed}, i). "
            + self.spec.modality.protocol
        )

    @property
    def mean_metrics(self) -> dict[str, float]:
        rows = list(self.metrics.values())
        return {name: fmean(row[name] for row in rows) for name in rows[0]}

    def evaluate_file(self, path: Path, name: str) -> None:
        """Add the metrics of each page of the file `path`."""
        pages = self.spec.modality.read_references(path)
        for page_number, clean in enumerate(pages, 1):
            label = name if len(pages) == 1 else f"{name}, page {page_number}"
            if is_constant(clean):
                self.skipped.append(label)
                continue
            rng = np.random.default_rng([self.seed, len(self.metrics)])
            depths = [None] if self._first_sample else range(self.model.config.layers + 1)
            with prefix_errors_with_path(path):
                result = self.spec.evaluate_sample(self.model, clean, self.degradation, rng, depths)
                self.metrics[label] = self.spec.modality.compute_metrics(
                    clean, result.estimates[-1]
                )
            self._first_sample = self._first_sample or (clean, result)

    def draw_layers(self, path: Path) -> None:
        """Draw the first signal: degraded, initially estimated, after each layer, and clean."""
        assert self._first_sample is not None
        clean, (degraded, estimates) = self._first_sample
        modality = self.spec.modality
        titles = ["degraded", "initial estimate", *(f"layer {k}" for k in range(1, len(estimates)))]
        panels = {
            f"{title}: {modality.compute_score(clean, signal):.2f} dB": signal
            for title, signal in zip(titles, [degraded, *estimates], strict=True)
            if signal is not None
        }
        modality.draw_signals(path, panels | {"original": clean}, clean)
