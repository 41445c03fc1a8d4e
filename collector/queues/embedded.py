"""The embedded queue: one SQLite file in the state folder."""

import hashlib
import shutil
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from itertools import chain
from pathlib import Path

import structlog

from rowline._core.errors import RowlineError
from rowline._core.sqlite import SqliteFile, is_busy
from rowline.collector.queues import READ_BYTES, READ_EVENTS, QueueRecord

FILE_NAME = "queue.db"

_FORMAT = 1
_SCHEMA = (
    "CREATE TABLE events (position INTEGER PRIMARY KEY, event BLOB NOT NULL)",
    "CREATE TABLE cursors (sink TEXT PRIMARY KEY, position INTEGER NOT NULL)",
    "CREATE TABLE extent (head INTEGER NOT NULL, tail INTEGER NOT NULL, bytes INTEGER NOT NULL)",
    "INSERT INTO extent VALUES (0, 0, 0)",
)
# Delivery has to write before it can trim, so intake leaves it some of the disk.
_DISK_RESERVE = 128 << 20
_KEPT_BYTES = 10**9
_INSERTED_AT_ONCE = 100
_TRIM_EVENTS = 2000
_KEPT_FREE_PAGES = 2048
_IDLE_SECONDS = 0.05

log = structlog.get_logger()


