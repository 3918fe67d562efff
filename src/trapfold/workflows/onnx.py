"""Models as ONNX graphs, with dynamic batch and image sizes."""

import copy
import logging
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from trapfold.core.errors import InputError
from trapfold.core.optional_dependencies import import_optional
from trapfold.io.paths import write_atomically
from trapfold.networks.base import Model
from trapfold.solvers.learned import UnfoldedLADMM
from trapfold.tasks.registry import get_spec
from trapfold.tasks.spec import ExportGraph, ExportOptions

OPSET = 18


class _GraphModule(nn.Module):
    def __init__(self, model: Model, function: Callable[..., object]) -> None:
        super().__init__()
        self.model, self.function = model, function

    def forward(self, *inputs: Tensor) -> object:
        return self.function(*inputs)


def export(
    model: Model, path: str | os.PathLike[str], *, grey: bool = False, ratio: float | None = None
) -> None:
    """Write a model as one float32 ONNX file, with dynamic batch and image sizes.

    Parameters
    ----------
    model : Model
        A result of `load`: a solver, or a model that inpaints, denoises or senses images.
    path : str or path-like
        The file to write.
    grey : bool, optional
        Make a colour model take one channel instead of three.
    ratio : float, optional
        The sampling ratio, which a sensing model needs.

    Returns
    -------
    None

    Raises
    ------
    InputError
        If `model` cannot be exported, or `ratio` does not apply to it.
    ImportError
        If the `onnx` extra is not installed.

    Examples
    --------
    >>> trapfold.export(trapfold.UnfoldedLADMM(np.eye(3), layers=1), "solver.onnx")
    """
    import_optional("onnxscript", "onnx")
    if not isinstance(model, Model):
        raise InputError(f"model must be a loaded network, got a {type(model).__name__}")
    options = ExportOptions(grey, ratio)
    build_graph = _build_solver_graph if isinstance(model, UnfoldedLADMM) else _build_task_graph
    model = copy.deepcopy(model).to("cpu")
    graph = build_graph(model, options)

    logger = logging.getLogger("torch.onnx")
    log_level = logger.level
    logger.setLevel(logging.ERROR)  # It lists the torchvision operators that it lacks.
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                _GraphModule(model, graph.function).eval(),
                tuple(graph.examples.values()),
                input_names=list(graph.examples),
                output_names=list(graph.output_names),
                dynamic_shapes=(tuple(graph.dynamic_axes),),
                opset_version=OPSET,
                verbose=False,
            )
    finally:
        logger.setLevel(log_level)
    assert program is not None
    for node in program.model.graph:  # Stack traces, which hold paths of the user's machine.
        node.metadata_props.clear()
    with write_atomically(Path(path)) as temporary:
        program.save(temporary, external_data=False)


def _build_task_graph(model: Any, options: ExportOptions) -> ExportGraph:
    spec = get_spec(model.task)
    if spec.build_export_graph is None:
        raise InputError(f"a model for {model.task!r} cannot be exported")
    if spec.configure_matrix is None:
        _reject_ratio(options)
    return spec.build_export_graph(model.float(), options)


def _build_solver_graph(model: Any, options: ExportOptions) -> ExportGraph:
    if model.layers.matrix is None or not model.is_real:
        raise InputError("only a solver whose A is a real matrix can be exported")
    _reject_ratio(options)
    examples = {"b": torch.ones(2, len(model.layers.matrix))}
    return ExportGraph(model.float().run_exportable, examples, [{0: "batch"}], ("x", "y"))


def _reject_ratio(options: ExportOptions) -> None:
    if options.ratio is not None:
        raise InputError(f"ratio applies to sensing models only, got ratio={options.ratio}")
