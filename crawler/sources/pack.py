"""An InsightFace `.bin` verification pack. Its images have no names, so as a test source it is matched by face."""

from collections.abc import Collection, Iterator
from pathlib import Path

from crawler.sources import filesystem
from crawler.sources.base import ScanContext, SourceItem
from curation.files.verification_pack import load_pack


def list_items(scan_context: ScanContext) -> Iterator[SourceItem]:
    version = filesystem.get_file_version(scan_context.path)
    for origin in _load_distinct_images(scan_context.path):
        yield SourceItem(origin, version=version)


def read_items(path: Path, origins: Collection[str]) -> Iterator[tuple[str, bytes]]:
    return ((origin, image) for origin, image in _load_distinct_images(path).items() if origin in origins)


def _load_distinct_images(path: Path) -> dict[str, bytes]:
    """Return the encoded images by origin. A pack repeats an image for each of its pairs; only the first is kept."""
    images, _ = load_pack(path)
    origins_by_image: dict[bytes, str] = {}
    for index, image in enumerate(images):
        origins_by_image.setdefault(image, f"{path}/{index}")
    return {origin: image for image, origin in origins_by_image.items()}