class EmbeddedQueue:
    """Holds the events from position `head` up to, but not including, `tail`."""

    def __init__(self, state: Path, max_bytes: int) -> None:
        self._folder = state
        self._max_bytes = max_bytes
        self.file = state / FILE_NAME
        self._database = SqliteFile(self.file, _FORMAT, _SCHEMA)

    def put(self, events: Sequence[bytes]) -> None:
        size = sum(map(len, events))
        with self._database.writing() as sql:
            tail, used = sql.execute("SELECT tail, bytes FROM extent").fetchone()
            self._require_room(used, size)
            # Each statement waits for the GIL, so one takes many events.
            for start in range(0, len(events), _INSERTED_AT_ONCE):
                rows = list(enumerate(events[start : start + _INSERTED_AT_ONCE], tail + start))
                marks = ", ".join(["(?, ?)"] * len(rows))
                sql.execute(f"INSERT INTO events VALUES {marks}", list(chain.from_iterable(rows)))
            sql.execute("UPDATE extent SET tail = ?, bytes = ?", (tail + len(events), used + size))

    def check(self) -> None:
        with self._database.reading() as sql:
            self._require_room(sql.execute("SELECT bytes FROM extent").fetchone()[0], 0)

    def _require_room(self, used: int, size: int) -> None:
        if used >= self._max_bytes:
            raise RowlineError("the queue is full; `rowline status` shows which sink is behind")
        # The events take space twice: in the write-ahead log, and then in the file.
        if shutil.disk_usage(self._folder).free < _DISK_RESERVE + 2 * size:
            raise RowlineError(f"the disk of {self._folder} is full, but for a reserve of 128 MiB")

    def register(self, sinks: Sequence[str]) -> None:
        with self._database.writing() as sql:
            for sink in sinks:
                sql.execute("INSERT OR IGNORE INTO cursors SELECT ?, head FROM extent", (sink,))
        # A lowered limit can leave the queue full, and then no commit would come to trim it.
        self._trim()

    def sinks(self) -> list[str]:
        with self._database.reading() as sql:
            return [sink for (sink,) in sql.execute("SELECT sink FROM cursors")]

    def forget(self, sink: str) -> None:
        lock = self.lock_cursor(sink)
        if lock is None:
            raise RowlineError(f"{sink} is being forwarded; stop that process first")
        with closing(lock), self._database.writing() as sql:
            sql.execute("DELETE FROM cursors WHERE sink = ?", (sink,))
        self._trim()

    def _lock_file(self, sink: str) -> Path:
        return self._folder / "locks" / hashlib.sha256(sink.encode()).hexdigest()[:32]

    def lock_cursor(self, sink: str) -> sqlite3.Connection | None:
        """Lock a sink's cursor until the result is closed or the process dies. None if taken."""
        path = self._lock_file(sink)
        path.parent.mkdir(exist_ok=True)
        lock = sqlite3.connect(path, timeout=0, isolation_level=None)
        try:
            lock.execute("PRAGMA journal_mode = OFF")
            lock.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError as error:
            lock.close()
            if is_busy(error):
                return None
            raise RowlineError(f"{path}: {error}") from None
        return lock

    def reader(self, sink: str) -> "_EmbeddedReader":
        return _EmbeddedReader(self, sink, SqliteFile(self._folder / FILE_NAME, _FORMAT, _SCHEMA))

    def has_reader(self, sink: str) -> bool:
        # A file made by `sudo rowline status` would lock the service's own user out.
        if not self._lock_file(sink).exists():
            return False
        if lock := self.lock_cursor(sink):
            lock.close()
        return lock is None

    def end(self) -> dict[int, int]:
        with self._database.reading() as sql:
            return {0: sql.execute("SELECT tail FROM extent").fetchone()[0]}

    def cursor(self, sink: str) -> dict[int, int]:
        query = "SELECT coalesce((SELECT position FROM cursors WHERE sink = ?), head) FROM extent"
        with self._database.reading() as sql:
            return {0: sql.execute(query, (sink,)).fetchone()[0]}

    def taken_events(self, sink: str) -> Iterator[list[bytes]]:
        """The events that the sink has taken and that are still held, in batches."""
        position, end = 0, self.cursor(sink)[0]
        while position < end and (records := _records_from(self._database, position)):
            yield [each.event for each in records if each.event and each.offset < end]
            position = records[-1].offset + 1

    def held_events(self) -> Iterator[tuple[int, bytes]]:
        """Each with its position."""
        position, end = 0, self.end()[0]
        while position < end and (records := _records_from(self._database, position)):
            yield from ((each.offset, each.event) for each in records if each.event)
            position = records[-1].offset + 1

    def replace(self, position: int, event: bytes) -> None:
        """Nothing happens if it has been trimmed."""
        size = "coalesce((SELECT ? - length(event) FROM events WHERE position = ?), 0)"
        with self._database.writing() as sql:
            sql.execute(f"UPDATE extent SET bytes = bytes + {size}", (len(event), position))
            sql.execute("UPDATE events SET event = ? WHERE position = ?", (event, position))

    def compact(self) -> None:
        self._database.compact()

    def move_cursor(self, sink: str, position: int) -> None:
        with self._database.writing() as sql:
            sql.execute("UPDATE cursors SET position = ? WHERE sink = ?", (position, sink))
        self._trim()

    def _trim(self) -> None:
        while self._trim_batch():
            pass

    def _trim_batch(self) -> bool:
        """Delete a small batch of events that every sink has taken. Return whether more remain."""
        query = "SELECT head, coalesce((SELECT min(position) FROM cursors), head) FROM extent"
        with self._database.writing() as sql:
            head, taken = sql.execute(query).fetchone()
            if taken <= head or self._keeps_for_a_first_sink(sql):
                return False
            head = min(taken, head + _TRIM_EVENTS)
            sql.execute(
                "UPDATE extent SET head = :head, bytes = bytes - "
                "(SELECT sum(length(event)) FROM events WHERE position < :head)",
                {"head": head},
            )
            sql.execute("DELETE FROM events WHERE position < ?", (head,))
        with self._database.reading() as sql:
            excess = sql.execute("PRAGMA freelist_count").fetchone()[0] - _KEPT_FREE_PAGES
            if excess > _KEPT_FREE_PAGES:
                sql.executescript(f"PRAGMA incremental_vacuum({excess})")
        return bool(head < taken)

    def _keeps_for_a_first_sink(self, sql: sqlite3.Connection) -> bool:
        """While the default store is the only sink, events are kept for a sink added later."""
        sinks = sql.execute("SELECT sink FROM cursors").fetchall()
        used = sql.execute("SELECT bytes FROM extent").fetchone()[0]
        return sinks == [("store",)] and used <= min(_KEPT_BYTES, self._max_bytes // 2)

    def close(self) -> None:
        self._database.close()


def _records_from(database: SqliteFile, start: int) -> list[QueueRecord]:
    query = "SELECT position, event FROM events WHERE position >= ? ORDER BY position LIMIT ?"
    records, size = [], 0
    with database.reading() as sql, closing(sql.execute(query, (start, READ_EVENTS))) as rows:
        for position, event in rows:
            records.append(QueueRecord(0, position, event))
            size += len(event)
            if size >= READ_BYTES:
                break
    return records


class _EmbeddedReader:
    def __init__(self, queue: EmbeddedQueue, sink: str, database: SqliteFile) -> None:
        self._queue = queue
        self._sink = sink
        self._database = database
        self._lock: sqlite3.Connection | None = None
        self._standing_by = False
        self._position = 0

    def rewind(self) -> None:
        self._position = self._queue.cursor(self._sink)[0]

    def _try_lock(self) -> bool:
        if self._lock is None:
            self._lock = self._queue.lock_cursor(self._sink)
            if self._lock is not None:
                self._queue.register([self._sink])
                self.rewind()
            elif not self._standing_by:
                log.info("standing_by", sink=self._sink, reason="another process forwards it")
            self._standing_by = self._lock is None
        return self._lock is not None

    def read(self, *, wanted: bool) -> list[QueueRecord]:
        if not wanted:
            return []
        records = self._next_records() if self._try_lock() else []
        if not records:
            time.sleep(_IDLE_SECONDS)
        return records

    def _next_records(self) -> list[QueueRecord]:
        if records := _records_from(self._database, self._position):
            self._position = records[-1].offset + 1
        return records

    def commit(self, cursor: Mapping[int, int]) -> None:
        self._queue.move_cursor(self._sink, cursor[0])

    def close(self) -> None:
        self._database.close()
        if self._lock is not None:
            self._lock.close()
