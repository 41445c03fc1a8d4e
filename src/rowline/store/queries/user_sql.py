"""Runs a user's own SQL, which may only read."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rowline._core import deadlines
from rowline._core.errors import RowlineError
from rowline.store.database import first_line
from rowline.store.records import Rows
from rowline.store.session import PLANNER_SETTINGS, Session

_READING = (
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
)
ONLY_READS = "only a query that reads is allowed"


def run(session: Session, query: str) -> Rows:
    driver: Any = session.connection.connection.driver_connection
    try:
        with (_sqlite if session.sqlite else _postgresql)(driver, query) as cursor:
            if cursor.description is None:
                raise RowlineError(f"the query failed: {ONLY_READS}")
            return Rows(columns=[each[0] for each in cursor.description], rows=cursor.fetchall())
    except (driver.Error, driver.Warning, ValueError) as error:
        deadlines.check()
        reason = first_line(error)
        denied = reason in ("not authorized", "authorization denied")
        raise RowlineError(f"the query failed: {ONLY_READS if denied else reason}") from None


@contextmanager
def _sqlite(connection: sqlite3.Connection, query: str) -> Iterator[Any]:
    def authorize(action: int, *_: str | None) -> int:
        return sqlite3.SQLITE_OK if action in _READING else sqlite3.SQLITE_DENY

    connection.set_authorizer(authorize)
    # This lets Python run during a long query, so that it notices Ctrl-C.
    connection.set_progress_handler(deadlines.has_passed, 100_000)
    try:
        yield connection.execute(query)
    finally:
        connection.set_authorizer(None)
        connection.set_progress_handler(None, 0)


@contextmanager
def _postgresql(connection: Any, query: str) -> Iterator[Any]:
    resets = "".join(f"RESET {name}; " for name in PLANNER_SETTINGS if name != "jit")
    connection.execute(f"{resets}SET LOCAL timezone = 'UTC'")
    # A server-side cursor takes one statement, which must be a query. The transaction is read-only.
    with connection.cursor(name="rowline_sql") as cursor:
        yield cursor.execute(query)
