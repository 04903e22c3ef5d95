"""Finds, measures and embeds the faces of each new photo."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from sqlalchemy import Connection, delete, exists, insert, select, update

from curation.catalog.tables.analysis import Analysis, Embedding, FaceRow
from curation.catalog.tables.collection import FetchStatus, Photo, Sighting
from curation.config.settings import CurateSettings
from curation.enums import Reason
from curation.steps.base import Step
from curation.steps.workers.analysis import AnalysisResult, PhotoAnalysis, analyze_photos
from curation.store.base import PhotoStore

_IS_ALIGNED = exists().where(Sighting.photo_id == Photo.id, Sighting.is_aligned).correlate(Photo)


@dataclass(frozen=True)
class AnalyzeStep(Step[AnalysisResult]):
    """Analyzes each photo that has no `Analysis` row for the configured detector and its sources' alignment."""

    name = "analyse"
    title = "Analysing"
    batch_size = 48

    store: PhotoStore
    settings: CurateSettings
    model_name: str

    def list_pending_ids(self, connection: Connection) -> Sequence[int]:
        is_current = (Analysis.detector == self.settings.detector) & (Analysis.is_aligned == _IS_ALIGNED)
        is_analyzed = exists().where(Analysis.photo_id == Photo.id, is_current)
        has_sighting = exists().where(Sighting.photo_id == Photo.id)
        return connection.scalars(select(Photo.id).where(~is_analyzed, has_sighting).order_by(Photo.id)).all()

    def prepare_batch(self, connection: Connection, ids: Sequence[int]) -> Callable[[], AnalysisResult]:
        photos = connection.execute(select(Photo.id, Photo.sha256).where(Photo.id.in_(ids)).order_by(Photo.id))
        hashes_by_id = dict(photos.all())
        aligned_ids = _read_aligned_ids(connection, ids)
        return partial(analyze_photos, self.store, self.settings, self.model_name, hashes_by_id, aligned_ids)

    def save_result(self, connection: Connection, ids: Sequence[int], result: AnalysisResult) -> None:
        connection.execute(delete(FaceRow).where(FaceRow.photo_id.in_(ids)))
        connection.execute(delete(Analysis).where(Analysis.photo_id.in_(ids)))
        if result.photos:
            aligned_ids = _read_aligned_ids(connection, ids)
            analysis_rows = [
                {"photo_id": photo_id, "detector": self.settings.detector, "is_aligned": photo_id in aligned_ids}
                | analysis._asdict()
                for photo_id, analysis in result.photos.items()
            ]
            connection.execute(insert(Analysis), analysis_rows)
        if result.faces:
            connection.execute(insert(FaceRow), result.faces)
        if result.vectors:
            face_ids = connection.scalars(
                select(FaceRow.id).where(FaceRow.photo_id.in_(ids)).order_by(FaceRow.id)
            ).all()
            rows = [
                {"face_id": face_ids[face_index], "model": model_name, "vector": vector}
                for face_index, vectors in result.vectors.items()
                for model_name, vector in vectors.items()
            ]
            connection.execute(insert(Embedding), rows)
        reset_missing_photos(connection, result.missing_photo_ids)

    def mark_failed(self, connection: Connection, crashing_id: int) -> None:
        result = AnalysisResult({crashing_id: PhotoAnalysis(failure=Reason.CRASHED)})
        self.save_result(connection, [crashing_id], result)


def _read_aligned_ids(connection: Connection, photo_ids: Sequence[int]) -> set[int]:
    return set(connection.scalars(select(Photo.id).where(Photo.id.in_(photo_ids), _IS_ALIGNED)))


def reset_missing_photos(connection: Connection, photo_ids: Sequence[int]) -> None:
    """Mark the sightings of photos that are missing from the store as pending, so that `collect` fetches them."""
    if photo_ids:
        statement = update(Sighting).where(Sighting.photo_id.in_(photo_ids))
        connection.execute(statement.values(status=FetchStatus.PENDING, photo_id=None))
