"""Finds the ids that crash a worker process, so that the other ids of their batches still complete."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass

from curation.errors import FacemillError

MAX_CRASHES = 3
"""An id fails if it crashes a worker on its own, and has been in at least this many crashes."""
MAX_CONSECUTIVE_CRASHING_IDS = 4
"""This many with no success between them implicate the machine rather than the ids."""


@dataclass(frozen=True)
class Batch:
    ids: Sequence[int]
    crash_count: int = 0
    """The number of worker crashes that these ids have been in."""


@dataclass(frozen=True)
class BatchOutcome:
    batch: Batch
    new_crash_count: int = 0
    """0 if the batch's result is saved, or else how many workers it crashed before the executor gave up."""


def run_with_crash_isolation(
    step_name: str,
    batches: Sequence[Batch],
    run_batches: Callable[[Sequence[Batch]], Generator[BatchOutcome]],
    mark_failed: Callable[[int], None],
    on_progress: Callable[[int], None],
    memory_advice: str,
) -> None:
    """Run `batches`, retry those that crash one id at a time, and call `mark_failed` for each id that keeps crashing.

    `run_batches` runs and saves batches, and must be callable again while it is suspended at a crashed outcome.
    `on_progress` receives the number of ids that have just been saved or marked as failed.
    Raises FacemillError, ending in `memory_advice`, if workers crash regardless of the id; no such id is marked.
    """
    crashing_ids: list[int] = []

    def mark_crashing_ids() -> None:
        while crashing_ids:
            mark_failed(crashing_ids.pop())
            on_progress(1)

    def process_batches(current_batches: Sequence[Batch]) -> None:
        with closing(run_batches(current_batches)) as outcomes:
            for outcome in outcomes:
                ids = outcome.batch.ids
                crash_count = outcome.batch.crash_count + outcome.new_crash_count
                if outcome.new_crash_count == 0:
                    on_progress(len(ids))
                    mark_crashing_ids()  # other ids succeed, so the workers are healthy
                elif len(ids) > 1 or crash_count < MAX_CRASHES:
                    process_batches([Batch([item_id], crash_count) for item_id in ids])
                else:
                    crashing_ids.extend(ids)
                if len(crashing_ids) >= MAX_CONSECUTIVE_CRASHING_IDS:
                    raise FacemillError(
                        f"Step {step_name!r}: worker processes crashed on {len(crashing_ids)} consecutive ids "
                        f"{crashing_ids}, so they may be out of memory. {memory_advice}"
                    )

    process_batches(batches)
    mark_crashing_ids()
