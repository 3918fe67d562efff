"""The state of a training run, and its file."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from trapfold.core.errors import InputError
from trapfold.io.model_file import read_model_file, write_model_file


@dataclass
class History:
    """The progress of a run, with its losses and validation scores by step."""

    steps: int = 0
    seconds: float = 0.0
    rollback_count: int = 0
    losses: list[tuple[int, float]] = field(default_factory=list)
    scores: list[tuple[int, dict[str, float]]] = field(default_factory=list)

    def describe_budget(self, device: torch.device) -> dict[str, Any]:
        """Summarise the run's cost, for a model's card."""
        return {
            "steps": self.steps,
            "minutes": round(self.seconds / 60, 2),
            "device": device.type,
            "threads": torch.get_num_threads(),
        }


@dataclass(frozen=True)
class Checkpoint:
    """A file with weights, optimiser state and history, for the run that `run_id` describes."""

    path: Path
    run_id: str

    def save(self, model: nn.Module, optimizers: list[Optimizer], history: History) -> None:
        tensors = {f"model/{name}": tensor for name, tensor in model.state_dict().items()}
        for optimizer_index, optimizer in enumerate(optimizers):
            for index, state in optimizer.state_dict()["state"].items():
                tensors |= {f"{optimizer_index}/{index}/{key}": state[key] for key in state}
        write_model_file(self.path, tensors, {"run": self.run_id, "history": asdict(history)})

    def load(self, model: nn.Module, optimizers: list[Optimizer]) -> History:
        """Load the file into the model and optimisers."""
        tensors, record = read_model_file(self.path)
        if (run := record.get("run")) != self.run_id:
            raise InputError(f"{self.path}: was written by another run: {run}")
        model.load_state_dict({name: tensors.pop(f"model/{name}") for name in model.state_dict()})
        states = [optimizer.state_dict() for optimizer in optimizers]
        for name, tensor in tensors.items():
            optimizer_index, parameter_index, key = name.split("/")
            state = states[int(optimizer_index)]["state"].setdefault(int(parameter_index), {})
            state[key] = tensor
        for optimizer, state in zip(optimizers, states, strict=True):
            optimizer.load_state_dict(state)
            # Fused kernels assume that a parameter and its state share a memory layout.
            for parameter, moments in optimizer.state.items():
                for key, moment in moments.items():
                    if moment.shape == parameter.shape:
                        moments[key] = parameter.detach().clone().copy_(moment)
        return History(**record["history"])
