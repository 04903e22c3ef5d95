"""The `folders` format: one directory per person, with LFW's file names."""

from pathlib import Path

from curation.datasets.exports import pairs
from curation.datasets.exports.contents import ExportContents, ExportedSample, FormatSpec, WrittenSamples


def write_directories(directory: Path, contents: ExportContents) -> WrittenSamples:
    for split in contents.rows_by_split:
        yield from write_split(directory, contents, split)
    pairs.write_pairs_file(directory, contents, pairs.sample_pairs(contents))


def write_split(directory: Path, contents: ExportContents, split: str) -> WrittenSamples:
    """Write the samples of `split` in label order, creating each person's directory at their first sample."""
    for record in contents.iter_records(contents.rows_by_split[split]):
        relative_path = format_sample_path(record)
        if record.number == 1:
            (directory / relative_path).parent.mkdir(parents=True)
        (directory / relative_path).write_bytes(record.jpeg)
        yield record, relative_path


def format_sample_path(record: ExportedSample) -> str:
    if (person := record.person) is None:
        return f"unlabeled/{record.key}.jpg"
    return f"{person.split}/{person.directory_name}/{person.directory_name}_{record.number:04}.jpg"


FORMAT = FormatSpec(
    write_directories,
    "`train/` and `holdout/` have one folder per person, and `unlabeled/` has faces without a name. "
    f"{pairs.LAYOUT}\n\n"
    '```python\ntorchvision.datasets.ImageFolder("train")\n```',
    file_pattern="**/*.jpg",
    media_type="image/jpeg",
)
