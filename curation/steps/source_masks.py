"""Applies the mask flags that sources give, which outrank the mask classifier."""

from sqlalchemy import Connection, select, update

from curation.catalog.tables.analysis import FaceRow
from curation.catalog.tables.collection import Sighting
from curation.enums import MaskKind


def apply_source_masks(connection: Connection) -> None:
    """Set `FaceRow.masked` for the photos that have a flag. If sources disagree, the photo counts as masked."""
    flagged_ids = select(Sighting.photo_id).where(Sighting.photo_id.is_not(None), ~Sighting.gone)
    has_mask = FaceRow.photo_id.in_(flagged_ids.where(Sighting.mask.in_((MaskKind.REAL, MaskKind.DRAWN))))
    has_no_mask = FaceRow.photo_id.in_(flagged_ids.where(Sighting.mask == MaskKind.NONE))
    connection.execute(update(FaceRow).where(has_mask, ~FaceRow.masked).values(masked=True))
    connection.execute(update(FaceRow).where(has_no_mask, ~has_mask, FaceRow.masked).values(masked=False))
