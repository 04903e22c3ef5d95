"""Measures the blur of faces that were analyzed before the catalog stored it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from sqlalchemy import Connection, bindparam, select, update

from curation.catalog.faces import load_stored_faces
from curation.catalog.tables.analysis import FaceRow
from curation.steps.base import Step
from curation.steps.workers.face_vectors import compute_face_blurs
from curation.store.base import PhotoStore


@dataclass(frozen=True)
class MeasureBlurStep(Step[dict[int, float]]):
    """Fills in `FaceRow.blur` where it is null. A face whose photo is missing from `store` stays pending."""

    name = "measure_blur"
    title = "Measuring blur"
    unit = "faces"
    batch_size = 128

    store: PhotoStore

    def list_pending_ids(self, connection: Connection) -> Sequence[int]:
        return connection.scalars(select(FaceRow.id).where(FaceRow.blur.is_(None)).order_by(FaceRow.id)).all()

    def prepare_batch(self, connection: Connection, ids: Sequence[int]) -> Callable[[], dict[int, float]]:
        return partial(compute_face_blurs, self.store, list(load_stored_faces(connection, ids).values()))

    def save_result(self, connection: Connection, ids: Sequence[int], result: dict[int, float]) -> None:
        if result:
            rows = [{"face_id": face_id, "blur": blur} for face_id, blur in result.items()]
            connection.execute(update(FaceRow).where(FaceRow.id == bindparam("face_id")), rows)

    def mark_failed(self, connection: Connection, crashing_id: int) -> None:
        """Store the highest blur, so that a face that cannot be measured passes no `max_blur` under 1."""
        self.save_result(connection, [crashing_id], {crashing_id: 1})
