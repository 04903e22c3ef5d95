"""The format of a run directory: its file names, `run.json`, and the lineage of its weights."""

import json
from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, Self

from safetensors import SafetensorError, safe_open

from curation.enums import EMBEDDER_NAMES
from curation.errors import FacemillError
from curation.files import atomic

RECORD_FILE = "run.json"
METRICS_FILE = "metrics.jsonl"
CHECKPOINT_FILE = "checkpoint.safetensors"
WEIGHTS_FILE = "model.safetensors"
MODEL_FILE = "model.onnx"
INITIAL_GRAPH_FILE = "initial.onnx"
INITIAL_WEIGHTS_FILE = "initial.safetensors"
ARCFACE_TORCH_FILE = "backbone.pth"
RELATION_FILE = "relation.onnx"
MODEL_CARD_FILE = "README.md"
CURVES_FILE = "curves.json"
TRAINING_DIGESTS_FILE = "training_digests.npz"
LOCK_FILE = ".lock"

NETWORK_PREFIX = "network."
WEIGHT_PREFIXES = (NETWORK_PREFIX, "relation.")
"""The checkpoint tensors that describe no individual person or face."""

DATASET_KEY = "facemill.dataset"
"""Model metadata: the hash of the run's dataset."""
LINEAGE_KEY = "facemill.lineage"
"""Model metadata: the run's `LineageEntry` and its ancestors', as a JSON list."""
KEPT_START_KEY = "facemill.kept_start"
"""Model metadata: "true" if the run kept its starting weights."""


class RunState(StrEnum):
    RUNNING = "running"
    STOPPED = "stopped"
    """Interrupted or killed. The same command resumes it."""
    FAILED = "failed"
    FINISHED = "finished"


class InitKind(StrEnum):
    """What the training setting `init` names."""

    RUN = "run"
    """A run's directory, weights or checkpoint."""
    ONNX = "onnx"
    """An ONNX file, or a name in the model registry."""
    PYTORCH = "pytorch"


def get_init_kind(init: str) -> InitKind:
    suffix = "" if Path(init).is_dir() else Path(init).suffix.lower()
    if suffix == ".onnx" or init in EMBEDDER_NAMES:
        return InitKind.ONNX
    return InitKind.PYTORCH if suffix in (".pth", ".pt") else InitKind.RUN


@dataclass(frozen=True)
class LineageEntry:
    """One run in the lineage of a model. A field is None where it was not recorded."""

    dataset_hash: str | None = None
    method: str | None = None


@dataclass(frozen=True)
class RunRecord:
    """Every field but `folder` is a key of `run.json`."""

    folder: Path
    state: RunState
    method: str
    preset: str
    dataset: str
    dataset_hash: str
    settings: dict[str, Any]
    started: str
    """ISO 8601, in UTC."""
    processes: int = 1
    step: int = 0
    total: int = 0
    """0 until the run has been planned."""
    phase: str = ""
    failure: str | None = None
    erased: str | None = None
    """The day on which data that it saw was erased from the project. Such a run never resumes."""
    result: dict[str, Any] | None = None
    """Once finished: `threshold`, `kept_start`, `excluded_people`, `unchecked_ancestors`, and the `HoldoutResult` by
    cosine (`holdout`) and by a webly model's relation score (`relation`). Those two are None without enough held-out
    people."""
    ancestors: list[LineageEntry] = field(default_factory=list)
    """The runs behind `settings["init"]`, parent first. Version 0.1.0 did not record them: use `get_lineage`."""

    @classmethod
    def load(cls, run_directory: Path) -> Self:
        """Raises FacemillError if `run.json` is missing or damaged."""
        path = run_directory / RECORD_FILE
        try:
            fields = json.loads(path.read_bytes())
            fields["state"] = RunState(fields["state"])
            fields["ancestors"] = [LineageEntry(**ancestor) for ancestor in fields.get("ancestors", ())]
            return cls(run_directory, **fields)
        except (FileNotFoundError, NotADirectoryError):
            raise FacemillError(f"There is no run {run_directory.name}. Start one with `facemill train`.") from None
        except (ValueError, TypeError, KeyError) as error:
            raise FacemillError(f"{path} is damaged ({error}). Delete the run and train again.") from error

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def init_path(self) -> Path | None:
        """The run directory or weights file that it started from. A cluster records it relative to the project."""
        init = self.settings.get("init")
        return self.folder.parent.parent / init if init and init not in EMBEDDER_NAMES else None

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name != "folder"}

    def save(self) -> None:
        atomic.write_bytes_atomically(self.folder / RECORD_FILE, json.dumps(self.to_json(), indent=2).encode())


def try_read_record(run_directory: Path) -> RunRecord | None:
    """None if `run.json` is missing, unreadable or damaged."""
    try:
        return RunRecord.load(run_directory)
    except (FacemillError, OSError):
        return None


