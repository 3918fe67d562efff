"""Result tables, and the JSON files that store them."""

import json
import platform
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

RESULTS_DIRECTORY = Path(__file__).parents[1] / "results"

type Record = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Table:
    """One table of a benchmark. `data`, `protocol` and `peer` are whole sentences of Markdown.

    Each row maps column titles to values; an absent key or None is an empty cell. `formats` maps
    the title of a column to the format specification of its floats.
    """

    title: str
    data: str
    protocol: str
    peer: str
    rows: list[dict[str, Any]]
    formats: dict[str, str] = field(default_factory=dict)


def build_record(table: Table, parameters: dict[str, object]) -> Record:
    """Return `table` with the parameters and the environment of this run."""
    import torch

    # NumPy and torch scalars become Python numbers.
    rows = json.loads(json.dumps(table.rows, default=lambda value: value.item()))
    return vars(table) | {
        "rows": rows,
        "parameters": parameters,
        "date": date.today().isoformat(),
        "hardware": torch.cpu.get_capabilities().get("cpu_name") or platform.machine(),
        "thread_count": torch.get_num_threads(),
    }


def read_records(path: Path) -> dict[str, Record]:
    """Return the records of a result file by table name; none if it does not exist."""
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}


def store_record(path: Path, table_name: str, record: Record, table_names: list[str]) -> None:
    """Replace one table of a result file, and keep the other tables of `table_names`."""
    records = read_records(path) | {table_name: record}
    records = {name: records[name] for name in table_names if name in records}
    text = json.dumps(records, indent=1, ensure_ascii=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text + "\n", encoding="utf-8")
