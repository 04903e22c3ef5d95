from dataclasses import replace

import pytest
from sqlalchemy import insert, select

from crawler.ingest.sighting_writer import SightingWriter
from crawler.sources.base import SourceItem
from curation.catalog.annotations import SourceBox, iter_annotations
from curation.catalog.tables.collection import Source
from curation.enums import MaskKind, SourceRole, SplitKind
from curation.roster import Roster
from curation.text.splits import classify_split


@pytest.fixture
def write_listing(project):
    """Writes one complete listing of a source at `/in`, and returns its annotations."""
    with project.catalog.write() as connection:
        connection.execute(insert(Source).values(kind="folder", location="/in", role=SourceRole.WEB))
        source = connection.execute(select(Source.__table__)).one()

    def write_listing(*items):
        with project.catalog.read() as connection:
            writer = SightingWriter(project.catalog, source, Roster(connection))
        writer.write_items(items)
        writer.finalize_scan()
        with project.catalog.read() as connection:
            return list(iter_annotations(connection, source.id))

    return write_listing


def test_writer_stores_annotations_and_one_box_per_person(write_listing):
    item = SourceItem("/in/a.jpg", ["Ann"], split="Val", group="Asian", mask=MaskKind.DRAWN, is_aligned=True)
    first, second, plain = write_listing(
        replace(item, listed_path=r".\a.jpg", listed_label="n01", box=SourceBox(1, 2, 30, 40)),
        replace(item, names=["Bob"], box=SourceBox(50, 2, 80, 40)),
        SourceItem("/in/Cy/b.jpg", ["Cy"]),
    )
    assert (first.path, first.label, first.box) == (r".\a.jpg", "n01", (1, 2, 30, 40))
    assert (first.split, first.split_kind, first.group) == ("Val", SplitKind.VALIDATION, "Asian")
    assert (first.mask, first.is_aligned) == (MaskKind.DRAWN, True)
    assert (second.sighting_id, second.label, second.box) == (first.sighting_id, "Bob", (50, 2, 80, 40))
    assert (plain.path, plain.split, plain.mask, plain.is_aligned, plain.box) == ("Cy/b.jpg", None, None, False, None)


def test_writer_updates_annotations_and_keeps_tag_id(write_listing):
    (before,) = write_listing(SourceItem("/in/a.jpg", ["Ann"], split="train"))
    (after,) = write_listing(SourceItem("/in/a.jpg", ["Ann"], split="test", box=SourceBox(1, 2, 3, 4)))
    assert (after.tag_id, after.split_kind, after.box) == (before.tag_id, SplitKind.TEST, (1, 2, 3, 4))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Training Set", SplitKind.TRAIN),
        ("train2017", SplitKind.TRAIN),
        ("holdout", SplitKind.VALIDATION),
        ("test_images", SplitKind.TEST),
        ("unlabeled", SplitKind.UNLABELED),
        ("Val_Kilmer", None),
        ("Dev Patel", None),
        ("0001", None),
    ],
)
def test_classify_split_recognizes_only_split_names(name, expected):
    assert classify_split(name) is expected
