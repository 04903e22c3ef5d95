"""Reads and writes a reviewer's changes to the curriculum: the stage order and pins. Stages are numbered from 0."""

from collections.abc import Sequence

from sqlalchemy import Connection, delete, insert, select

from curation.catalog.tables.collection import Photo
from curation.catalog.tables.people import CurriculumPin, StageOrder
from curation.catalog.tables.verdicts import Verdict
from curation.errors import FacemillError


def read_stage_order(connection: Connection, stage_count: int) -> list[int]:
    """Return the stages in training order, by default ascending. Raises if the stored order has another length."""
    stored_order = list(connection.scalars(select(StageOrder.stage).order_by(StageOrder.position)))
    if stored_order and len(stored_order) != stage_count:
        raise FacemillError(
            f"The curriculum was reordered for {len(stored_order)} stages, and freeze.stages is now {stage_count}. "
            "Give a new order with `facemill curriculum --order`, or run `facemill curriculum --reset`."
        )
    return stored_order or list(range(stage_count))


def read_pins(connection: Connection) -> dict[tuple[int, str], int]:
    """Return the pinned stages, keyed by (person id, photo hash). An empty hash pins all of the person's photos."""
    return {(row.person_id, row.sha256): row.stage for row in connection.execute(select(CurriculumPin.__table__))}


def save_stage_order(connection: Connection, order: Sequence[int], stage_count: int) -> None:
    """Replace the training order. `order` must be a permutation of `range(stage_count)`."""
    if sorted(order) != list(range(stage_count)):
        raise FacemillError(
            f"The order must name each of the {stage_count} stages once, from 1 to {stage_count}, "
            f"got {[stage + 1 for stage in order]}."
        )
    rows = [{"position": position, "stage": stage} for position, stage in enumerate(order)]
    connection.execute(delete(StageOrder))
    connection.execute(insert(StageOrder), rows)


def save_pin(connection: Connection, person_id: int, sha256: str, stage: int | None, stage_count: int) -> None:
    """Pin a photo to `stage`. An empty `sha256` means all of the person's photos, and None removes the pin."""
    if stage is not None and not 0 <= stage < stage_count:
        raise FacemillError(f"There is no stage {stage + 1}: the curriculum has stages 1 to {stage_count}.")
    connection.execute(
        delete(CurriculumPin).where(CurriculumPin.person_id == person_id, CurriculumPin.sha256 == sha256)
    )
    if stage is not None:
        connection.execute(insert(CurriculumPin).values(person_id=person_id, sha256=sha256, stage=stage))


def find_pin_key(connection: Connection, tag_id: int) -> tuple[int, str]:
    """Return the (person id, photo hash) that `save_pin` takes for `tag_id`."""
    query = select(Verdict.person_id, Photo.sha256).join(Photo).where(Verdict.tag_id == tag_id)
    row = connection.execute(query).first()
    if row is None or row.person_id is None:
        raise FacemillError(f"Photo {tag_id} is not a curated photo of a named person. `facemill list` gives the ids.")
    return row.person_id, row.sha256


def reset_curriculum(connection: Connection) -> None:
    """Delete the stage order and every pin."""
    connection.execute(delete(StageOrder))
    connection.execute(delete(CurriculumPin))
