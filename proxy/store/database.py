"""Connections to SQLite or Postgres, and bringing the tables to this release's format."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError, DataError, DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from .location import Location, StoreError
from .schema import FORMAT, FORMAT_TABLE

_LOCK_SECONDS = 10
_POSTGRES_DEFAULTS = {"connect_timeout": "5", "tcp_user_timeout": "30000", "keepalives_idle": "30"}
# A replica that dies in mid-transaction must not hold the others' rows.
_POSTGRES_LIMITS = (
    f"SELECT set_config('lock_timeout', '{_LOCK_SECONDS}s', true), "
    "set_config('idle_in_transaction_session_timeout', '60s', true)"
)
_MIGRATION_LOCK = int.from_bytes(b"usvt")
_alembic = threading.Lock()  # it keeps the migration that is running in a global


class Database:
    """Connects on first use, and again after any failure. Threads, workers and replicas may share one store."""

    def __init__(self, location: Location) -> None:
        self.file = location.file
        self._current = False
        if self.file:
            self.name = str(self.file)
            self._fix = "Check its folder's permissions and free space, or set another USVT_HOME or store."
            connect = partial(_connect_sqlite, self.file)
            self._engine = sa.create_engine("sqlite://", creator=connect, poolclass=sa.QueuePool, hide_parameters=True)
            return
        try:
            url = sa.make_url(location.url)
        except (ArgumentError, ValueError):
            raise StoreError("The store's URL is not valid. Write postgresql://user:password@host/database.") from None
        self.name = f"Postgres {url.host or 'localhost'}:{url.port or 5432}/{url.database or ''}"
        self._fix = "Check that the server is running, and the user, password and database in the setting 'store'."
        url = url.set(query={**_POSTGRES_DEFAULTS, **url.query})
        self._engine = sa.create_engine(url, pool_pre_ping=True, pool_timeout=_LOCK_SECONDS, hide_parameters=True)

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """All queries in the block see the same state."""
        with self._connected() as connection:
            self._make_current(connection)
            connection.exec_driver_sql("BEGIN" if self.file else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        with self._connected() as connection:
            self._make_current(connection)
            self._begin_writing(connection)
            yield connection
            connection.commit()

    def rehearse(self) -> None:
        """Migrates and writes, then takes it all back. Raises `StoreError` where the proxy would."""
        with self._connected() as connection:
            self._migrate(connection)
            connection.exec_driver_sql("INSERT INTO usvt_gaps (time, next_event_id, dropped) VALUES (0, '', 0)")

    def empty_log(self) -> None:
        """Deleted text would otherwise live on in SQLite's write-ahead log."""
        if self.file:
            with self._connected() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    @contextmanager
    def _connected(self) -> Iterator[sa.Connection]:
        try:
            with self._engine.connect() as connection:
                yield connection
        except DataError:
            raise  # a fault of the rows, which no retry mends
        except (DBAPIError, PoolTimeout, OSError) as error:
            self._current = False
            # Only the first line: the later ones can quote a row.
            cause = str(getattr(error, "orig", None) or getattr(error, "strerror", None) or error).partition("\n")[0]
            raise StoreError(f"Cannot use the event store ({self.name}): {cause.rstrip('.')}. {self._fix}") from None

    def _begin_writing(self, connection: sa.Connection) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE" if self.file else _POSTGRES_LIMITS)

    def _make_current(self, connection: sa.Connection) -> None:
        if self._current:
            return
        if self._format(connection) < FORMAT:
            self._migrate(connection)
        connection.commit()
        self._current = True

    def _format(self, connection: sa.Connection) -> int:
        if not sa.inspect(connection).has_table(FORMAT_TABLE):
            return 0
        found = int(connection.exec_driver_sql(f"SELECT version_num FROM {FORMAT_TABLE}").scalar() or 0)
        if found > FORMAT:
            raise StoreError(
                f"The event store ({self.name}) has format {found}, and this usvt reads up to {FORMAT}. "
                "Upgrade usvt, or set another store."
            )
        return found

    def _migrate(self, connection: sa.Connection) -> None:
        from alembic import command, config  # slow to import, and needed once in a store's life

        with _alembic:
            self._begin_writing(connection)
            if not self.file:
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            if self._format(connection) < FORMAT:  # another process may have done it meanwhile
                options = config.Config(attributes={"connection": connection, "version_table": FORMAT_TABLE})
                options.set_main_option("script_location", f"{__package__}:migrations")
                command.upgrade(options, "head")


def _connect_sqlite(file: Path) -> sqlite3.Connection:
    file.parent.mkdir(0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError):
        file.touch(0o600, exist_ok=False)  # SQLite gives its side files the same mode
    connection = sqlite3.connect(file, timeout=_LOCK_SECONDS, isolation_level=None, check_same_thread=False)
    for pragma in ("journal_mode = WAL", "secure_delete = ON", f"journal_size_limit = {2**24}"):
        connection.execute(f"PRAGMA {pragma}")
    return connection
