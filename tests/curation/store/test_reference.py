import shutil
import zipfile

import numpy as np
import pytest

from crawler.collect import collect_sources
from crawler.registry.add import add_source
from crawler.settings import CollectSettings
from curation.catalog.annotations import iter_annotations
from curation.catalog.funnel import iter_photo_records
from curation.files import images
from curation.files.recordio import RecordIOWriter
from curation.store.base import PhotoMissingError
from curation.store.reference import ReferenceStore

PHOTOS = [images.encode_jpeg(np.full((16, 16, 3), 60 * index, np.uint8)) for index in range(4)]


def write_source(directory, container):
    """Write `PHOTOS` as two people in a `container`, and return its path."""
    tree = directory / "photos"
    for index, data in enumerate(PHOTOS):
        path = tree / ("Zoë", "Ann")[index % 2] / f"{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    if container == "directory":
        return tree
    if container == "recordio":
        with RecordIOWriter(directory / "faces.rec") as writer:
            for index, data in enumerate(PHOTOS):
                writer.write_record(index, [index % 2], data)
        return directory / "faces.rec"
    if container == "stored_zip":
        with zipfile.ZipFile(directory / "photos.zip", "w") as archive:
            for path in tree.glob("*/*"):
                archive.write(path, path.relative_to(tree))
        return directory / "photos.zip"
    return shutil.make_archive(tree, container, tree)


def collect_digests(project, source):
    project.store = ReferenceStore(project.root / "store")
    add_source(project, str(source))
    collect_sources(project, CollectSettings())
    with project.catalog.read() as connection:
        return [record["sha256"] for record in iter_photo_records(connection)]


@pytest.mark.parametrize(
    ("container", "expected_copy_count"),
    [("directory", 0), ("zip", 0), ("stored_zip", 0), ("tar", 0), ("recordio", 0), ("gztar", len(PHOTOS))],
)
def test_reference_store_copies_only_without_random_access(project, tmp_path, container, expected_copy_count):
    digests = collect_digests(project, write_source(tmp_path, container))
    assert sorted(map(project.store.get, digests)) == sorted(PHOTOS)
    stored_files = [path for path in project.root.rglob("*") if path.is_file()]
    assert sum(path.read_bytes() in PHOTOS for path in stored_files) == expected_copy_count


def test_iter_annotations_gives_recordio_class_numbers_as_labels(project, tmp_path):
    add_source(project, str(write_source(tmp_path, "recordio")))
    with project.catalog.read() as connection:
        assert [annotation.label for annotation in iter_annotations(connection)] == ["0", "1", "0", "1"]


def test_reference_store_delete_keeps_original(project, tmp_path):
    source = write_source(tmp_path, "directory")
    for digest in collect_digests(project, source):
        project.store.delete(digest)
        with pytest.raises(PhotoMissingError):
            project.store.get(digest)
    assert sorted(path.read_bytes() for path in source.glob("*/*")) == sorted(PHOTOS)


def test_reference_store_get_rejects_changed_original(project, tmp_path):
    source = write_source(tmp_path, "directory")
    digest = collect_digests(project, source)[0]
    for path in source.glob("*/*"):
        path.write_bytes(b"changed")
    with pytest.raises(PhotoMissingError):
        project.store.get(digest)
