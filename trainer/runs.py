"""Reads and locks run directories, without importing PyTorch."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypedDict

from filelock import FileLock, Timeout

from curation.enums import EMBEDDER_NAMES
from curation.errors import FacemillError
from curation.files import atomic
from curation.files.run_records import (
    CHECKPOINT_FILE,
    LOCK_FILE,
    METRICS_FILE,
    MODEL_CARD_FILE,
    MODEL_FILE,
    RECORD_FILE,
    RELATION_FILE,
    WEIGHTS_FILE,
    InitKind,
    RunRecord,
    RunState,
    get_init_kind,
)
from curation.text import plurals
from trainer.registry import DLIB_BACKBONE

__all__ = [
    "CHECKPOINT_FILE",
    "KEPT_START_CAVEAT",
    "METRICS_FILE",
    "MODEL_CARD_FILE",
    "MODEL_FILE",
    "RECORD_FILE",
    "RELATION_FILE",
    "UNCHECKED_ANCESTORS_CAVEAT",
    "WEIGHTS_FILE",
    "Run",
    "RunResult",
    "RunState",
    "format_caveats",
    "format_differences",
    "is_run_directory",
    "list_runs",
    "lock_run",
    "read",
    "resolve_init_path",
]

KEPT_START_CAVEAT = (
    "Training did worse on the held-out people than the starting weights, so the model keeps the starting weights: "
    "none of this run's training is in its figures."
)
UNCHECKED_ANCESTORS_CAVEAT = (
    "The training data behind the starting weights is not all on record, and may include held-out people, so the "
    "figures may be too good. Give init a run in its own project, with that run's dataset."
)


class RunResult(TypedDict):
    """The `result` that a finished run stores in `run.json`."""

    holdout: dict[str, Any] | None
    """The fields of the `HoldoutResult` by cosine similarity. None if too few people are held out."""
    relation: dict[str, Any] | None
    """The same by relation score, for a method that has a relation network."""
    kept_start: bool
    """Whether the model has the initial weights, because they were more accurate than the trained ones."""
    excluded_people: int
    """The number of held-out people who were not evaluated, because the run or an ancestor trained on them."""
    unchecked_ancestors: int
    """The number of ancestors whose training data is unknown."""
    threshold: float | None
    """The minimum cosine similarity of a match. None if the dataset has too few pairs to choose one."""


@dataclass(frozen=True)
class Run(RunRecord):
    """A run's `run.json`, with access to its model and its metrics."""

    @property
    def model(self) -> Path | None:
        """The path of the ONNX model, or None unless the run has finished."""
        return self.folder / MODEL_FILE if self.state == RunState.FINISHED else None

    def metrics(self) -> list[dict[str, Any]]:
        """Return the logged records: `step`, `phase`, `loss`, `lr`, `samples_per_second` and the method's metrics."""
        try:
            text = (self.folder / METRICS_FILE).read_text("utf-8")
        except FileNotFoundError:
            return []
        return [json.loads(line) for line in text.split("\n")[:-1]]  # the last line may be half written


def format_caveats(run: RunRecord, result: Mapping[str, Any]) -> list[str]:
    """Return the warnings to display with the metrics in `result`, a `RunResult` of this or an earlier version."""
    caveats = [KEPT_START_CAVEAT] if result.get("kept_start") else []
    if result.get("holdout") and "excluded_people" not in result:
        caveats.append(
            "An earlier version measured this run: its interval may be too narrow, and its bare and masked figures "
            "each have a threshold of their own."
        )
        if run.init_path:
            caveats.append("The run that it started from may have trained on its held-out people.")
    if excluded_count := result.get("excluded_people"):
        caveats.append(
            f"The figures and the threshold leave out {plurals.format_person_count(excluded_count)} of the held-out "
            "split, whom this model or one that it started from trained on."
        )
    if result.get("unchecked_ancestors"):
        caveats.append(UNCHECKED_ANCESTORS_CAVEAT)
    return caveats


def format_differences(compared_runs: Sequence[RunRecord]) -> list[str]:
    """Return the reasons why the stored metrics of `compared_runs` are not comparable, if there are any."""
    differences = []
    has_exclusions = any((run.result or {}).get("excluded_people") for run in compared_runs)
    if len({run.dataset_hash for run in compared_runs}) > 1:
        differences.append("These runs have different datasets, so they may be measured on different people.")
    elif has_exclusions and len({tuple(run.ancestors) for run in compared_runs}) > 1:
        differences.append("These runs started from different weights, so they may be measured on different people.")
    if len({run.settings.get("mirror") for run in compared_runs}) > 1:
        differences.append(
            "Only some of these runs average each face with its mirror image, which changes accuracy without any "
            "training. `facemill evaluate` compares them on equal terms."
        )
    return differences


def is_run_directory(run_directory: Path) -> bool:
    return (run_directory / RECORD_FILE).is_file()


def read(folder: Path) -> Run:
    """Load the run in the directory `folder`. A run whose process was killed is reported as `stopped`.

    Raises FacemillError if `run.json` is missing or damaged.
    """
    run = Run.load(folder)
    if run.state != RunState.RUNNING:
        return run
    try:
        # A live trainer holds the lock throughout. Another reader holds it for less than the timeout.
        with FileLock(folder / LOCK_FILE, timeout=0.03, poll_interval=0.01):
            run = Run.load(folder)
    except Timeout:
        return run
    return replace(run, state=RunState.STOPPED) if run.state == RunState.RUNNING else run


def list_runs(runs_directory: Path) -> list[Run]:
    """Return the runs in `runs_directory`, newest first."""
    runs = [read(path.parent) for path in runs_directory.glob(f"*/{RECORD_FILE}")]
    return sorted(runs, key=lambda run: run.started, reverse=True)


def resolve_init_path(overrides: dict[str, Any], runs_directory: Path) -> dict[str, Any]:
    """Return `overrides` with `init`, a path or the name of a run in `runs_directory`, as a full path.

    The name of a pre-trained model stays as it is, unless a run has that name.
    """
    init_source = overrides.get("init")
    if not isinstance(init_source, str):
        return overrides
    init_path = Path(init_source)
    run_directory = runs_directory / init_source
    if init_source in (DLIB_BACKBONE, *EMBEDDER_NAMES) and not is_run_directory(run_directory):
        return overrides
    is_path = init_path.exists() or (get_init_kind(init_source) != InitKind.RUN and not run_directory.exists())
    return overrides | {"init": str(init_path.resolve() if is_path else run_directory)}


@contextmanager
def lock_run(run_directory: Path) -> Iterator[None]:
    """Hold the run's exclusive write lock, which the operating system releases if the process dies.

    Removes the partial files of an earlier writer. Raises FacemillError if another process holds the lock.
    """
    lock = FileLock(run_directory / LOCK_FILE, timeout=2)
    try:
        lock.acquire()
    except Timeout:
        raise FacemillError(
            f"The run {run_directory.name} is training already. Stop it, or choose another name."
        ) from None
    try:
        atomic.remove_partial_files(run_directory)
        yield
    finally:
        lock.release()
