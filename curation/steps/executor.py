"""The interface through which stages run work. `app.jobs` has its local and Celery implementations."""

from collections.abc import Callable, Generator, Iterable
from typing import Any, Protocol

from curation.steps.base import Step


class Executor(Protocol):
    def run_step(self, step: Step[Any]) -> int:
        """Process every pending id of `step`, and return how many there were.

        Results are saved in batch order, so the catalog's ids do not depend on timing. An id that repeatedly crashes
        its worker is marked as failed, and the rest of its batch is unaffected.
        """

    def map_batches[Batch, Result](
        self, function: Callable[[Batch], Result], batches: Iterable[Batch], max_processes: int
    ) -> Generator[Result]:
        """Yield `function(batch)` in the order of `batches`. Closing the generator cancels the remaining batches.

        `max_processes` is the number of new processes that the work is large enough to be worth starting.
        """
