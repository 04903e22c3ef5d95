"""Embeds a second view of faces in profile, whose landmarks vary between detections."""

import numpy as np

from curation.arrays import Floats, Pixels
from curation.config.settings import DetectorName
from curation.faces import pipeline
from curation.faces.embedding.embedders import Embedder
from curation.faces.face import Face


def embed_turned_faces(embedder: Embedder, detector: DetectorName, faces: list[tuple[Pixels, Face]]) -> Floats:
    """Return one unit vector per face, of its mirrored crop under landmarks averaged over several detections."""
    crops = [
        embedder.alignment.crop_face(pixels, pipeline.stabilize_face(pixels, face, detector)) for pixels, face in faces
    ]
    return embedder(np.ascontiguousarray(np.stack(crops)[:, :, ::-1]))
