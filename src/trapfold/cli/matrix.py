"""`trapfold matrix`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from trapfold.cli.common import Force, Ratio, stdout


def run_matrix(
    output: Annotated[Path, Option("--output", "-o", help="A .npy, .mat or text file.")],
    model: Annotated[str, Argument(help="sense-image, sense-speech or a file.")] = "sense-image",
    ratio: Ratio = None,
    force: Force = False,
) -> None:
    """Write a model's sensing matrix, for use in hardware. By default, all of its rows."""
    from trapfold.io.matrices import write_matrix
    from trapfold.io.paths import check_output_paths

    check_output_paths([output], force)

    from trapfold.tasks.sensing.api import sensing_matrix

    matrix = sensing_matrix(ratio, model=model)
    write_matrix(output, matrix)
    stdout.print(f"wrote {output}: {len(matrix)} rows, {matrix.shape[1]} columns")
