"""Steps that compute vectors for faces that are already found."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from sqlalchemy import Connection, delete, insert, select, update

from curation.catalog.faces import load_stored_faces
from curation.catalog.tables.analysis import Analysis, Embedding, FaceRow
from curation.config.settings import DetectorName
from curation.enums import Reason
from curation.steps.analyze import reset_missing_photos
from curation.steps.base import Step
from curation.steps.workers import face_vectors
from curation.steps.workers.face_vectors import FeatureExtractor, VectorsByFace
from curation.store.base import PhotoStore


@dataclass(frozen=True)
class FaceVectorStep(Step[VectorsByFace]):
    """Computes and stores a vector under `model_name` for each of `face_ids` that has none."""

    unit = "faces"

    store: PhotoStore
    model_name: str
    face_ids: Sequence[int]

    @abstractmethod
    def create_extractor(self) -> FeatureExtractor: ...

    def list_pending_ids(self, connection: Connection) -> Sequence[int]:
        if not self.face_ids:
            return []
        embedded_ids = connection.scalars(select(Embedding.face_id).where(Embedding.model == self.model_name))
        return sorted(set(self.face_ids).difference(embedded_ids))

    def prepare_batch(self, connection: Connection, ids: Sequence[int]) -> Callable[[], VectorsByFace]:
        return partial(
            face_vectors.compute_face_vectors,
            self.create_extractor(),
            self.store,
            list(load_stored_faces(connection, ids).values()),
        )

    def save_result(self, connection: Connection, ids: Sequence[int], result: VectorsByFace) -> None:
        rows = [
            {"face_id": face_id, "model": model_name, "vector": vector}
            for face_id, vectors in result.items()
            for model_name, vector in vectors.items()
        ]
        if rows:
            model_names = {row["model"] for row in rows}
            connection.execute(delete(Embedding).where(Embedding.face_id.in_(result), Embedding.model.in_(model_names)))
            connection.execute(insert(Embedding), rows)
        missing_query = select(FaceRow.photo_id).where(FaceRow.id.in_(set(ids).difference(result)))
        reset_missing_photos(connection, connection.scalars(missing_query).all())

    def mark_failed(self, connection: Connection, crashing_id: int) -> None:
        photo_id = connection.scalar(select(FaceRow.photo_id).where(FaceRow.id == crashing_id))
        connection.execute(update(Analysis).where(Analysis.photo_id == photo_id).values(failure=Reason.CRASHED))
        connection.execute(delete(FaceRow).where(FaceRow.photo_id == photo_id))


@dataclass(frozen=True)
class EmbedStep(FaceVectorStep):
    """Embeds faces that analysis did not: after a change of embedder, or when a bystander becomes a candidate."""

    name = "embed"
    title = "Embedding"

    embedder: str

    def create_extractor(self) -> FeatureExtractor:
        return partial(face_vectors.extract_full_face_features, self.embedder, self.model_name)


@dataclass(frozen=True)
class EmbedUpperStep(FaceVectorStep):
    """Embeds faces with their lower half covered, for comparison with masked faces."""

    name = "embed_upper"
    title = "Embedding for masked faces"

    embedder: str

    def create_extractor(self) -> FeatureExtractor:
        return partial(face_vectors.extract_upper_face_features, self.embedder, self.model_name)


@dataclass(frozen=True)
class EmbedTurnedStep(FaceVectorStep):
    """Embeds a second view of turned faces that did not clearly match their person."""

    name = "embed_turned"
    title = "Embedding turned faces"

    embedder: str
    detector: DetectorName

    def create_extractor(self) -> FeatureExtractor:
        return partial(face_vectors.extract_turned_face_features, self.embedder, self.detector, self.model_name)
