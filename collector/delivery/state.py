"""What became of each sink's events: totals, recent digests and dead letters.

This is kept in the state folder, even with a Kafka queue, and is written before a cursor moves.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from rowline._core.errors import RowlineError
from rowline._core.sqlite import SqliteFile
from rowline.facets.envelope import DIGEST_BYTES

FILE_NAME = "ledger.db"
REMEMBERED_EVENTS = 1_000_000

_FORMAT = 1
_SCHEMA = (
    """CREATE TABLE sinks (
        id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT NOT NULL UNIQUE,
        delivered INTEGER DEFAULT 0, duplicates INTEGER DEFAULT 0, filtered INTEGER DEFAULT 0,
        lost INTEGER DEFAULT 0, problem TEXT, serial INTEGER DEFAULT 0)""",
    """CREATE TABLE digests (
        sink INTEGER, digest BLOB, serial INTEGER NOT NULL, PRIMARY KEY (sink, digest)
    ) WITHOUT ROWID""",
    """CREATE TABLE dead_letters (
        id INTEGER PRIMARY KEY AUTOINCREMENT, sink TEXT NOT NULL, digest BLOB NOT NULL,
        time TEXT NOT NULL, reason TEXT NOT NULL, event BLOB NOT NULL, UNIQUE (sink, digest))""",
)


@dataclass
class Outcomes:
    """What happened since the last checkpoint."""

    delivered: list[bytes] = field(default_factory=list)
    """The digests of the events that the sink took."""
    dead_letters: list[tuple[bytes, str, bytes]] = field(default_factory=list)
    """Each is a digest, a reason and the event."""
    duplicates: int = 0
    filtered: int = 0
    lost: int = 0

    def digests(self) -> list[bytes]:
        return self.delivered + [digest for digest, _, _ in self.dead_letters]


class SinkTotals(NamedTuple):
    delivered: int = 0
    duplicates: int = 0
    filtered: int = 0
    lost: int = 0
    dead_letters: int = 0
    problem: str | None = None


class DeadLetter(NamedTuple):
    id: int
    sink: str
    time: str
    reason: str
    size: int


class DeliveryState:
    def __init__(self, state: Path) -> None:
        self._database = SqliteFile(state / FILE_NAME, _FORMAT, _SCHEMA)

    def seen(self, sink: str, digests: Sequence[bytes]) -> set[bytes]:
        """Those of the digests whose events were recently delivered or dead-lettered."""
        query = (
            "SELECT digest FROM digests WHERE sink = (SELECT id FROM sinks WHERE name = ?) "
            f"AND digest IN ({','.join('?' * len(digests))})"
        )
        with self._database.reading() as sql:
            return {digest for (digest,) in sql.execute(query, (sink, *digests))}

    def newest_digests(self, sink: str, most: int = -1) -> list[bytes]:
        """The digests of the events that the sink took, newest first."""
        query = (
            "SELECT digest FROM digests WHERE sink = (SELECT id FROM sinks WHERE name = :sink) "
            "AND digest NOT IN (SELECT digest FROM dead_letters WHERE sink = :sink) "
            "ORDER BY serial DESC LIMIT :most"
        )
        with self._database.reading() as sql:
            return [digest for (digest,) in sql.execute(query, {"sink": sink, "most": most})]

    def record(self, sink: str, outcomes: Outcomes, problem: str | None) -> None:
        """Add the outcomes to the sink's totals, and save why it is paused, if it is."""
        digests = outcomes.digests()
        counts = (len(outcomes.delivered), outcomes.duplicates, outcomes.filtered, outcomes.lost)
        now = datetime.now(UTC).isoformat(timespec="seconds")
        dead = [(sink, key, now, reason, event) for key, reason, event in outcomes.dead_letters]
        with self._database.writing() as sql:
            sql.execute("INSERT OR IGNORE INTO sinks (name) VALUES (?)", (sink,))
            query = "SELECT id, serial FROM sinks WHERE name = ?"
            sink_id, first = sql.execute(query, (sink,)).fetchone()
            serial = first + len(digests)
            sql.execute(
                "UPDATE sinks SET delivered = delivered + ?, duplicates = duplicates + ?, "
                "filtered = filtered + ?, lost = lost + ?, problem = ?, serial = ? WHERE id = ?",
                (*counts, problem, serial, sink_id),
            )
            # Every statement waits for the GIL, so use one. Sorting writes each page only once.
            sql.execute(
                "INSERT OR REPLACE INTO digests WITH RECURSIVE numbers (n) AS "
                "(SELECT 0 UNION ALL SELECT n + 1 FROM numbers LIMIT :count) "
                "SELECT :sink, substr(:digests, n * :size + 1, :size), :first + n FROM numbers "
                "ORDER BY 2",
                {
                    "count": len(digests),
                    "sink": sink_id,
                    "digests": b"".join(digests),
                    "size": DIGEST_BYTES,
                    "first": first,
                },
            )
            sql.executemany("INSERT OR IGNORE INTO dead_letters VALUES (NULL, ?, ?, ?, ?, ?)", dead)
            # Scanning for old digests now and then costs less than an index on `serial`.
            interval = REMEMBERED_EVENTS // 10
            if first // interval != serial // interval:
                oldest = serial - REMEMBERED_EVENTS
                sql.execute("DELETE FROM digests WHERE sink = ? AND serial < ?", (sink_id, oldest))

    def totals(self) -> dict[str, SinkTotals]:
        query = (
            "SELECT name, delivered, duplicates, filtered, lost, "
            "(SELECT count(*) FROM dead_letters WHERE sink = name), problem FROM sinks"
        )
        with self._database.reading() as sql:
            return {name: SinkTotals(*rest) for name, *rest in sql.execute(query)}

    def forget(self, sink: str) -> None:
        with self._database.writing() as sql:
            sql.execute(
                "DELETE FROM digests WHERE sink = (SELECT id FROM sinks WHERE name = ?)", (sink,)
            )
            sql.execute("DELETE FROM sinks WHERE name = ?", (sink,))

    def dead_letters(self) -> Iterator[DeadLetter]:
        """The dead letters of every sink, oldest first."""
        query = (
            "SELECT id, sink, time, reason, length(event) FROM dead_letters "
            "WHERE id > ? ORDER BY id LIMIT 1000"
        )
        last = 0
        while True:
            with self._database.reading() as sql:
                page = [DeadLetter(*row) for row in sql.execute(query, (last,))]
            if not page:
                return
            yield from page
            last = page[-1].id

    def dead_letter_event(self, letter_id: int) -> bytes:
        query = "SELECT event FROM dead_letters WHERE id = ?"
        with self._database.reading() as sql:
            row = sql.execute(query, (letter_id,)).fetchone() if 0 < letter_id < 1 << 63 else None
        if row is None:
            raise RowlineError(f"there is no dead letter {letter_id}; see `rowline dlq list`")
        return bytes(row[0])

    def replace_dead_letter(self, letter_id: int, reason: str, event: bytes) -> None:
        query = "UPDATE dead_letters SET reason = ?, event = ? WHERE id = ?"
        with self._database.writing() as sql:
            sql.execute(query, (reason, event, letter_id))

    def compact(self) -> None:
        self._database.compact()

    def record_replay(self, letter_id: int) -> None:
        """Remove a letter that its sink has now taken, and count it as delivered."""
        with self._database.writing() as sql:
            sql.execute(
                "UPDATE sinks SET delivered = delivered + 1 "
                "WHERE name = (SELECT sink FROM dead_letters WHERE id = ?)",
                (letter_id,),
            )
            sql.execute("DELETE FROM dead_letters WHERE id = ?", (letter_id,))

    def drop_dead_letter(self, letter_id: int) -> None:
        """Remove the letter and its digest, so that a later copy of the event is delivered."""
        with self._database.writing() as sql:
            sql.execute(
                "DELETE FROM digests WHERE (sink, digest) = (SELECT sinks.id, digest "
                "FROM dead_letters JOIN sinks ON name = sink WHERE dead_letters.id = ?)",
                (letter_id,),
            )
            sql.execute("DELETE FROM dead_letters WHERE id = ?", (letter_id,))

    def close(self) -> None:
        self._database.close()
