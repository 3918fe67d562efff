"""The command line. Commands import what they need when they run, so `--help` is instant."""

import gc
import sys
import warnings
from collections.abc import Callable

import typer

from trapfold.cli import (
    ct,
    demo,
    denoise,
    evaluate,
    export,
    inpaint,
    matrix,
    models,
    mri,
    recover,
    sense,
    sharpen,
    train,
)
from trapfold.cli.common import USER_ERRORS, report_error, report_warning, stdout

app = typer.Typer(
    help="Recover damaged or undersampled signals with small, fast unfolded networks.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
COMMANDS: dict[str, Callable[..., None]] = {
    "demo": demo.run_demo,
    "inpaint": inpaint.run_inpaint,
    "denoise": denoise.run_denoise,
    "deblur": sharpen.run_deblur,
    "upscale": sharpen.run_upscale,
    "sense": sense.run_sense,
    "recover": recover.run_recover,
    "matrix": matrix.run_matrix,
    "mri": mri.run_mri,
    "ct": ct.run_ct,
    "train": train.run_train,
    "evaluate": evaluate.run_evaluate,
    "export": export.run_export,
    "models": models.run_models,
}
for name, command in COMMANDS.items():
    app.command(name)(command)


@app.callback(invoke_without_command=True)
def _print_version(
    version: bool = typer.Option(False, "--version", help="Print the version."),
) -> None:
    if version:
        from importlib import metadata

        stdout.print(metadata.version("trapfold"))
        raise typer.Exit


def main() -> None:
    gc.set_threshold(100_000)  # Frequent collections slow down the import of PyTorch.
    try:
        with warnings.catch_warnings():
            warnings.showwarning = report_warning
            app(prog_name="trapfold")
    except USER_ERRORS as error:
        report_error(error)
        sys.exit(1)
