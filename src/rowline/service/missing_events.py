"""The events that were delivered to the store and that it no longer has, by their digests."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import closing
from pathlib import Path

from rowline._core.sqlite import SqliteFile
from rowline._core.text import counted
from rowline.store.contents import StoreContents

FILE_NAME = "missing.db"

_FORMAT = 1
_SCHEMA = (
    "CREATE TABLE missing (sink TEXT, digest BLOB, PRIMARY KEY (sink, digest)) WITHOUT ROWID",
)


class MissingEvents:
    """The digests of one sink's lost events. Their file is created at the first loss."""

    def __init__(self, state: Path, sink: str) -> None:
        self._path, self._sink = state / FILE_NAME, sink

    def _open(self) -> closing[SqliteFile]:
        return closing(SqliteFile(self._path, _FORMAT, _SCHEMA))

    def add(self, digests: Collection[bytes]) -> None:
        with self._open() as file, file.writing() as sql:
            rows = ((self._sink, digest) for digest in digests)
            sql.executemany("INSERT OR IGNORE INTO missing VALUES (?, ?)", rows)

    def count(self) -> int:
        if not self._path.exists():
            return 0
        with self._open() as file, file.reading() as sql:
            query = "SELECT count(*) FROM missing WHERE sink = ?"
            return int(sql.execute(query, (self._sink,)).fetchone()[0])

    def among(self, digests: Collection[bytes]) -> set[bytes]:
        query = "SELECT digest FROM missing WHERE sink = ? AND digest IN ({})"
        with self._open() as file, file.reading() as sql:
            rows = sql.execute(query.format(",".join("?" * len(digests))), (self._sink, *digests))
            return {digest for (digest,) in rows}

    def drop_returned(self, store: StoreContents) -> None:
        """Take out the events that the store has again."""
        for page in self._pages():
            self._drop(store.events(page))

    def clear(self) -> None:
        for page in self._pages():
            self._drop(page)

    def _drop(self, digests: Iterable[bytes]) -> None:
        if rows := [(self._sink, digest) for digest in digests]:
            with self._open() as file, file.writing() as sql:
                sql.executemany("DELETE FROM missing WHERE sink = ? AND digest = ?", rows)

    def _pages(self) -> Iterator[list[bytes]]:
        query = "SELECT digest FROM missing WHERE sink = ? AND digest > ? ORDER BY 1 LIMIT 10000"
        last = b""
        while self._path.exists():
            with self._open() as file, file.reading() as sql:
                page = [digest for (digest,) in sql.execute(query, (self._sink, last))]
            if not page:
                return
            yield page
            last = page[-1]

    def problem(self) -> str | None:
        if not (count := self.count()):
            return None
        return (
            f"the store lacks {counted(count, 'event')} that it had taken, so it was replaced by "
            "an older or an empty one; have their producers send them again, or run "
            f"`rowline forget {self._sink}` to accept the loss"
        )
