"""Prints results to stdout."""

import io
import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, TextIO

import typer

from curation.text import names

JsonObjectOption = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
JsonLinesOption = Annotated[bool, typer.Option("--json", help="Print JSON Lines.")]


def print_results(*results: object) -> None:
    """Print and flush each of `results` on its own lines, with control characters escaped."""
    for result in results:
        print(*map(names.escape_for_terminal, str(result).split("\n")), sep="\n", flush=True)


def print_records(rows: Iterable[Mapping[str, Any]], columns: Sequence[str], as_json: bool) -> None:
    """Print `rows` as JSON Lines, or else their `columns` separated by tabs."""
    for row in rows:
        print(json.dumps(row) if as_json else "\t".join(_format_cell(row[column]) for column in columns))


def get_csv_stream() -> TextIO:
    """Return stdout, set to UTF-8 and to leave line endings as the CSV writer gives them."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="")
    return sys.stdout


def _format_cell(value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return f"{value:.2f}"
    return names.escape_for_terminal(str(value))
