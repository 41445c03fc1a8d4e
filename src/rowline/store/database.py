"""SQLite or PostgreSQL behind one small interface: transactions, and the schema's version."""

import math
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import sqlalchemy
import structlog
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from rowline._core import deadlines
from rowline._core import sqlite as sqlite_files
from rowline._core.address import Address
from rowline._core.errors import RowlineError, needs_extra, newer_format
from rowline._core.filesystem import require_writable
from rowline.store.session import PLANNER_SETTINGS, Session

REVISION = "0003"
VERSION_TABLE = "store_version"

_BUSY_SECONDS = 60
_STEPS_BETWEEN_CHECKS = 1_000_000
_WRITER_LOCK = int.from_bytes(b"rowline")
_WRITABLE = "NOT pg_is_in_recovery(), current_setting('default_transaction_read_only') = 'off'"
_MAY_CREATE = f"SELECT {_WRITABLE}, has_schema_privilege(current_schema(), 'CREATE')"
_MAY_WRITE = f"SELECT {_WRITABLE}, has_table_privilege('store_events', 'INSERT')"

log = structlog.get_logger()


class DatabaseError(RowlineError):
    """The database cannot be used now, whatever the event or the question."""


class NewerStoreError(DatabaseError):
    """A later rowline has changed the schema. Waiting will not help."""


class DataError(RowlineError):
    """The database works, and refused a value."""


class Database:
    """Contacts nothing until the first transaction."""

    def __init__(self, address: Address) -> None:
        self.name = address.name
        self.path: Path | None = None
        self._inode: int | None = None
        self._checked = False
        self._checking = threading.Lock()
        if address.scheme == "sqlite":
            if address.netloc or not address.path:
                raise address.error("write sqlite:lineage.db, or sqlite:/an/absolute/path.db")
            self.path = Path(unquote(address.path)).absolute()
            self._engine = _sqlite(self.path)
        elif address.scheme == "postgresql":
            self._engine = _postgresql(address)
        else:
            hint = "; for a server, use --server" * address.scheme.startswith("http")
            raise address.error(f"a store is sqlite:PATH or postgresql://HOST:PORT/DATABASE{hint}")

    @contextmanager
    def reading(self) -> Iterator[Session]:
        """A read-only transaction, which sees one snapshot whatever is written meanwhile."""
        self.prepare(create=False)
        with self._transaction(write=False) as session:
            yield session

    @contextmanager
    def writing(self) -> Iterator[Session]:
        """A write transaction. Only one runs at a time, across all processes."""
        self.prepare(create=True)
        with self._transaction(write=True) as session:
            yield session

    @contextmanager
    def rehearsing(self) -> Iterator[Session]:
        """A write transaction that is rolled back, to see what some events would lead to."""
        self.prepare(create=True)
        with self._transaction(write=True) as session:
            yield session
            session.connection.rollback()

    def is_current(self) -> bool:
        """Whether it can be read as it is, without being created or upgraded."""
        if self.path and not self.path.exists():
            return False
        with self._transaction(write=False) as session:
            return self._revision(session) == REVISION

    def prepare(self, *, create: bool) -> None:
        """Bring the schema up to date. Raises if it is newer, or missing and not to be created."""
        with self._checking:
            if self._checked:
                return
            if self.path and not (create or self.path.exists()):
                raise self._missing()
            with self._transaction(write=False) as session:
                found = self._revision(session)
            if found is None and not create:
                raise self._missing()
            if found != REVISION:
                # An upgrade that stopped at a query's deadline would start over with each query.
                with deadlines.applied(None), self._transaction(write=True) as session:
                    self._upgrade(session)
            self._checked = True

    def _upgrade(self, session: Session) -> None:
        from rowline.store.migrations import upgrade
        from rowline.store.writing.batch import rebuild

        # Another process may have done it while this one waited for the lock.
        if (found := self._revision(session)) == REVISION:
            return
        upgrade(session.connection, VERSION_TABLE, REVISION)
        if found:
            log.info("store_upgrading", store=self.name, revision=REVISION)
            rebuild(session)

    def check(self) -> str:
        """Test the store without creating or upgrading it, and describe what was found."""
        if self.path:
            writable = require_writable(self.path, folder=False)
            if not self.path.exists():
                return writable
            # SQLite keeps its log beside the file.
            require_writable(self.path.parent, folder=True)
        try:
            with self._transaction(write=False) as session:
                found = self._revision(session)
                allowed = session.sqlite or all(
                    session.rows(_MAY_WRITE if found else _MAY_CREATE)[0]
                )
        except NewerStoreError:
            raise
        except DatabaseError as error:
            server = "check the host, the port, the database, user, and password_env"
            remedy = "name another file, or restore this one" if self.path else server
            raise DatabaseError(f"{error}; {remedy}") from None
        if not allowed:
            right = "write the store's tables" if found else "create tables in its schema"
            raise DatabaseError(f"the user may not {right}; grant that, on the primary server")
        return "the store opens, and may be written" if found else "a store may be made in it"

    def compact(self, tables: Sequence[str]) -> None:
        """Write these tables anew, so that their files keep nothing that was deleted."""
        try:
            with self._engine.connect() as connection:
                driver: Any = connection.connection.driver_connection
                if self.path:
                    sqlite_files.compact(driver)
                else:
                    own = connection.execution_options(isolation_level="AUTOCOMMIT")
                    own.exec_driver_sql(f"VACUUM FULL {', '.join(tables)}")
        except (SQLAlchemyError, sqlite3.Error) as error:
            raise DatabaseError(f"{self.name}: {first_line(error)}") from None

    def _missing(self) -> DatabaseError:
        return DatabaseError(
            f"there is no store at {self.name}; `rowline watch TABLE --once` or `rowline serve` "
            "makes one, or name another with --store or --state"
        )

    def _revision(self, session: Session) -> str | None:
        if not sqlalchemy.inspect(session.connection).has_table(VERSION_TABLE):
            return None
        found = max(session.values(f"SELECT version_num FROM {VERSION_TABLE}"), default=None)
        if found and found > REVISION:
            raise NewerStoreError(newer_format(self.name, found, REVISION))
        return found

    @contextmanager
    def _transaction(self, *, write: bool) -> Iterator[Session]:
        try:
            self._require_same_file()
            with self._engine.connect() as connection:
                if self.path and self._inode is None:
                    self._inode = self.path.stat().st_ino
                session = Session(connection)
                with _interruptible(session):
                    connection.exec_driver_sql(_begin_statement(session.sqlite, write))
                    if write and self._checked:
                        # Another process may have upgraded the store since this one looked.
                        self._revision(session)
                    yield session
                # Readers roll back, because even they can call functions with side effects.
                if write:
                    connection.commit()
        except (sqlalchemy.exc.DataError, sqlalchemy.exc.IntegrityError) as error:
            raise DataError(f"{self.name}: {first_line(error)}") from None
        except (SQLAlchemyError, OSError) as error:
            deadlines.check()
            raise DatabaseError(f"{self.name}: {first_line(error)}") from None

    def _require_same_file(self) -> None:
        """Open connections would go on using a file that is gone, and lose what they write.

        Opening the new file is no remedy, since SQLite would apply the old one's log to it.
        """
        if not self.path or self._inode is None:
            return
        if not self.path.exists() or self.path.stat().st_ino != self._inode:
            raise DatabaseError(
                f"{self.path} was replaced or removed while it was open; restart rowline, and "
                "before it starts remove any -wal and -shm file that belonged to the old one"
            )

    def close(self) -> None:
        self._engine.dispose()
        self._inode = None


