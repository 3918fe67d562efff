"""The command line of the benchmarks."""

import inspect
import json
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.harness import discovery, documents, results

app = typer.Typer(
    help="Measure the figures of the manual.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.command("list")
def list_benchmarks() -> None:
    """List the benchmarks and their tables."""
    for name, benchmark in discovery.find_benchmarks().items():
        print(f"{name}: {benchmark.summary}\n    tables: {', '.join(benchmark.table_names)}")


@app.command("run")
def run_benchmark(
    name: Annotated[str, typer.Argument(help="A name from `list`, such as quality/inpainting.")],
    data: Annotated[
        Path,
        typer.Option(
            exists=True, file_okay=False, help="The data sets, laid out as in docs/results.md."
        ),
    ] = Path("data"),
    table: Annotated[
        list[str] | None,
        typer.Option(help="Measure only this table, and keep the others. Repeatable."),
    ] = None,
    parameter: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=JSON",
            help="Set a keyword parameter of the `tabulate_` functions. Repeatable.",
        ),
    ] = None,
    output: Annotated[
        Path, typer.Option(file_okay=False, help="The directory of the result files.")
    ] = results.RESULTS_DIRECTORY,
) -> None:
    """Run one benchmark, print its tables, and store them in OUTPUT/NAME.json."""
    benchmarks = discovery.find_benchmarks()
    _check_choices("NAME", [name], list(benchmarks))
    benchmark = benchmarks[name]
    _check_choices("--table", table or [], benchmark.table_names)
    functions = benchmark.import_functions(table or benchmark.table_names)
    accepted = {key: list(inspect.signature(f).parameters)[1:] for key, f in functions.items()}
    parameters = dict(map(_parse_parameter, parameter or []))
    _check_choices("--parameter", list(parameters), sorted(set().union(*accepted.values())))
    for table_name, tabulate in functions.items():
        arguments = {key: parameters[key] for key in accepted[table_name] if key in parameters}
        record = results.build_record(tabulate(data, **arguments), arguments)
        results.store_record(output / f"{name}.json", table_name, record, benchmark.table_names)
        print(documents.format_record(record), end="\n\n", flush=True)


@app.command("docs")
def update_documents() -> None:
    """Rewrite the tables of the README and the manual from the result files."""
    for path, text in documents.find_outdated_pages().items():
        path.write_text(text, encoding="utf-8")
        print(f"updated {path}")


def _check_choices(option: str, values: list[str], choices: list[str]) -> None:
    if unknown := [value for value in values if value not in choices]:
        raise typer.BadParameter(f"expected one of {choices}, got {unknown}", param_hint=option)


def _parse_parameter(assignment: str) -> tuple[str, object]:
    key, _, value = assignment.partition("=")
    try:
        return key, json.loads(value)
    except json.JSONDecodeError as error:
        message = f"expected NAME=JSON, such as sizes=[256], got {assignment!r}"
        raise typer.BadParameter(message, param_hint="--parameter") from error


if __name__ == "__main__":
    app(prog_name="python -m benchmarks")
