"""Reads what sources say about their photos: split, group, mask, alignment, box, and their own path and label."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import Connection, Select, func, select

from curation.catalog.tables.collection import Sighting, Source, Tag
from curation.enums import MaskKind, SplitKind

BOX_COLUMNS = (Tag.box_left, Tag.box_top, Tag.box_right, Tag.box_bottom)
SOURCE_ROOT = func.coalesce(func.nullif(Source.options["images"].as_string(), ""), Source.location)
"""The path that a source's origins are relative to: a label file's `--images`, or else the source's location."""


class SourceBox(NamedTuple):
    """The box that a source gives for a tagged face, in pixels of the upright photo, or in fractions of its size."""

    left: float
    top: float
    right: float
    bottom: float

    def to_pixels(self, width: int, height: int) -> "SourceBox":
        """Return the box in pixels of a photo of that size. A box that ends within 2 is in fractions."""
        if max(self.right, self.bottom) > 2:
            return self
        return SourceBox(self.left * width, self.top * height, self.right * width, self.bottom * height)


@dataclass(frozen=True, slots=True)
class SourceAnnotation:
    """What a source says about one tag. None means that it does not say."""

    tag_id: int
    sighting_id: int
    source_id: int
    photo_id: int | None
    person_id: int | None
    path: str
    """The path as a label file spells it; else relative to the source's directory or archive; else the origin."""
    label: str | None
    """The label as the source spells it, before any table of names is applied."""
    line_number: int | None
    """The line of the label file, or its row if it has no lines, from 1."""
    split: str | None
    """The split as the source names it."""
    split_kind: SplitKind | None
    group: str | None
    mask: MaskKind | None
    is_aligned: bool
    box: SourceBox | None


def iter_annotations(connection: Connection, source_id: int | None = None) -> Iterator[SourceAnnotation]:
    """Stream the annotation of every tag that its source still lists, by tag id. `source_id` selects one source."""
    locations = dict(connection.execute(select(Source.id, Source.location)).all())
    query = _select_annotations()
    if source_id is not None:
        query = query.where(Sighting.source_id == source_id)
    for row in connection.execute(query.execution_options(yield_per=10_000)):
        yield SourceAnnotation(
            tag_id=row.id,
            sighting_id=row.sighting_id,
            source_id=row.source_id,
            photo_id=row.photo_id,
            person_id=row.person_id,
            path=row.listed_path or row.origin.removeprefix(f"{locations[row.source_id]}/"),
            label=row.label,
            line_number=row.line_number,
            split=row.split,
            split_kind=row.split_kind,
            group=row.group,
            mask=row.mask,
            is_aligned=row.is_aligned,
            box=None if row.box_left is None else SourceBox(row.box_left, row.box_top, row.box_right, row.box_bottom),
        )


def _select_annotations() -> Select[*tuple[Any, ...]]:
    tag_columns = (Tag.id, Tag.sighting_id, Tag.person_id, func.coalesce(Tag.listed_label, Tag.text).label("label"))
    origin_columns = (Sighting.source_id, Sighting.photo_id, Sighting.origin, Sighting.listed_path)
    detail_columns = (Sighting.split, Sighting.split_kind, Sighting.group, Sighting.mask, Sighting.is_aligned)
    query = select(*tag_columns, Tag.line_number, *BOX_COLUMNS, *origin_columns, *detail_columns)
    return query.select_from(Tag).join(Sighting).where(~Sighting.gone).order_by(Tag.id)
