"""`trapfold evaluate`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from trapfold.cli.common import USER_ERRORS, Device, Force, Seed, report_error, stderr, stdout

SCORES_NAME = "scores.json"
LAYERS_CHART_NAME = "layers.png"
COLUMNS = {
    "psnr": ("PSNR (dB)", ".2f"),
    "ssim": ("SSIM", ".4f"),
    "nrmse": ("NRMSE", ".4f"),
    "snr": ("SNR (dB)", ".2f"),
    "mse": ("MSE", ".3e"),
}


def run_evaluate(
    model: Annotated[str, Argument(help="A model file, or a shipped model's name.")],
    data: Annotated[Path, Option(help="A directory of clean images, scans or speech.")],
    damage: Annotated[
        str | None,
        Option(
            help="A degradation such as pixels:50, noise:25, gaussian:1.6, ratio:30 or radial:20.",
            show_default="by task",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="A directory.", show_default="evaluation, or evaluation-2"),
    ] = None,
    seed: Seed = 0,
    device: Device = None,
    force: Force = False,
) -> None:
    """Degrade clean files, restore them and score them. Writes JSON, and a chart of the layers."""
    import json

    import typer
    from rich.progress import track
    from rich.table import Column, Table

    from trapfold.io.paths import (
        check_output_paths,
        choose_output_directory,
        find_input_files,
        open_atomic,
    )
    from trapfold.tasks.registry import load_task_model
    from trapfold.workflows.evaluate import Evaluation

    evaluation = Evaluation(load_task_model(model, device), damage, seed)
    files = find_input_files([data], evaluation.spec.modality.suffixes)
    output_directory = output or choose_output_directory("evaluation", force)
    scores_path, chart_path = output_directory / SCORES_NAME, output_directory / LAYERS_CHART_NAME
    check_output_paths([scores_path, chart_path], force)

    failed = []
    for path, name in track(files, "evaluating", console=stderr, disable=not stderr.is_terminal):
        try:
            evaluation.evaluate_file(path, name.as_posix())
        except USER_ERRORS as error:
            report_error(error)
            failed.append(name.as_posix())
    for label in evaluation.skipped:
        stderr.print(f"{label}: skipped, because it is constant")
    if not evaluation.metrics:
        raise typer.Exit(1)

    columns = (Column(COLUMNS[name][0], justify="right") for name in evaluation.mean_metrics)
    table = Table(Column("file", overflow="fold"), *columns, box=None)
    for label, row in [*evaluation.metrics.items(), ("mean", evaluation.mean_metrics)]:
        table.add_row(label, *(format(value, COLUMNS[name][1]) for name, value in row.items()))
    stdout.print(table, soft_wrap=False)
    stdout.print(evaluation.protocol, soft_wrap=False)
    record = {
        "model": Path(model).name,
        "data": data.resolve().name,
        "protocol": evaluation.protocol,
        "mean": evaluation.mean_metrics,
        "files": evaluation.metrics,
        "skipped": evaluation.skipped,
        "failed": failed,
    }
    with open_atomic(scores_path) as file:
        file.write(json.dumps(record, indent=2).encode() + b"\n")
    evaluation.draw_layers(chart_path)
    stdout.print(f"wrote {scores_path} and {chart_path}")
    if failed:
        raise typer.Exit(1)
