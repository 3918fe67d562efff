"""`trapfold models`."""

from typing import Annotated, Any

from typer import Argument

from trapfold.cli.common import stdout


def run_models(
    files: Annotated[
        list[str] | None, Argument(help="Model files.", show_default="the shipped models")
    ] = None,
) -> None:
    """Describe models: their architecture, training data and its terms, budget and scores."""
    from dataclasses import asdict

    from trapfold.networks.base import Model
    from trapfold.tasks.registry import load
    from trapfold.weights import list_shipped_models

    for name in files or list_shipped_models():
        model = load(name)
        if not isinstance(model, Model):  # A scikit-learn estimator.
            _print_fields({name: {"estimator": type(model).__name__} | model.get_params()})
            continue
        parameter_count = f"{sum(weight.numel() for weight in model.parameters()):,}"
        _print_fields(
            {
                name: {"task": model.task, "weights": parameter_count}
                | asdict(model.config)
                | _summarise_card(model.card)
            }
        )


def _summarise_card(card: dict[str, Any]) -> dict[str, Any]:
    """Replace the nested `init` cards by their total budget, their data and any other terms."""
    earlier_cards = [card]
    while isinstance(earlier_card := earlier_cards[-1].get("init"), dict):
        earlier_cards.append(earlier_card)
    del earlier_cards[0]
    if not earlier_cards:
        return card
    summary: dict[str, Any] = {"runs": len(earlier_cards)}
    for key in ("steps", "minutes"):
        summary[key] = round(sum(run.get("budget", {}).get(key, 0) for run in earlier_cards), 1)
    data = [name for run in earlier_cards for name in run.get("data", ())]
    terms = [run["terms"] for run in earlier_cards if "terms" in run]
    terms = [text for text in terms if text != card.get("terms")]
    for key, values in (("data", data), ("terms", terms)):
        if values:
            summary[key] = list(dict.fromkeys(values))
    return card | {"init": summary}


def _print_fields(fields: dict[str, Any], indent: str = "") -> None:
    for name, value in fields.items():
        if isinstance(value, dict):
            stdout.print(f"{indent}{name}")
            _print_fields(value, indent + "  ")
        else:
            text = ", ".join(map(str, value)) if isinstance(value, list | tuple) else value
            stdout.print(f"{indent}{name}: {text}")
