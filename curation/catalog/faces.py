"""Loads faces and embeddings from the catalog as the records and arrays that the algorithms take."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from sqlalchemy import Connection, Row, Select, select
from sqlalchemy.orm import InstrumentedAttribute

from curation.arrays import Floats
from curation.catalog.database import MAX_IN_LIST_LENGTH, iter_chunks
from curation.catalog.tables.analysis import Embedding, FaceRow
from curation.catalog.tables.collection import Photo
from curation.faces.face import Face
from curation.store.stored_face import StoredFace


def load_stored_faces(connection: Connection, face_ids: Collection[int]) -> dict[int, StoredFace]:
    """Return the faces of `face_ids` that exist, keyed by id."""
    columns = FaceRow.id, Photo.sha256, FaceRow.box, FaceRow.score, FaceRow.points, FaceRow.corners, FaceRow.masked
    stored_faces = {}
    for row in _fetch_by_ids(connection, select(*columns).join(Photo), FaceRow.id, sorted(face_ids)):
        face = Face(row.box, row.score, row.points.reshape(5, 2), row.corners.reshape(5, 2), row.masked)
        stored_faces[row.id] = StoredFace(row.id, row.sha256, face)
    return stored_faces


def load_embeddings_by_face(connection: Connection, model: str, face_ids: Collection[int]) -> dict[int, Floats]:
    """Return the embeddings by `model`, keyed by face id. Faces without one are omitted."""
    query = select(Embedding.face_id, Embedding.vector).where(Embedding.model == model)
    return {row.face_id: row.vector for row in _fetch_by_ids(connection, query, Embedding.face_id, sorted(face_ids))}


def load_embedding_matrix(connection: Connection, model: str, face_ids: Sequence[int]) -> Floats:
    """Return a (len(face_ids), dimension) matrix, with a zero row for each face that `model` has not embedded.

    The dimension is 0 if no face has an embedding.
    """
    matrix = np.zeros((len(face_ids), 0), np.float32)
    for batch_index, batch in enumerate(iter_chunks(face_ids)):
        embeddings = load_embeddings_by_face(connection, model, batch)
        if embeddings and not matrix.shape[1]:
            dimension = len(next(iter(embeddings.values())))
            matrix = np.zeros((len(face_ids), dimension), np.float32)
        for row_index, face_id in enumerate(batch, batch_index * MAX_IN_LIST_LENGTH):
            matrix[row_index] = embeddings.get(face_id, 0)
    return matrix


def _fetch_by_ids(
    connection: Connection, query: Select[*tuple[Any, ...]], column: InstrumentedAttribute[int], ids: Sequence[int]
) -> list[Row[*tuple[Any, ...]]]:
    return [row for batch in iter_chunks(ids) for row in connection.execute(query.where(column.in_(batch)))]
