"""Keeps each ONNX embedder's self-test, canonical form and 8-bit form in the user's cache, by the hash of its file.

Reading them does not import onnx, so that workers start faster.
"""

import json
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from curation.errors import FacemillError
from curation.faces import model_registry, onnx_sessions
from curation.faces.align import Alignment
from curation.faces.embedding import model_metadata
from curation.faces.embedding.model_metadata import Normalization
from curation.faces.embedding.runtimes import Runtime
from curation.faces.embedding.self_test import SelfTestResult
from curation.files import atomic, hashing

if TYPE_CHECKING:
    from curation.faces.embedding.canonical_model import CanonicalModel

_CACHE_VERSION = 2
"""Increase it when the conversion, the quantization, the self-test or the sample faces change."""
_PROFILE_NAME = "profile.json"
_CANONICAL_NAME = "canonical.onnx"
_QUANTIZED_NAME = "quantized.onnx"
_RUNTIME_NAME = "runtime.txt"


@dataclass(frozen=True)
class ModelProfile:
    """The fields of a `CanonicalModel` other than its graph, and the file's metadata."""

    alignment: Alignment
    source_normalization: Normalization
    self_test: SelfTestResult
    batch_size: int | None
    metadata: dict[str, str]


def compute_file_id(path: Path) -> str:
    """Return "onnx-" and the start of the SHA-256 of the file at `path`."""
    try:
        status = path.stat()
        return _compute_file_id(path, status.st_ino, status.st_size, status.st_ctime_ns)
    except OSError as error:
        raise FacemillError(f"The model {path} cannot be read: {error.strerror}.") from error


def load_profile(path: Path) -> ModelProfile:
    """Return the profile of the model at `path`. The first call for a file converts and self-tests it."""

    def create_profile() -> bytes:
        model = _convert_model(path)
        atomic.write_bytes_atomically(_get_cache_path(path, _CANONICAL_NAME), model.proto.SerializeToString())
        metadata = {entry.key: entry.value for entry in model.proto.metadata_props}
        profile = ModelProfile(model.alignment, model.source_normalization, model.self_test, model.batch_size, metadata)
        return json.dumps(asdict(profile)).encode()

    profile_path = onnx_sessions.ensure_cached_file(_get_cache_filename(path, _PROFILE_NAME), create_profile)
    fields = json.loads(profile_path.read_bytes())
    return ModelProfile(
        model_metadata.deserialize_alignment(json.dumps(fields["alignment"])),
        model_metadata.deserialize_normalization(json.dumps(fields["source_normalization"])),
        SelfTestResult(**fields["self_test"]),
        fields["batch_size"],
        fields["metadata"],
    )


def ensure_canonical_file(path: Path) -> Path:
    """Return the path of the canonical form of the model at `path`."""
    load_profile(path)
    filename = _get_cache_filename(path, _CANONICAL_NAME)
    return onnx_sessions.ensure_cached_file(filename, lambda: _convert_model(path).proto.SerializeToString())


def ensure_fastest_runtime(path: Path) -> tuple[Runtime, Path]:
    """Return the fastest accurate runtime for the model at `path`, and the file that it loads."""
    profile = load_profile(path)
    canonical_path = ensure_canonical_file(path)
    if profile.batch_size:
        return Runtime.ONNXRUNTIME, canonical_path
    quantized_path = _get_cache_path(path, _QUANTIZED_NAME)

    def select_runtime() -> bytes:
        from curation.faces.embedding import runtime_selection

        runtime, model = runtime_selection.select_runtime(canonical_path.read_bytes(), profile.alignment)
        if runtime is Runtime.QUANTIZED:
            atomic.write_bytes_atomically(quantized_path, model)
        return runtime.name.encode()

    selection_path = onnx_sessions.ensure_cached_file(_get_cache_filename(path, _RUNTIME_NAME), select_runtime)
    runtime = Runtime[selection_path.read_text()]
    if runtime is Runtime.QUANTIZED and not quantized_path.is_file():  # deleted from the cache
        selection_path.unlink(missing_ok=True)
        return ensure_fastest_runtime(path)
    return runtime, quantized_path if runtime is Runtime.QUANTIZED else canonical_path


def read_metadata(path: Path) -> dict[str, str]:
    """Return the metadata of the model at `path`, without converting it."""
    if _get_cache_path(path, _PROFILE_NAME).is_file():
        return load_profile(path).metadata
    import onnx

    with onnx_sessions.explain_model_errors(path):
        model = onnx.load(path, "protobuf", load_external_data=False)
    return {entry.key: entry.value for entry in model.metadata_props}


@cache
def _compute_file_id(path: Path, *file_status: int) -> str:
    """`file_status` is part of the cache key, so that a replaced file is hashed again."""
    return "onnx-" + hashing.compute_file_sha256(path)[:16]


def _get_cache_filename(path: Path, name: str) -> str:
    return f"{compute_file_id(path)}-v{_CACHE_VERSION}-{name}"


def _get_cache_path(path: Path, name: str) -> Path:
    return model_registry.get_cache_directory() / _get_cache_filename(path, name)


def _convert_model(path: Path) -> "CanonicalModel":
    from curation.faces.embedding import canonical_model

    return canonical_model.convert_model(path)
