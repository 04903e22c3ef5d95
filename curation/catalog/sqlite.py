"""The catalog in an SQLite file."""

import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path

from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.exc import DatabaseError

from curation.catalog.database import Catalog
from curation.errors import FacemillError
from curation.runtime.progress import print_notice


class SqliteCatalog(Catalog):
    """A catalog in WAL mode, in which readers and the one writer do not block each other."""

    def __init__(self, path: Path) -> None:
        engine = create_engine(URL.create("sqlite", database=str(path)), connect_args={"timeout": 120})
        super().__init__(engine, str(path))
        event.listen(self.engine, "connect", _configure_connection)
        event.listen(self.engine, "begin", _begin_transaction)
        self._writer = self.engine.execution_options(writes=True)

    def read(self) -> AbstractContextManager[Connection]:
        return self.engine.connect()

    def write(self) -> AbstractContextManager[Connection]:
        return self._writer.begin()

    def close(self) -> None:
        """Move committed transactions from the WAL into the main file, and close the pooled connections.

        SQLite does this when its last connection closes; the explicit checkpoint covers a connection that is still
        checked out. A process that is still reading checkpoints the remainder when it closes.
        """
        try:
            if Path(f"{self.location}-wal").exists():
                with closing(self.engine.raw_connection()) as connection:
                    connection.cursor().execute("PRAGMA wal_checkpoint(PASSIVE)")
        except (sqlite3.Error, DatabaseError) as error:
            print_notice(
                f"{self.location} could not be checkpointed ({error}). Keep {self.location}-wal with it in any copy."
            )
        finally:
            self.engine.dispose()

    @contextmanager
    def watch_changes(self) -> Iterator[Callable[[], object]]:
        with self.read() as connection:  # data_version is comparable only within one connection

            def get_data_version() -> object:
                with connection.begin():
                    return connection.exec_driver_sql("PRAGMA data_version").scalar()

            yield get_data_version

    def wipe_free_space(self) -> None:
        with closing(self.engine.raw_connection()) as connection:
            cursor = connection.cursor()
            cursor.execute("VACUUM")
            cursor.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            row = cursor.fetchone()
            is_blocked = row and row[0]
            if is_blocked:
                raise FacemillError(
                    f"Another program is still reading {self.location}, so deleted rows remain in its log. "
                    "Close that program; the next command finishes the erasure."
                )

    def check_integrity(self) -> list[str]:
        with self.read() as connection:
            check_results = connection.exec_driver_sql("PRAGMA quick_check").scalars().all()
            violations = connection.exec_driver_sql("PRAGMA foreign_key_check")
            violation_counts = Counter((table, parent_table) for table, _, parent_table, _ in violations)
        messages = [result for result in check_results if result != "ok"]
        for (table, parent_table), row_count in violation_counts.items():
            messages.append(f"{row_count:,} rows of {table} refer to a missing {parent_table}")
        return messages


def _configure_connection(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # `_begin_transaction` starts transactions
    for pragma in ("journal_mode=WAL", "synchronous=NORMAL", "foreign_keys=ON", "secure_delete=ON"):
        connection.execute(f"PRAGMA {pragma}")


def _begin_transaction(connection: Connection) -> None:
    # Upgrading a read transaction fails at once if another writer has committed, so writers lock at the start.
    connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN")
