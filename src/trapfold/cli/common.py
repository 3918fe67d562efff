"""Options and output that the commands share."""

from pathlib import Path
from typing import Annotated

from rich.console import Console
from typer import Argument, Option

from trapfold.core.errors import ConvergenceError, InputError, MissingExtraError

Inputs = Annotated[list[Path], Argument(help="Image files or directories.")]
Output = Annotated[
    str, Option("--output", "-o", metavar="PATH", help="A file, or a directory for several.")
]
Device = Annotated[
    str | None, Option(help="Such as cpu or cuda:0.", show_default="the best one available")
]
ModelFile = Annotated[str | None, Option(help="A model file.", show_default="shipped")]
Ratio = Annotated[float | None, Option(help="Measurements for each value, such as 0.3.")]
Matrix = Annotated[Path | None, Option(help="Your own sampling matrix: .npy, .mat, .csv or .txt.")]
Sigma = Annotated[
    float | None,
    Option(help="The noise's standard deviation, in the file's values.", show_default="estimated"),
]
Force = Annotated[bool, Option("--force", help="Replace existing output files.")]
Seed = Annotated[int, Option(min=0, max=2**32, help="Seed of the random numbers.")]

USER_ERRORS = (
    InputError,
    ConvergenceError,
    MissingExtraError,
    OSError,
    FloatingPointError,
    MemoryError,
)
"""The errors that are reported in one line. Any other is a bug, and keeps its traceback."""

# File names are text, never markup.
stdout = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
stderr = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def report_warning(message: Warning | str, *_: object, **__: object) -> None:
    """Replace `warnings.showwarning`, which also prints a source location and its line of code."""
    stderr.print(f"warning: {message}")


def report_error(error: Exception) -> None:
    stderr.print(f"error: {str(error) or type(error).__name__}")
