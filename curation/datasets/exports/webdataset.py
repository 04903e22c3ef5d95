"""The WebDataset format. Shards are shuffled, because readers shuffle only within a small buffer."""

import json
import tarfile
from collections.abc import Iterator
from itertools import chain, count
from pathlib import Path

import numpy as np

from curation.datasets.exports.contents import ExportContents, ExportedSample, FormatSpec, WrittenSamples

MAX_SHARD_SAMPLES = 10_000
MAX_SHARD_BYTES = 1 << 29
_EMPTY_HEADER = tarfile.TarInfo().tobuf(tarfile.USTAR_FORMAT)


def write_webdataset(directory: Path, contents: ExportContents) -> WrittenSamples:
    for split, rows in contents.rows_by_split.items():
        records = contents.iter_records(np.random.default_rng(0).permutation(rows))
        for shard_index, first_record in zip(count(), records):
            yield from _write_shard(directory / f"{split}-{shard_index:06}.tar", chain([first_record], records))


def _write_shard(path: Path, records: Iterator[ExportedSample]) -> WrittenSamples:
    """Consume `records` until the shard is full. This avoids `TarFile`, which keeps every member in memory."""
    with path.open("wb") as file:
        for sample_count, record in enumerate(records, 1):
            members = {
                "jpg": record.jpeg,
                "cls": b"%d" % record.label,
                "json": json.dumps(record.to_json()).encode(),
            }
            for extension, data in members.items():
                header = _build_tar_header(f"{record.key}.{extension}".encode(), len(data))
                file.writelines((header, data, bytes(-len(data) % tarfile.BLOCKSIZE)))
            yield record, f"{path.name}/{record.key}.jpg"
            if sample_count >= MAX_SHARD_SAMPLES or file.tell() >= MAX_SHARD_BYTES:
                break
        file.write(bytes(2 * tarfile.BLOCKSIZE))


def _build_tar_header(name: bytes, size: int) -> bytearray:
    """Return a USTAR header. Calling `TarInfo.tobuf` for each member would take 40% of the export's time."""
    header = bytearray(_EMPTY_HEADER)
    header[: len(name)] = name
    header[124:135] = b"%011o" % size
    header[148:156] = b" " * 8  # the checksum is computed with its own field set to spaces
    header[148:155] = b"%06o\0" % sum(header)
    return header


FORMAT = FormatSpec(
    write_webdataset,
    "`train-*.tar`, `holdout-*.tar` and `unlabeled-*.tar` are shuffled WebDataset shards. A sample is a `.jpg`, a "
    "`.cls` with its label, and a `.json` with its row of `attribution.csv` and its five landmarks.\n\n"
    '```python\nwebdataset.WebDataset(sorted(glob("train-*.tar"))).decode("pil").to_tuple("jpg", "cls")\n```',
    file_pattern="*.tar",
    media_type="application/x-tar",
)
