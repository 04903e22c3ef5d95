"""Embeds the sample faces, which calibrate the label checks where a project has few people."""

import io
from functools import cache

import numpy as np

from curation.faces import onnx_sessions
from curation.faces.embedding import embedders, sample_faces, upper_face
from curation.labels.cohort import SampleEmbeddings

_CACHE_VERSION = 1
"""Increase it when the sample faces or `upper_face.embed_covered_crops` change."""


@cache
def load_sample_embeddings(embedder: str, model_name: str, is_upper_face: bool = False) -> SampleEmbeddings:
    """Return the embeddings of `embedder`, whose `get_model_name` is `model_name`. They are cached on disk."""

    def embed_samples() -> bytes:
        network = embedders.load_fast_embedder(embedder)
        crops = sample_faces.render_sample_crops(network.alignment)
        buffer = io.BytesIO()
        np.save(buffer, upper_face.embed_covered_crops(network, crops) if is_upper_face else network(crops))
        return buffer.getvalue()

    filename = f"{model_name}-v{_CACHE_VERSION}-samples-{'upper' if is_upper_face else 'full'}.npy"
    return SampleEmbeddings(np.load(onnx_sessions.ensure_cached_file(filename, embed_samples)), sample_faces.PERSON_IDS)
