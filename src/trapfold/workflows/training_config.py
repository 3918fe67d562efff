"""The options of `trapfold train`, validated."""

import shlex
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any

from trapfold.core.errors import InputError
from trapfold.core.validation import check_choice, check_number
from trapfold.networks.base import TaskModel
from trapfold.tasks.registry import get_model_class, get_spec, load_task_model
from trapfold.tasks.spec import TrainingOptions
from trapfold.training.trainer import Budget

FINE_TUNING_RATE_SCALE = 1 / 12
CROP_SIZES = range(64, 1025, 32)
EXTENDABLE_FIELDS = {"layers", "widths"}


@dataclass(frozen=True)
class TrainingConfig:
    task: str
    data_directories: Sequence[Path]
    budget: Budget
    seed: int
    option_overrides: dict[str, Any] = field(default_factory=dict)
    """The fields of `TrainingOptions` that the user set."""
    model_overrides: dict[str, Any] = field(default_factory=dict)
    """The fields of the model's configuration that the user set."""
    crop_size: int | None = None
    init: str | None = None
    terms: str | None = None
    matrix_path: Path | None = None
    learn_matrix: bool = False
    """A new sensing model without a `matrix_path` always learns its matrix."""

    def __post_init__(self) -> None:
        spec, config_class = get_spec(self.task), get_model_class(self.task).config_class
        check_choice("loss", self.options.loss, spec.losses)
        check_number("rate", self.options.rate)
        names = self.model_overrides.keys()
        fixed = names - EXTENDABLE_FIELDS if self.is_fine_tuning else names & {"prior", "widths"}
        if self.init and fixed:
            raise InputError(f"--init fixes the network, so leave out --{min(fixed)}")
        unsupported = names - {config_field.name for config_field in fields(config_class)}
        if self.crop_size is not None and not spec.has_crop_option:
            unsupported.add("crop")
        if (self.matrix_path or self.learn_matrix) and spec.configure_matrix is None:
            unsupported.add("matrix" if self.matrix_path else "learn-matrix")
        if unsupported:
            raise InputError(f"--{min(unsupported)} does not apply to {self.task}")
        if self.matrix_path and self.learn_matrix:
            raise InputError("--matrix fixes the matrix, so leave out --learn-matrix")
        if self.crop_size is not None and self.crop_size not in CROP_SIZES:
            raise InputError(
                f"--crop must be a multiple of 32 from 64 to 1024, got {self.crop_size}"
            )
        config_class(**self.model_overrides)

    @cached_property
    def initial_model(self) -> TaskModel[Any] | None:
        return load_task_model(self.init, "cpu") if self.init else None

    @property
    def is_fine_tuning(self) -> bool:
        return self.initial_model is not None and self.initial_model.task == self.task

    @property
    def extensions(self) -> dict[str, Any]:
        """The overrides that change the architecture of a model that is fine-tuned."""
        if self.initial_model is None or not self.is_fine_tuning:
            return {}
        config = self.initial_model.config
        return {k: v for k, v in self.model_overrides.items() if v != getattr(config, k, None)}

    @cached_property
    def options(self) -> TrainingOptions:
        options = get_spec(self.task).training_defaults
        if self.is_fine_tuning and not (self.matrix_path or self.extensions):
            options = options._replace(rate=round(options.rate * FINE_TUNING_RATE_SCALE, 6))
        return options._replace(**self.option_overrides)

    @property
    def data_names(self) -> list[str]:
        return [directory.resolve().name for directory in self.data_directories]

    def format_command(self, output_path: Path) -> str:
        """Return the command that repeats the run, with file names instead of paths."""
        options = [("data", name) for name in self.data_names] + [
            ("output", output_path.name),
            ("init", self.init and Path(self.init).name),
            ("matrix", self.matrix_path and self.matrix_path.name),
            *self.model_overrides.items(),
            *asdict(self.budget).items(),
            *self.options._asdict().items(),
            ("crop", self.crop_size),
            ("seed", self.seed),
        ]
        arguments = ["trapfold", "train", self.task]
        for name, value in options:
            if value is not None:
                arguments += [
                    f"--{name}",
                    *map(str, value if isinstance(value, tuple) else [value]),
                ]
        return shlex.join(arguments + ["--learn-matrix"] * self.learn_matrix)
