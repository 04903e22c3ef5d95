"""Embeds aligned faces as unit vectors, with dlib's descriptor or any ArcFace-style ONNX file."""

from functools import cache
from pathlib import Path
from typing import Protocol

import cv2
import numpy as np

from curation.arrays import Floats, Pixels, split_batches
from curation.faces import align, model_registry, onnx_sessions
from curation.faces.align import Alignment
from curation.faces.embedding import gpu_client, model_cache, model_metadata, sample_faces, self_test
from curation.faces.embedding.model_metadata import CANONICAL_NORMALIZATION
from curation.faces.embedding.runtimes import Runtime, create_crop_runner
from curation.faces.embedding.self_test import SelfTestResult
from curation.files import run_records

DLIB_MODEL_NAME = "dlib"
BUILT_IN_MODEL_NAMES = (*model_registry.EMBEDDERS, DLIB_MODEL_NAME)

_BATCH_SIZE = 16
_RUNTIME_SELECTION_FACE_COUNT = 100
"""Timing the float32 runtimes costs as much as about 20 faces, so a shorter job does not."""


class Embedder(Protocol):
    """A face embedding model, and the alignment that its input must have."""

    alignment: Alignment

    def __call__(self, crops: Pixels) -> Floats:
        """Map (n, size, size, 3) aligned crops, with n > 0, to (n, dimension) unit vectors."""


@cache
def load_embedder(model: str, thread_count: int = 1) -> Embedder:
    """Return the cached embedder for `model`, which is one of `BUILT_IN_MODEL_NAMES` or the path of an ONNX file."""
    if model == DLIB_MODEL_NAME:
        return DlibEmbedder(thread_count)
    return OnnxEmbedder(model_registry.locate_embedder(model), thread_count)


@cache
def load_fast_embedder(model: str) -> Embedder:
    """Return `load_embedder(model)`, or a faster form whose embeddings can be compared with that one's."""
    if model == DLIB_MODEL_NAME:
        return load_embedder(model)
    return OnnxEmbedder(model_registry.locate_embedder(model), thread_count=1, is_exact=False)


def get_model_name(model: str) -> str:
    """Return the name under which the embeddings of `model` are stored. It changes with the file's content.

    Release 0.1 fed every file -1 to 1, so a file with another range gets another name, and is embedded again.
    """
    if model == DLIB_MODEL_NAME:
        return DLIB_MODEL_NAME
    path = model_registry.locate_embedder(model)
    file_id = model_cache.compute_file_id(path)
    if not is_third_party_file(model):
        return file_id
    normalization = model_cache.load_profile(path).source_normalization
    if normalization == CANONICAL_NORMALIZATION:
        return file_id
    return f"{file_id}-{normalization.channels.lower()}-{normalization.mean[0]:.0f}-{normalization.std[0]:.0f}"


def run_self_test(model: str) -> SelfTestResult:
    """Return how well `model` tells the sample faces apart. The result for an ONNX file is cached."""
    if model == DLIB_MODEL_NAME:
        return self_test.compute_statistics(load_embedder(model)(sample_faces.render_sample_crops(align.DLIB)))
    return model_cache.load_profile(model_registry.locate_embedder(model)).self_test


def is_third_party_file(model: str) -> bool:
    """Return whether `model` is an ONNX file that Facemill did not export."""
    if model == DLIB_MODEL_NAME:
        return False
    return not _is_run_export(model_cache.read_metadata(model_registry.locate_embedder(model)))


def _is_run_export(metadata: dict[str, str]) -> bool:
    """Return whether `metadata` is that of a run's `model.onnx`, which is in canonical form already."""
    return run_records.DATASET_KEY in metadata and model_metadata.ALIGNMENT_KEY in metadata


def normalize_vectors(vectors: Floats) -> Floats:
    """Scale `vectors` to unit length along the last axis. A zero vector stays zero."""
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12), np.float32)


class DlibEmbedder:
    """dlib's descriptor, quantized to 8 bits and run in onnxruntime."""

    alignment = align.DLIB

    def __init__(self, thread_count: int) -> None:
        path = onnx_sessions.ensure_converted_model(model_registry.DESCRIPTOR, "squares.onnx", _quantize_model)
        self._session = onnx_sessions.create_session(path, thread_count)

    def __call__(self, crops: Pixels) -> Floats:
        outputs = [
            self._session.run(None, {"squares": _pack_pixel_blocks(batch)})[0]
            for batch in split_batches(crops, _BATCH_SIZE)
        ]
        return normalize_vectors(np.concatenate(outputs))


class OnnxEmbedder:
    """Any ArcFace-style ONNX file. With `is_exact` it runs in float32, and otherwise in its fastest runtime.

    Inside `gpu_server.serve_embedders`, it runs on the GPU either way.
    """

    def __init__(self, path: Path, thread_count: int, is_exact: bool = True) -> None:
        self.metadata = model_cache.read_metadata(path)
        with onnx_sessions.explain_model_errors(path):
            if is_exact and _is_run_export(self.metadata):
                self.alignment = model_metadata.deserialize_alignment(self.metadata[model_metadata.ALIGNMENT_KEY])
                batch_size = None
                self._canonical_path = path
            else:
                profile = model_cache.load_profile(path)
                self.alignment = profile.alignment
                batch_size = profile.batch_size
                self._canonical_path = model_cache.ensure_canonical_file(path)
            exact_runtime = Runtime.ONNXRUNTIME, self._canonical_path
            self.runtime, runtime_path = exact_runtime if is_exact else model_cache.ensure_fastest_runtime(path)
            self._run_model = create_crop_runner(self.runtime, runtime_path, batch_size, thread_count)
        self._may_select_runtime = is_exact and thread_count == 1 and not batch_size  # OpenCV keeps to one thread
        self._face_count = 0

    def __call__(self, crops: Pixels) -> Floats:
        outputs = gpu_client.try_run_model(self._canonical_path, self.alignment, crops)
        return normalize_vectors(self._run_on_cpu(crops) if outputs is None else outputs)

    def _run_on_cpu(self, crops: Pixels) -> Floats:
        self._face_count += len(crops)
        if self._may_select_runtime and self._face_count > _RUNTIME_SELECTION_FACE_COUNT:
            from curation.faces.embedding import runtime_selection

            self._may_select_runtime = False
            self.runtime = runtime_selection.select_float_runtime(self._canonical_path.read_bytes(), self.alignment)
            self._run_model = create_crop_runner(self.runtime, self._canonical_path)
        return self._run_model(crops)


def _pack_pixel_blocks(crops: Pixels) -> Pixels:
    """Rearrange (n, size, size, 3) crops to (n, size / 2, size / 2, 12), in which each 2x2 block is one pixel."""
    half_size = crops.shape[1] // 2
    # Two adjacent pixels are three 16-bit values, which OpenCV interleaves with those of the row below.
    row_pairs = np.ascontiguousarray(crops).reshape(-1, 2, half_size, 6).view(np.uint16)
    return cv2.merge([row_pairs[:, 0], row_pairs[:, 1]]).view(np.uint8).reshape(-1, half_size, half_size, 12)


def _quantize_model(source_path: Path) -> bytes:
    from curation.faces.embedding import quantization

    return quantization.quantize_descriptor_model(source_path)