def first_line(error: BaseException) -> str:
    """The driver's own message, without the statement and its values."""
    cause = error.orig if isinstance(error, DBAPIError) else error
    return str(cause).partition("\n")[0]


def _interruptible(session: Session) -> AbstractContextManager[None]:
    """Lets the database stop a statement at the thread's deadline."""
    if not session.sqlite:
        from rowline._core import postgresql

        return postgresql.guarded(session.connection)
    return _sqlite_progress(session) if deadlines.seconds_left() < math.inf else nullcontext()


@contextmanager
def _sqlite_progress(session: Session) -> Iterator[None]:
    driver: Any = session.connection.connection.driver_connection
    driver.set_progress_handler(deadlines.has_passed, _STEPS_BETWEEN_CHECKS)
    try:
        yield
    finally:
        driver.set_progress_handler(None, 0)


def _begin_statement(sqlite: bool, write: bool) -> str:
    if sqlite:
        return "BEGIN IMMEDIATE" if write else "BEGIN"
    planner = "; ".join(f"SET LOCAL {name} = {value}" for name, value in PLANNER_SETTINGS.items())
    if write:
        return f"SELECT pg_advisory_xact_lock({_WRITER_LOCK}); {planner}"
    return f"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY; {planner}"


def _sqlite(path: Path) -> sqlalchemy.Engine:
    def connect() -> sqlite3.Connection:
        connection = sqlite_files.connect(path, busy_seconds=_BUSY_SECONDS)
        connection.executescript(
            "PRAGMA cache_size = -65536; PRAGMA wal_autocheckpoint = 32768;"
            f"PRAGMA journal_size_limit = {256 << 20}"
        )
        return connection

    return sqlalchemy.create_engine(
        "sqlite://", creator=connect, poolclass=sqlalchemy.QueuePool, pool_use_lifo=True
    )


def _postgresql(address: Address) -> sqlalchemy.Engine:
    if not find_spec("psycopg"):
        raise address.error(needs_extra("PostgreSQL", "postgresql"))
    from rowline._core import postgresql

    options = {name: address.option(name) for name in ("user", "sslmode", "sslrootcert")}
    given = {name: value for name, value in options.items() if value}
    password = address.secret("password")

    def parameters() -> dict[str, Any]:
        secret = {"password": password.reveal()} if password else {}
        return {"conninfo": f"postgresql://{address.netloc}{address.path}", **given, **secret}

    return postgresql.create_engine(parameters)
