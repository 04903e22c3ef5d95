"""`export`: writes a frozen dataset in a format that other tools read."""

import json
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from curation.catalog import keyed_hash
from curation.datasets.export_formats import ExportFormat
from curation.datasets.exports import (
    attribution,
    croissant,
    datasheet,
    folders,
    huggingface,
    recordio,
    records,
    webdataset,
)
from curation.datasets.exports.contents import ExportContents, ExportOptions, FormatSpec
from curation.datasets.exports.repeats import read_balance_weights
from curation.datasets.format import FrozenDataset
from curation.errors import FacemillError
from curation.layout import DATA_DIRECTORIES, EXPORT_RECEIPT_FILE
from curation.project import Project
from curation.runtime.progress import track_progress
from curation.text import plurals

FORMATS: dict[str, FormatSpec] = {
    ExportFormat.FOLDERS: folders.FORMAT,
    ExportFormat.WEBDATASET: webdataset.FORMAT,
    ExportFormat.RECORDIO: recordio.FORMAT,
    ExportFormat.HUGGINGFACE: huggingface.FORMAT,
}
VALID_SIZES = range(16, 1025)


@dataclass(frozen=True)
class ExportResult:
    directory: Path
    format: str
    samples: dict[str, int]
    """By split."""
    people: int
    doubtful: int
    """Samples that were excluded because they are pending review."""
    has_repeats: bool = False

    def __str__(self) -> str:
        splits = ", ".join(f"{count:,} {split}" for split, count in self.samples.items())
        excluded_text = f"\n  Left out: {self.doubtful:,} samples that wait for review" if self.doubtful else ""
        total = plurals.format_count(sum(self.samples.values()), "sample")
        header = f"Exported {total} of {plurals.format_person_count(self.people)} as {self.format}: {self.directory}"
        balance = "\n  Balanced by repeating the training faces of scarce groups" if self.has_repeats else ""
        return f"{header}\n  {splits}{excluded_text}{balance}"


def export_dataset(
    project: Project,
    name: str,
    output_directory: Path,
    format: str = "folders",
    *,
    pseudonyms: bool = False,
    groups: bool = False,
    repeats: bool = True,
    size: int | None = None,
    recipient: str | None = None,
    workers: int | None = None,
) -> ExportResult:
    """Write the dataset `name` atomically to `output_directory`, which must be new, empty or this same export.

    `groups` adds each person's group. `size` is the side in pixels of aligned faces, which replace the loose crops.
    `repeats` applies the dataset's balance weights by repeating training faces. `recipient` is recorded in the
    catalog, so that an erasure can list whom to notify.
    """
    if format not in FORMATS:
        raise FacemillError(f"There is no export format {format!r}. The formats are {', '.join(FORMATS)}.")
    if size is not None and size not in VALID_SIZES:
        raise FacemillError(f"--size must be from {VALID_SIZES[0]} to {VALID_SIZES[-1]} pixels, got {size}.")
    # `Path.expanduser` raises RuntimeError for an unknown user.
    output_directory = Path(os.path.expanduser(output_directory)).resolve()  # noqa: PTH111
    with project.lock("export"):
        records.delete_partial_exports(project)
        dataset = FrozenDataset(project.get_dataset_directory(name))
        has_repeats = repeats and len(read_balance_weights(dataset)) > 1
        options = ExportOptions(pseudonyms, groups, size or FORMATS[format].size, has_repeats)
        request = {"dataset_hash": dataset.hash, "format": format, **asdict(options)}
        description = records.ExportDescription(name, dataset.hash, format, pseudonyms, recipient)
        receipt = records.read_receipt(output_directory)
        if {"repeats": False, **receipt.get("request", {})} == request:  # release 0.1 wrote no `repeats`
            records.record_existing_export(project, output_directory, description)
        else:
            _check_output_directory(project, output_directory)
            with (
                _open_staging_directory(project, output_directory, description) as (staging_directory, key),
                closing(ExportContents(dataset, options, key, staging_directory, workers)) as contents,
            ):
                _write_export(staging_directory, contents, FORMATS[format])
                counts = {
                    "samples": contents.counts,
                    "people": len(contents.people),
                    "doubtful": contents.doubtful_count,
                }
                receipt = {"request": request, "result": counts}
                (staging_directory / EXPORT_RECEIPT_FILE).write_text(json.dumps(receipt, indent=2))
        return ExportResult(output_directory, format, **receipt["result"], has_repeats=has_repeats)


def _check_output_directory(project: Project, output_directory: Path) -> None:
    if output_directory.exists() and (not output_directory.is_dir() or any(output_directory.iterdir())):
        raise FacemillError(f"{output_directory} exists and is not empty. Delete it, or choose another directory.")
    if any(output_directory.is_relative_to(project.root / name) for name in DATA_DIRECTORIES):
        raise FacemillError(f"{output_directory} is inside a directory that the project manages. Choose another.")


@contextmanager
def _open_staging_directory(
    project: Project, output_directory: Path, description: records.ExportDescription
) -> Iterator[tuple[Path, bytes]]:
    """Yield the staging directory that is renamed to `output_directory`, and the project's secret key."""
    with project.catalog.write() as connection:
        key = keyed_hash.get_or_create_key(connection)
    try:
        with records.stage_export(project, output_directory, description) as staging_directory:
            yield staging_directory, key
    except OSError as error:
        raise FacemillError(
            f"{output_directory} cannot be written: {error.strerror}. Fix that, or choose another directory."
        ) from error


def _write_export(directory: Path, contents: ExportContents, spec: FormatSpec) -> None:
    if not contents.counts:
        raise FacemillError(f"{contents.name} has no sample to export. Review its faces, and freeze again.")
    with track_progress("Exporting", sum(contents.counts.values()), "samples") as advance:
        value_counts = attribution.write_attribution(directory, contents, spec.write(directory, contents), advance)
    text = spec.format_header(contents) + datasheet.format_datasheet(contents, spec, value_counts)
    (directory / "README.md").write_text(text, "utf-8")
    metadata = croissant.build_croissant_metadata(directory, contents, spec, value_counts)
    (directory / "croissant.json").write_text(json.dumps(metadata, indent=2))
