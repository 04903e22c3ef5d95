"""The catalog on PostgreSQL, and advisory locks that exclude processes on other machines."""

import hashlib
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

import psycopg
from sqlalchemy import Connection, create_engine, event, inspect, make_url, text
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import ArgumentError

from curation.catalog.database import Catalog
from curation.config import service_urls
from curation.errors import FacemillError, ServiceUnavailableError

_KEEPALIVE_OPTIONS = {"keepalives_idle": 30, "keepalives_interval": 10, "keepalives_count": 3}
"""Client and server detect a dead peer within 60 seconds. The server then releases the client's locks."""
_ACTIVE_LOCKS_QUERY = text(
    "SELECT classid::bigint << 32 | objid::bigint FROM pg_locks WHERE locktype = 'advisory' AND granted "
    "AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
)
_OLDER_READER_QUERY = text(
    "SELECT true FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid() "
    "AND age(backend_xmin) >= age(CAST(:newest AS xid)) LIMIT 1"
)
_POLL_SECONDS = 0.1
_READER_TIMEOUT_SECONDS = 120


class _LockConnections(threading.local):
    """The connections on which the current thread holds advisory locks."""

    def __init__(self) -> None:
        self.connections: list[Connection] = []


class PostgresCatalog(Catalog):
    """Has SQLite's semantics, so that callers need not distinguish them: snapshot reads and serialized writes."""

    def __init__(self, url: str) -> None:
        try:
            database_url = make_url(url).set(drivername="postgresql+psycopg")
        except (ArgumentError, ValueError):
            raise FacemillError(
                f"{service_urls.DATABASE_URL_VARIABLE} is not a valid URL. Percent-encode its password."
            ) from None
        options = " ".join(f"-c tcp_{name}={value}" for name, value in _KEEPALIVE_OPTIONS.items())
        connect_args = {"connect_timeout": 20, "options": options, **_KEEPALIVE_OPTIONS}
        engine = create_engine(
            database_url, connect_args=connect_args, pool_pre_ping=True, max_overflow=-1, hide_parameters=True
        )
        super().__init__(engine, service_urls.redact_url(url))
        event.listen(self.engine, "handle_error", self._convert_error)
        self._read_engine = self.engine.execution_options(isolation_level="REPEATABLE READ")
        self._autocommit_engine = self.engine.execution_options(isolation_level="AUTOCOMMIT")
        self._locks = _LockConnections()

    def read(self) -> AbstractContextManager[Connection]:
        return self._read_engine.connect()

    @contextmanager
    def write(self) -> Iterator[Connection]:
        with self.engine.begin() as connection:
            connection.exec_driver_sql("SELECT pg_advisory_xact_lock(0)")
            self.check_locks()
            yield connection

    def close(self) -> None:
        self.engine.dispose()

    def watch_changes(self) -> AbstractContextManager[Callable[[], object]]:
        """PostgreSQL has no cheap change counter, so every call reports a change."""
        return nullcontext(object)

    def connect_autocommit(self) -> Connection:
        """Return a connection that commits each statement, without taking the lock that serializes `write`."""
        return self._autocommit_engine.connect()

    @contextmanager
    def acquire_lock(self, name: str, wait: bool = False, shared: bool = False) -> Iterator[bool]:
        """Hold the advisory lock `name` for the block, and yield whether it was acquired, which is certain if `wait`.

        The lock belongs to a connection, so the server releases it if the process dies.
        """
        function_name = "pg_try_advisory_lock_shared" if shared else "pg_try_advisory_lock"
        lock_statement = f"SELECT {function_name}({compute_lock_id(name)})"
        with self.connect_autocommit() as connection:
            try:
                # Poll, because a blocking statement would hold a snapshot that stops VACUUM from removing erased rows.
                while not connection.exec_driver_sql(lock_statement).scalar():
                    if not wait:
                        yield False
                        return
                    time.sleep(_POLL_SECONDS)
                self._locks.connections.append(connection)
                try:
                    yield True
                finally:
                    self._locks.connections.remove(connection)
            finally:
                with suppress(ServiceUnavailableError):
                    if not connection.invalidated:
                        connection.exec_driver_sql("SELECT pg_advisory_unlock_all()")

    def check_locks(self) -> None:
        """Raise ServiceUnavailableError if this thread lost a lock's connection, as another process may now hold it."""
        for connection in self._locks.connections:
            if connection.invalidated:
                raise ServiceUnavailableError(f"The connection to the catalog {self.location} was lost.")
            connection.exec_driver_sql("SELECT 1")

    def list_active_locks(self) -> set[int]:
        """Return the `compute_lock_id` of every advisory lock that is held in this database."""
        with self.connect_autocommit() as connection:
            return set(connection.scalars(_ACTIVE_LOCKS_QUERY))

    def wipe_free_space(self) -> None:
        """Rewrite every table, and the planner's statistics, which contain copies of common values."""
        with self.connect_autocommit() as connection:
            self._wait_for_readers(connection)
            if connection.exec_driver_sql("SELECT has_table_privilege('pg_statistic', 'DELETE')").scalar():
                connection.exec_driver_sql("DELETE FROM pg_statistic")  # ANALYZE skips tables that are now empty
            tables = ", ".join(f'"{name}"' for name in inspect(connection).get_table_names())
            connection.exec_driver_sql(f"VACUUM (FULL, ANALYZE) {tables}")
            self._wait_for_readers(connection)
            connection.exec_driver_sql("VACUUM FULL pg_statistic")

    def _wait_for_readers(self, connection: Connection) -> None:
        """Wait until no snapshot predates this call. Raises FacemillError after `_READER_TIMEOUT_SECONDS`."""
        transaction_id = connection.exec_driver_sql("SELECT pg_current_xact_id()::xid::text").scalar()
        deadline = time.monotonic() + _READER_TIMEOUT_SECONDS
        while connection.scalar(_OLDER_READER_QUERY, {"newest": transaction_id}):
            if time.monotonic() > deadline:
                raise FacemillError(
                    f"Another program is still reading {self.location}, so deleted rows remain in its files. "
                    "Close that program; the next command finishes the erasure."
                )
            time.sleep(_POLL_SECONDS)

    def check_integrity(self) -> list[str]:
        """Return no messages: the server enforces foreign keys, and raises an error on reading a corrupt page."""
        return []

    def _convert_error(self, context: ExceptionContext) -> Exception | None:
        """Return a ServiceUnavailableError to raise instead of a connection failure, and None for any other error."""
        error = context.original_exception
        if context.is_pre_ping or not (context.is_disconnect or isinstance(error, psycopg.OperationalError)):
            return None
        cause = str(error).partition("\n")[0]
        return ServiceUnavailableError(
            f"The catalog {self.location} is unavailable ({cause}). `facemill doctor` says what to check."
        )


def compute_lock_id(name: str) -> int:
    """Hash a lock's `name` to the non-negative 63-bit key of a PostgreSQL advisory lock."""
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest()) >> 1
