"""Lookup of a task's model class and spec by name, and `load` for any model file."""

import os
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from trapfold.core.devices import Device
from trapfold.core.validation import check_choice
from trapfold.io.model_file import read_model_file
from trapfold.io.paths import prefix_errors_with_path
from trapfold.networks.base import Model, TaskModel
from trapfold.tasks import KINDS
from trapfold.tasks.base import resolve_model
from trapfold.weights import build_model, get_stored_task, locate_model

if TYPE_CHECKING:
    from trapfold.dictionary.estimators.base import DeepDictionary
    from trapfold.tasks.spec import TaskSpec


def get_model_class(task: str) -> type[TaskModel[Any]]:
    check_choice("task", task, KINDS)
    return resolve_name(f"trapfold.tasks.{KINDS[task][0]}")


def get_spec(task: str) -> TaskSpec:
    check_choice("task", task, KINDS)
    return resolve_name(f"trapfold.tasks.{KINDS[task][1]}")


def load_task_model(source: str | os.PathLike[str], device: Device) -> TaskModel[Any]:
    """Like `load`, but reject solvers and estimators."""
    return resolve_model(tuple(map(get_model_class, KINDS)), source, device)


# The return type is quoted so that `inspect.signature` works without importing scikit-learn.
def load(source: str | os.PathLike[str], device: Device = "cpu") -> "Model | DeepDictionary":  # noqa: UP037
    """Load a model, a learned solver or a dictionary estimator.

    Parameters
    ----------
    source : str or path-like
        A model file, or the name of a shipped model.
    device : str or torch.device, optional
        Where to put a network. None selects the best device available.

    Returns
    -------
    Model or estimator
        The stored object. A model's `card` describes its training.

    Raises
    ------
    FileNotFoundError
        If `source` does not exist.
    InputError
        If the file is corrupt, or needs the user's own code.

    Examples
    --------
    >>> trapfold.load("inpaint").task
    'inpaint'
    """
    path = locate_model(source)
    tensors, record = read_model_file(path)
    task = get_stored_task(path, record, [*KINDS, "solve", "dictionary"])
    # These two are imported on demand, because scikit-learn and the trainer are slow to import.
    if task == "dictionary":
        from trapfold.dictionary.serialisation import build_estimator

        with prefix_errors_with_path(path):
            return build_estimator(tensors, record)
    if task == "solve":
        from trapfold.solvers.learned import UnfoldedLADMM

        return build_model(UnfoldedLADMM, path, tensors, record, device)
    return build_model(get_model_class(task), path, tensors, record, device)