def read_records(runs_directory: Path) -> dict[Path, RunRecord | None]:
    """Every run under `runs_directory`, by its directory. A damaged record is None."""
    return {path.parent: try_read_record(path.parent) for path in sorted(runs_directory.rglob(RECORD_FILE))}


def find_source_run(source: Path) -> RunRecord | None:
    """Return the run whose directory, model, weights or checkpoint is at `source`, or None."""
    is_run_file = source.name in (MODEL_FILE, WEIGHTS_FILE, CHECKPOINT_FILE, ARCFACE_TORCH_FILE)
    return try_read_record(source.parent if is_run_file else source)


def iter_reachable_runs(record: RunRecord) -> Iterator[RunRecord]:
    """Yield `record`, then its ancestors along `init_path`. A run that started after its child is not its parent."""
    visited = set[Path]()
    current: RunRecord | None = record
    while current and current.folder.resolve() not in visited:
        visited.add(current.folder.resolve())
        yield current
        current = _find_parent(current)


def _find_parent(record: RunRecord) -> RunRecord | None:
    if (source := record.init_path) is None:
        return None
    if not source.exists():
        # The project may have moved since the absolute path was recorded.
        source = record.folder.with_name(
            source.parent.name if source.name in (WEIGHTS_FILE, CHECKPOINT_FILE) else source.name
        )
    parent = find_source_run(source)
    return parent if parent and parent.started <= record.started else None


def get_lineage(record: RunRecord) -> list[LineageEntry]:
    """Return the run's entry, then its ancestors'. A final empty `LineageEntry` means that the rest is unknown."""
    lineage = list[LineageEntry]()
    for run in iter_reachable_runs(record):
        lineage.append(LineageEntry(run.dataset_hash, run.method))
        if run.ancestors or run.init_path is None or get_init_kind(str(run.init_path)) != InitKind.RUN:
            return lineage + run.ancestors
    if run.init_path and run.init_path.is_file():
        return lineage + _read_weights_lineage(run.init_path)
    return [*lineage, LineageEntry()]


def get_source_lineage(source: Path) -> list[LineageEntry]:
    """As `get_lineage`, for a value of `init`: a run directory, or a model file in a run or on its own.

    It is empty for an ONNX or PyTorch file outside a run.
    """
    if record := find_source_run(source):
        return get_lineage(record)
    return _read_weights_lineage(source) if get_init_kind(str(source)) == InitKind.RUN else []


def _read_weights_lineage(source: Path) -> list[LineageEntry]:
    try:
        with safe_open(source / WEIGHTS_FILE if source.is_dir() else source, "numpy") as file:
            return parse_model_lineage(file.metadata() or {}) or [LineageEntry()]
    except (OSError, SafetensorError):
        return [LineageEntry()]


def build_model_metadata(record: RunRecord, kept_start: bool) -> dict[str, str]:
    """Return the metadata that records a model's training, so that it survives a copy out of the run directory."""
    return {
        DATASET_KEY: record.dataset_hash,
        LINEAGE_KEY: json.dumps([asdict(entry) for entry in get_lineage(record)]),
        KEPT_START_KEY: json.dumps(kept_start),
    }


def parse_model_lineage(metadata: dict[str, str]) -> list[LineageEntry]:
    """The inverse of `build_model_metadata`. It is empty for a model that Facemill did not train."""
    if DATASET_KEY not in metadata:
        return []
    try:
        return [LineageEntry(**entry) for entry in json.loads(metadata[LINEAGE_KEY])]
    except (KeyError, ValueError, TypeError):
        return [LineageEntry(metadata[DATASET_KEY]), LineageEntry()]


def find_runs_trained_on(runs_directory: Path, dataset_hashes: Collection[str]) -> list[RunRecord]:
    """The runs that have one of `dataset_hashes` in their lineage."""
    return [
        record
        for record in read_records(runs_directory).values()
        if record and any(entry.dataset_hash in dataset_hashes for entry in get_lineage(record))
    ]


def find_affected_runs(
    runs_directory: Path, affected_hashes: Collection[str], unaffected_hashes: Collection[str]
) -> list[Path]:
    """Return the directories of the runs that an erasure affects, given the hashes of the project's datasets.

    A run whose record is damaged, or whose dataset is in neither collection, cannot be ruled out and is included.
    """
    records_by_directory = read_records(runs_directory)
    run_hashes = {record.dataset_hash for record in records_by_directory.values() if record}
    trained_runs = find_runs_trained_on(runs_directory, run_hashes.difference(unaffected_hashes).union(affected_hashes))
    damaged_directories = [directory for directory, record in records_by_directory.items() if record is None]
    return sorted(damaged_directories + [record.folder for record in trained_runs])
