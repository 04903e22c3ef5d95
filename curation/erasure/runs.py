"""Marks the runs that were trained on erased data, and removes per-person data from their files."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from curation.catalog.tombstones import Tombstones
from curation.errors import FacemillError
from curation.files import atomic
from curation.files.run_records import (
    CHECKPOINT_FILE,
    LOCK_FILE,
    MODEL_CARD_FILE,
    RECORD_FILE,
    TRAINING_DIGESTS_FILE,
    WEIGHT_PREFIXES,
    try_read_record,
)

_NOTICE_PREFIX = "> **Erased data.**"


@contextmanager
def lock_runs(run_directories: Collection[Path]) -> Iterator[None]:
    """Hold each run's training lock, because a run in progress would write its class centers back."""
    with ExitStack() as locks:
        for run_directory in filter(Path.is_dir, run_directories):
            try:
                locks.enter_context(FileLock(run_directory / LOCK_FILE, timeout=2))
            except Timeout:
                raise FacemillError(f"The run {run_directory.name} is training on this data. Stop it first.") from None
        yield


def mark_run_erased(run_directory: Path, date: str, tombstones: Tombstones) -> None:
    """Record the erasure `date` in the run's record and model card, and strip its checkpoint. Idempotent."""
    if not (run_directory / RECORD_FILE).is_file():
        return
    if record := try_read_record(run_directory):
        failure = record.failure and tombstones.redact(record.failure)
        replace(record, erased=record.erased or date, failure=failure).save()
    # A digest would confirm a guessed name. Readers recompute the others from the dataset's successor.
    (run_directory / TRAINING_DIGESTS_FILE).unlink(missing_ok=True)
    atomic.remove_partial_files(run_directory)
    _strip_checkpoint(run_directory / CHECKPOINT_FILE)
    if (run_directory / MODEL_CARD_FILE).is_file():
        _add_card_notice(run_directory / MODEL_CARD_FILE, date)


def _add_card_notice(card_path: Path, date: str) -> None:
    text = card_path.read_text("utf-8")
    if _NOTICE_PREFIX in text:
        return
    title, _, body = text.partition("\n")
    notice = (
        f"{_NOTICE_PREFIX} On {date}, data that this model saw was erased from its project. Its class centres are "
        "gone, but the weights still owe something to that data. Train a new model to be free of it."
    )
    atomic.write_bytes_atomically(card_path, f"{title}\n\n{notice}\n{body}".encode())


def _strip_checkpoint(checkpoint_path: Path) -> None:
    """Keep only the network's weights: class centers, anchors and optimizer state describe individual people."""
    from safetensors import SafetensorError, safe_open
    from safetensors.numpy import save_file

    if not checkpoint_path.exists():
        return
    try:
        with safe_open(checkpoint_path, "numpy") as file:
            tensor_names = file.keys()
            weights = {name: file.get_tensor(name) for name in tensor_names if name.startswith(WEIGHT_PREFIXES)}
    except SafetensorError:
        checkpoint_path.unlink()
        return
    if len(weights) < len(tensor_names):
        with atomic.open_staging_path(checkpoint_path) as temporary_path:
            save_file(weights, temporary_path)
