"""The Hugging Face ImageFolder format. Paths contain no names, because a word such as `test` would select a split."""

import json
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from curation.datasets.exports.contents import (
    NUMERIC_COLUMNS,
    ExportContents,
    ExportedSample,
    FormatSpec,
    WrittenSamples,
)

_SPLIT_NAMES = {"train": "train", "holdout": "test", "unlabeled": "unlabeled"}
_FILES_PER_DIRECTORY = 5000
_BATCH_SIZE = 1000
_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), list: pa.list_(pa.list_(pa.float64()))}


def write_huggingface(directory: Path, contents: ExportContents) -> WrittenSamples:
    # The schema is explicit, because a column that is empty in one split must have the same type as in the others.
    column_types = NUMERIC_COLUMNS | {"points": list}
    columns = ("file_name", *contents.columns, "points")
    schema = pa.schema([(name, _TYPES[column_types.get(name, str)]) for name in columns])
    for split, rows in contents.rows_by_split.items():
        yield from _write_split(directory / _SPLIT_NAMES[split], contents.iter_records(rows), schema)


def _write_split(split_directory: Path, records: Iterable[ExportedSample], schema: "pa.Schema") -> WrittenSamples:
    split_directory.mkdir()
    with pq.ParquetWriter(split_directory / "metadata.parquet", schema, compression="zstd") as metadata:
        metadata_rows = []
        for index, record in enumerate(records):
            relative_path = f"{index // _FILES_PER_DIRECTORY:04}/{record.key.removeprefix('unlabeled-')}.jpg"
            if index % _FILES_PER_DIRECTORY == 0:
                (split_directory / relative_path).parent.mkdir()
            (split_directory / relative_path).write_bytes(record.jpeg)
            metadata_rows.append({"file_name": relative_path, **record.to_json()})
            yield record, f"{split_directory.name}/{relative_path}"
            if len(metadata_rows) == _BATCH_SIZE:
                metadata.write_table(pa.Table.from_pylist(metadata_rows, schema))
                metadata_rows.clear()
        if metadata_rows:
            metadata.write_table(pa.Table.from_pylist(metadata_rows, schema))


def _format_front_matter(contents: ExportContents) -> str:
    files = [{"split": _SPLIT_NAMES[split], "path": f"{_SPLIT_NAMES[split]}/**"} for split in contents.rows_by_split]
    card = {
        "pretty_name": contents.name,
        "license": "other",
        "license_name": "per-photo",
        "license_link": "attribution.csv",
        "task_categories": ["image-classification", "image-feature-extraction"],
        "configs": [{"config_name": "default", "data_files": files}],
        "extra_gated_prompt": "This dataset holds biometric data. You agree to keep to each photo's licence, and to "
        "delete your copy when its maintainer tells you of an erasure.",
    }
    return "".join(["---\n", *(f"{key}: {json.dumps(value)}\n" for key, value in card.items()), "---\n\n"])


FORMAT = FormatSpec(
    write_huggingface,
    "`train/`, `test/` (the held-out people) and `unlabeled/` each have pictures and a `metadata.parquet` with their "
    "rows of `attribution.csv` and their five landmarks.\n\n"
    '```python\ndatasets.load_dataset("PATH/TO/THIS/FOLDER")\n```',
    file_pattern="**/*.jpg",
    media_type="image/jpeg",
    format_header=_format_front_matter,
)
