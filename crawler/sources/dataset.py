"""A frozen dataset of any format version."""

from collections.abc import Collection, Iterator
from pathlib import Path

from crawler.sources.base import ScanContext, SourceItem
from crawler.sources.samples import SampleConverter, SampleRecord
from curation.catalog.annotations import SourceBox
from curation.datasets.format import LOCATION_COLUMNS, FrozenDataset, MaskKind, Subset, get_face_key

_COLUMNS = (
    *("key", "label", "name", "group", "split", "subset", "mask"),
    *("photo", "origin", "page", "author", "license", "box"),
)


def list_items(scan_context: ScanContext) -> Iterator[SourceItem]:
    dataset = FrozenDataset(scan_context.path)
    converter = SampleConverter(scan_context)
    for row in dataset.iter_rows(_COLUMNS):
        sample = SampleRecord.from_mapping({**row, "photo_sha256": row["photo"], "url": row["origin"]})
        if item := converter.create_item(_format_origin(scan_context.path, row["key"]), sample):
            item.version = dataset.hash
            item.box = SourceBox(*row["box"].tolist())
            yield item
    converter.report_skipped()


def read_items(path: Path, origins: Collection[str]) -> Iterator[tuple[str, bytes]]:
    dataset = FrozenDataset(path)
    for row in dataset.iter_rows(("key", "mask", "subset", *LOCATION_COLUMNS)):
        origin = _format_origin(path, row["key"])
        if origin in origins and row["mask"] != MaskKind.SYNTHETIC and row["subset"] != Subset.DOUBTFUL:
            yield origin, dataset.read_shard_range(row["shard"], row["offset"], row["length"])


def _format_origin(path: Path, sample_key: str) -> str:
    """The origin omits the sample's label, which an erasure can change."""
    return f"{path}/{get_face_key(sample_key)}.jpg"
