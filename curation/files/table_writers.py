"""Writes tables as CSV that is safe to open in a spreadsheet, and as Parquet."""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TextIO

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "\n", "\uff1d", "\uff0b", "\uff0d", "\uff20")


def escape_formula(value: object) -> object:
    """Prefix an apostrophe to text that a spreadsheet would evaluate. Escaped text gets another, to stay distinct."""
    return f"'{value}" if isinstance(value, str) and value.lstrip("' ").startswith(_FORMULA_PREFIXES) else value


def unescape_formula(text: str) -> str:
    """Reverse `escape_formula`. Text whose apostrophe a spreadsheet has removed is unchanged."""
    return text[1:] if text.startswith("'") and escape_formula(text[1:]) == text else text


def write_csv(file: TextIO, schema: Any, batches: Iterable[Any]) -> None:
    """Write the header of the Arrow `schema` and the rows of the record `batches` to `file`.

    Null is an empty cell, a Boolean is `true` or `false`, and the items of a list are separated by spaces.
    """
    writer = csv.writer(file)
    writer.writerow(map(escape_formula, schema.names))
    for batch in batches:
        writer.writerows(zip(*(map(_format_cell, column.to_pylist()) for column in batch.columns), strict=True))


def write_parquet(path: Path, schema: Any, batches: Iterable[Any]) -> None:
    """Write the Arrow record `batches` to `path`, each as one row group."""
    import pyarrow.parquet

    with pyarrow.parquet.ParquetWriter(path, schema, compression="zstd") as writer:
        for batch in batches:
            writer.write_batch(batch)


def _format_cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    return escape_formula(" ".join(map(str, value)) if isinstance(value, list) else value)
