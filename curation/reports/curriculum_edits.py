"""Whether a reviewer has changed the curriculum."""

from sqlalchemy import Connection, exists, select

from curation.catalog.tables.people import CurriculumPin, StageOrder


def has_curriculum_edits(connection: Connection) -> bool:
    """Return True if a stage is out of its default order, or a person or photo is pinned."""
    is_reordered = exists().where(StageOrder.stage != StageOrder.position)
    has_pins = select(CurriculumPin.stage).exists()
    return bool(connection.scalar(select(is_reordered | has_pins)))
