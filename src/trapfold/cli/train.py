"""`trapfold train`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from trapfold.cli.common import Device, Force, Matrix, Seed, stdout
from trapfold.tasks import KINDS

DEFAULT_MINUTES = 10.0
TASK_DEFAULT = "by task"
LOSS_CHART_SUFFIX = ".loss.png"


def run_train(
    task: Annotated[
        str,
        Argument(help=f"One of {', '.join(KINDS)}."),
    ],
    data: Annotated[list[Path], Option(help="A directory of clean files. May be repeated.")],
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    minutes: Annotated[
        float | None, Option(help="Budget in minutes.", show_default=f"{DEFAULT_MINUTES:g}")
    ] = None,
    steps: Annotated[int | None, Option(help="Budget in steps.")] = None,
    scheme: Annotated[
        str | None,
        Option(help="euler, trapezoid, a-euler or a-trapezoid.", show_default=TASK_DEFAULT),
    ] = None,
    layers: Annotated[
        int | None, Option(help="Unfolded layers.", show_default=TASK_DEFAULT)
    ] = None,
    widths: Annotated[
        tuple[int, int, int] | None,
        Option(help="Channels at each scale of the prior.", show_default=TASK_DEFAULT),
    ] = None,
    prior: Annotated[
        str | None, Option(help="multiscale or transform.", show_default="multiscale")
    ] = None,
    weight: Annotated[
        str | None,
        Option(
            help="A dictionary task's W: fixed, shared or per-layer.", show_default=TASK_DEFAULT
        ),
    ] = None,
    loss: Annotated[
        str | None,
        Option(
            help="last (layer's error), layers (every layer's) or objective.",
            show_default=TASK_DEFAULT,
        ),
    ] = None,
    batch: Annotated[
        int | None, Option(min=1, max=4096, help="Crops in a step.", show_default=TASK_DEFAULT)
    ] = None,
    crop: Annotated[
        int | None, Option(help="A crop's side, in pixels.", show_default=TASK_DEFAULT)
    ] = None,
    rate: Annotated[float | None, Option(help="Learning rate.", show_default=TASK_DEFAULT)] = None,
    init: Annotated[str | None, Option(help="Start from this model: a file or a name.")] = None,
    matrix: Matrix = None,
    learn_matrix: Annotated[
        bool, Option("--learn-matrix", help="With --init: change the sampling matrix too.")
    ] = False,
    terms: Annotated[str | None, Option(help="Terms of the data, for the model's card.")] = None,
    resume: Annotated[
        bool, Option("--resume", help="Continue the interrupted run of the same command.")
    ] = False,
    seed: Seed = 0,
    device: Device = None,
    force: Force = False,
) -> None:
    """Train a model on your own files. Writes the model, and a loss chart beside it."""
    from trapfold.core.devices import choose_device
    from trapfold.core.distributed import open_process_group
    from trapfold.core.rank_info import get_rank_info
    from trapfold.io import figures
    from trapfold.io.paths import check_output_paths
    from trapfold.training.trainer import Budget
    from trapfold.workflows.train import train_model
    from trapfold.workflows.training_config import TrainingConfig

    config = TrainingConfig(
        task,
        data,
        Budget(DEFAULT_MINUTES if minutes is None and steps is None else minutes, steps),
        seed=seed,
        option_overrides=_drop_none(loss=loss, batch=batch, rate=rate),
        model_overrides=_drop_none(
            scheme=scheme, layers=layers, widths=widths, prior=prior, weight=weight
        ),
        crop_size=crop,
        init=init,
        terms=terms,
        matrix_path=matrix,
        learn_matrix=learn_matrix,
    )
    check_output_paths([output], force)
    chart_path = output.with_suffix(LOSS_CHART_SUFFIX)
    check_output_paths([chart_path], force)
    checkpoint_path = Path(f"{output}.checkpoint")
    if resume and not checkpoint_path.exists():
        raise FileNotFoundError(f"{checkpoint_path}: there is no checkpoint to resume from")
    if checkpoint_path.exists() and not resume and not force:
        raise FileExistsError(f"{checkpoint_path}: exists; pass --resume, or --force to restart")

    with open_process_group(choose_device(device)):
        model, history = train_model(config, output, checkpoint_path, resume, device)
    if get_rank_info().rank:
        return
    figures.plot_training(chart_path, history.losses, history.scores)
    initial_scores = history.scores[0][1].values()
    for (name, score), initial in zip(model.card["scores"].items(), initial_scores, strict=True):
        stdout.print(f"{name}: {initial:.2f} dB before, {score:.2f} dB after")
    stdout.print(f"wrote {output} and {chart_path}")


def _drop_none(**options: object) -> dict[str, object]:
    return {name: value for name, value in options.items() if value is not None}
