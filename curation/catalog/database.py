"""Connections to the catalog, and its migrations."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import Connection, Engine, inspect, text
from sqlalchemy.exc import DatabaseError

from curation.errors import FacemillError, get_catalog_advice

if TYPE_CHECKING:
    from alembic.config import Config

HEAD_REVISION = "0008"
"""The latest migration. It is a constant so that checking the catalog's revision does not import Alembic."""

MAX_IN_LIST_LENGTH = 10_000


class Catalog(ABC):
    """The interface of the SQLite and PostgreSQL catalogs, and the operations that they share."""

    def __init__(self, engine: Engine, location: str) -> None:
        self.engine = engine
        self.location = location
        """The path or the redacted URL, for messages."""

    @abstractmethod
    def read(self) -> AbstractContextManager[Connection]:
        """Return a connection that sees one consistent snapshot, and blocks no writer."""

    @abstractmethod
    def write(self) -> AbstractContextManager[Connection]:
        """Return a transaction that commits when the block ends. Keep it short: other writers wait for it."""

    @abstractmethod
    def close(self) -> None:
        """Close the pooled connections."""

    @abstractmethod
    def watch_changes(self) -> AbstractContextManager[Callable[[], object]]:
        """Yield a function whose result differs from its last one if the catalog may have been written since."""

    @abstractmethod
    def wipe_free_space(self) -> None:
        """Remove all data of deleted rows from the database's files."""

    @abstractmethod
    def check_integrity(self) -> list[str]:
        """Return one message for each inconsistency that the database engine can detect."""

    def is_current(self) -> bool:
        """Return whether the schema is at `HEAD_REVISION`. Raises FacemillError if it is newer, or cannot be read."""
        try:
            with self.read() as connection:
                if not inspect(connection).has_table("alembic_version"):
                    return False
                version = connection.scalar(text("SELECT version_num FROM alembic_version"))
        except DatabaseError as error:
            advice = get_catalog_advice(error.orig)
            raise FacemillError(f"The catalog {self.location} cannot be opened: {error.orig}. {advice}") from error
        if version > HEAD_REVISION:
            raise FacemillError(f"The catalog {self.location} was written by a newer Facemill. Upgrade Facemill.")
        return bool(version == HEAD_REVISION)

    def has_unfinished_erasure(self) -> bool:
        """Return whether an erasure was interrupted. Every command calls this, so it imports no ORM table."""
        with self.read() as connection:
            return connection.scalar(text("SELECT id FROM erasure WHERE NOT finished")) is not None

    def migrate(self) -> None:
        """Upgrade the schema to `HEAD_REVISION` in one transaction."""
        from alembic import command

        with self.write() as connection:
            command.upgrade(create_alembic_config(connection), "head")


def create_alembic_config(connection: Connection) -> "Config":
    """Return a configuration that runs on `connection`, with the migrations of the wheel or else of the checkout."""
    from alembic.config import Config

    packaged_directory = Path(__file__).with_name("migrations")
    script_directory = packaged_directory if packaged_directory.is_dir() else Path(__file__).parents[2] / "alembic"
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(script_directory).replace("%", "%%"))
    return config


def iter_chunks[T](items: Sequence[T], size: int = MAX_IN_LIST_LENGTH) -> Iterator[Sequence[T]]:
    """Yield consecutive slices of at most `size` items, for an SQL IN list or a short transaction."""
    return (items[start : start + size] for start in range(0, len(items), size))
