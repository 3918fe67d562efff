"""Find the benchmarks: the modules that define functions named `tabulate_<table name>`."""

import ast
import importlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness.results import Table

PACKAGE_DIRECTORY = Path(__file__).parents[1]
FUNCTION_PREFIX = "tabulate_"


@dataclass(frozen=True)
class Benchmark:
    module_name: str
    summary: str
    table_names: list[str]

    def import_functions(self, table_names: list[str]) -> dict[str, Callable[..., Table]]:
        module = importlib.import_module(self.module_name)
        return {name: getattr(module, FUNCTION_PREFIX + name) for name in table_names}


def find_benchmarks() -> dict[str, Benchmark]:
    """Parse the modules without importing them, so that listing needs no peer library."""
    benchmarks = {}
    for path in sorted(PACKAGE_DIRECTORY.glob("*/*.py")):
        tree = ast.parse(path.read_text(encoding="utf-8"))
        table_names = [
            node.name.removeprefix(FUNCTION_PREFIX)
            for node in tree.body
            if isinstance(node, ast.FunctionDef) and node.name.startswith(FUNCTION_PREFIX)
        ]
        if table_names:
            summary = (ast.get_docstring(tree) or "").partition("\n")[0]
            module_name = f"benchmarks.{path.parent.name}.{path.stem}"
            benchmarks[f"{path.parent.name}/{path.stem}"] = Benchmark(
                module_name, summary, table_names
            )
    return benchmarks
