"""Opening SQLite files, so that a transaction is on disk when its commit returns."""

import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rowline._core.errors import RowlineError, newer_format

_BUSY_SECONDS = 30


def connect(
    path: Path, *, busy_seconds: float = _BUSY_SECONDS, shrinks: bool = False
) -> sqlite3.Connection:
    """Open or create a file in WAL mode. `shrinks` lets a new file give free pages back."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    connection = sqlite3.connect(
        path, timeout=busy_seconds, isolation_level=None, check_same_thread=False
    )
    deadline = time.monotonic() + busy_seconds
    while True:
        try:
            # A file that has a version is set up already, and may be a newer rowline's.
            if not _version(connection):
                shrinking = "PRAGMA auto_vacuum = INCREMENTAL;" if shrinks else ""
                connection.executescript(f"{shrinking} PRAGMA journal_mode = WAL")
            connection.executescript(
                "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON;"
                f"PRAGMA journal_size_limit = {16 << 20}"
            )
            return connection
        except sqlite3.Error as error:
            # Switching to WAL does not wait for another process that is creating the file.
            if not is_busy(error) or time.monotonic() > deadline:
                connection.close()
                raise
            time.sleep(0.01)


class SqliteFile:
    """One connection that threads take turns on. Failures are raised as `RowlineError`."""

    def __init__(self, path: Path, version: int, schema: Sequence[str]) -> None:
        self._path = path
        self._lock = threading.Lock()
        with self._explained():
            self._connection = connect(path, shrinks=True)
        try:
            with self.reading() as connection:
                found = _version(connection)
            if found > version:
                raise newer_format(str(path), found, version)
            if not found:
                self._create(version, schema)
        except RowlineError:
            self.close()
            raise

    def _create(self, version: int, schema: Sequence[str]) -> None:
        with self.writing() as connection:
            # Another process may have created it meanwhile.
            if not _version(connection):
                for statement in schema:
                    connection.execute(statement)
                connection.execute(f"PRAGMA user_version = {version}")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise RowlineError(f"{self._path}: {error}") from None
        except OSError as error:
            raise RowlineError(f"{self._path}: {error.strerror}") from None

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._explained():
            yield self._connection

    @contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        with self.reading() as connection, connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection

    def compact(self) -> None:
        with self.reading() as connection:
            compact(connection)

    def close(self) -> None:
        with self._lock:
            self._connection.close()


def compact(connection: sqlite3.Connection) -> None:
    """Write the file anew and empty its log, so that neither keeps what was deleted."""
    connection.execute("VACUUM")
    if connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
        raise sqlite3.OperationalError("a reader keeps its log from being emptied; try again")


def is_busy(error: sqlite3.Error) -> bool:
    return error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY


def _version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])
