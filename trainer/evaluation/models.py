"""The models that a command can name: dlib's descriptor, an ONNX file, or a run."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from curation.errors import FacemillError
from curation.faces import model_registry
from curation.faces.embedding import embedders
from curation.files import run_records
from curation.runtime.progress import print_notice
from trainer import runs

THRESHOLD_KEY = "facemill.threshold"
"""ONNX metadata: the cosine from which two faces match."""
EMBEDDER_KEY = "facemill.embedder"
"""A relation model's metadata: `embedders.get_model_name` of the file whose features it takes."""

_DLIB_THRESHOLD = 0.91
"""The most accurate on bare pairs of LFW people who are not in its test view."""


def resolve_model(name: str, get_run_directory: Callable[[str], Path]) -> str:
    """Resolve a built-in name, an ONNX file, a run directory or a run name to "dlib" or an ONNX path.

    `get_run_directory` is called only if `name` is a run name.
    """
    if name == embedders.DLIB_MODEL_NAME:
        return name
    path = model_registry.locate_embedder(name)
    if path.is_file():
        return str(path.resolve())
    if not runs.is_run_directory(path):
        if path.suffix.lower() == ".onnx" or len(path.parts) > 1:
            raise FacemillError(
                f"There is no model at {name}. Give an ONNX file, a run's name, or one of "
                f"{', '.join(embedders.BUILT_IN_MODEL_NAMES)}."
            )
        path = get_run_directory(name)
    run = runs.read(path)
    model = run.model
    if model is None:
        raise FacemillError(f"The run {run.name} is {run.state}, and has no model yet. Train it to its end first.")
    return str(model.resolve())


@dataclass(frozen=True)
class Origin:
    """How a model was trained, as far as Facemill trained it."""

    lineage: list[run_records.LineageEntry]
    record: run_records.RunRecord | None = None
    """None for a file outside its run directory."""
    kept_start: bool = False


def read_origin(model: str) -> Origin:
    """Read the training lineage of `model` ("dlib" or an ONNX path) from its run record or ONNX metadata."""
    embedder = embedders.load_embedder(model)
    if not isinstance(embedder, embedders.OnnxEmbedder):
        return Origin([])
    record = run_records.try_read_record(Path(model).absolute().parent)
    if record and record.dataset_hash == embedder.metadata.get(run_records.DATASET_KEY):
        return Origin(run_records.get_lineage(record), record, bool(record.result and record.result["kept_start"]))
    kept_start = embedder.metadata.get(run_records.KEPT_START_KEY) == "true"
    return Origin(run_records.parse_model_lineage(embedder.metadata), kept_start=kept_start)


def read_threshold(model: str) -> float:
    """Return the cosine similarity at or above which `model` matches two faces."""
    embedder = embedders.load_embedder(model)
    if not isinstance(embedder, embedders.OnnxEmbedder):
        return _DLIB_THRESHOLD
    if THRESHOLD_KEY not in embedder.metadata and embedders.is_third_party_file(model):
        result = embedders.run_self_test(model)
        result.require_pass(model)
        print_notice("The threshold is estimated from sample faces. `facemill evaluate` finds one for your photos.")
        return result.threshold
    try:
        return float(embedder.metadata[THRESHOLD_KEY])
    except (KeyError, ValueError):
        raise FacemillError(
            f"{model} carries no threshold. Find one with `facemill evaluate`, and give it with --threshold."
        ) from None
