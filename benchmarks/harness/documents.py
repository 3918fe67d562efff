"""Generate the tables of the Markdown pages from the result files.

The lines between `<!-- benchmark NAME [TABLE ...] -->` and `<!-- end benchmark -->` are replaced by
the named tables of benchmark NAME, or by all of its tables.
"""

import re
from pathlib import Path

from benchmarks.harness.results import RESULTS_DIRECTORY, Record, read_records

ROOT_DIRECTORY = Path(__file__).parents[2]
DEFAULT_FLOAT_FORMAT = ".2f"
BLOCK_PATTERN = re.compile(
    r"^(<!-- benchmark (.+?) -->\n).*?^(<!-- end benchmark -->)", re.M | re.S
)


def find_outdated_pages() -> dict[Path, str]:
    """Return the current text of each page whose tables differ from the result files."""
    pages = [ROOT_DIRECTORY / "README.md", *sorted(ROOT_DIRECTORY.glob("docs/**/*.md"))]
    texts = {page: page.read_text(encoding="utf-8") for page in pages}
    return {
        page: updated
        for page, text in texts.items()
        if (updated := BLOCK_PATTERN.sub(_format_block, text)) != text
    }


def format_record(record: Record) -> str:
    """Return a table and its method as Markdown."""
    titles = list(dict.fromkeys(title for row in record["rows"] for title in row))
    lines = [titles, ["---"] * len(titles)] + [
        [_format_cell(row.get(title), record["formats"].get(title)) for title in titles]
        for row in record["rows"]
    ]
    table = "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
    thread_count = record["thread_count"]
    origin = f"Release {record['release']}" if "release" in record else record["date"]
    notes = {
        "Data": record["data"],
        "Protocol": record["protocol"],
        "Peer": record["peer"],
        "Parameters": ", ".join(f"`{key}={value}`" for key, value in record["parameters"].items()),
        "Run": f"{origin}, {record['hardware']}, {thread_count} thread{'s' * (thread_count != 1)}.",
    }
    method = "\n".join(f"- *{label}:* {text}" for label, text in notes.items() if text)
    return f"**{record['title']}**\n\n{table}\n\n{method}"


def _format_cell(value: object, float_format: str | None) -> str:
    if isinstance(value, float):
        return format(value, float_format or DEFAULT_FLOAT_FORMAT)
    return "" if value is None else str(value).replace("|", r"\|")


def _format_block(match: re.Match[str]) -> str:
    opening_marker, arguments, closing_marker = match.groups()
    name, *table_names = arguments.split()
    records = read_records(RESULTS_DIRECTORY / f"{name}.json")
    tables = [format_record(records[key]) for key in table_names or records]
    body = "\n\n".join(tables) or f"Not recorded. Run `python -m benchmarks run {name}`."
    return f"{opening_marker}\n{body}\n\n{closing_marker}"
