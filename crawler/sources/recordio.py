"""An InsightFace RecordIO file with its index, or the directory that contains `train.rec`."""

from collections.abc import Collection, Iterator
from pathlib import Path

from crawler.sources import filesystem
from crawler.sources.base import ScanContext, SourceItem, create_class_namer
from curation.errors import FacemillError, Unusable
from curation.files.recordio import RecordIOReader


def list_items(scan_context: ScanContext) -> Iterator[SourceItem]:
    """Yield each image record, tagged with its class. A negative label means no class."""
    rec_path = _resolve_rec_path(scan_context.path)
    get_class_name = create_class_namer(rec_path.parent if rec_path.stem == "train" else rec_path.with_suffix(""))
    version = filesystem.get_file_version(rec_path)
    with RecordIOReader(rec_path) as records:
        for key in records.list_image_keys():
            origin = f"{rec_path}/{key}"
            try:
                label = records.read_label(key)
            except Unusable as error:
                yield SourceItem(origin, rejection=Unusable(error.reason, error.detail))
            else:
                names = [get_class_name(str(label))] if label >= 0 else []
                yield SourceItem(origin, names, version=version, listed_label=str(label) if names else None)


def read_items(path: Path, origins: Collection[str]) -> Iterator[tuple[str, bytes | Unusable]]:
    rec_path = _resolve_rec_path(path)
    with RecordIOReader(rec_path) as records:
        for key in records.list_image_keys():
            origin = f"{rec_path}/{key}"
            if origin in origins:
                try:
                    yield origin, records.read_record(key).image
                except Unusable as error:
                    yield origin, error


def _resolve_rec_path(path: Path) -> Path:
    if path.is_dir() and not (path / "train.rec").is_file():
        raise FacemillError(f"{path} contains no train.rec. Add the .rec file itself.")
    return path / "train.rec" if path.is_dir() else path
