"""`trapfold export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from trapfold.cli.common import Force, Ratio, stdout
from trapfold.core.errors import InputError


def run_export(
    model: Annotated[str, Argument(help="A model file, or a shipped model's name.")],
    output: Annotated[Path, Option("--output", "-o", help="The .onnx file to write.")],
    grey: Annotated[
        bool, Option("--grey", help="Make a colour model take one channel, not three.")
    ] = False,
    ratio: Ratio = None,
    force: Force = False,
) -> None:
    """Write a model as ONNX, with dynamic batch and image sizes."""
    from trapfold.io.paths import check_output_paths
    from trapfold.tasks.registry import load
    from trapfold.workflows.onnx import export

    if output.suffix.lower() != ".onnx":
        raise InputError(f"--output must end in .onnx, got {output}")
    check_output_paths([output], force)
    export(load(model), output, grey=grey, ratio=ratio)
    stdout.print(f"wrote {output}")
