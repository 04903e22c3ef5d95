"""Units of work that an executor distributes over processes or machines."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar

from sqlalchemy import Connection


class BatchOperation[Result](ABC):
    """An idempotent function over batches of ids. It does not depend on the executor that runs it."""

    name: ClassVar[str]

    @abstractmethod
    def prepare_batch(self, connection: Connection, ids: Sequence[int]) -> Callable[[], Result]:
        """Return a picklable function that computes the result for `ids` without `connection`."""

    @abstractmethod
    def save_result(self, connection: Connection, ids: Sequence[int], result: Result) -> None:
        """Store `result`, after which `ids` are no longer pending."""

    @abstractmethod
    def mark_failed(self, connection: Connection, crashing_id: int) -> None:
        """Mark an id that repeatedly crashes its worker as failed, so that it is no longer pending."""


class Step[Result](BatchOperation[Result]):
    """A batch operation that finds its own pending ids in the catalog."""

    title: ClassVar[str]
    unit: ClassVar[str] = "photos"
    batch_size: ClassVar[int] = 32

    @abstractmethod
    def list_pending_ids(self, connection: Connection) -> Sequence[int]:
        """Return the ids that still need this step."""
