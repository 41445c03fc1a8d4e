"""A toy format: `_acme/N.json` lists the Parquet files of version N, and gives its time."""

import json
from collections.abc import Iterator
from datetime import datetime

from rowline import RowlineError
from rowline.plugins import (
    Change,
    Checkup,
    Column,
    Commit,
    Cursor,
    DataFile,
    Entry,
    FileChange,
    Layout,
    Span,
    Start,
    Storage,
    TableGone,
    select,
)

COLUMNS = (Column(name="id", type="int64", value_type="long", stored_names=("id",)),)


class AcmeLog:
    def __init__(self, storage: Storage, root: str) -> None:
        self._storage, self._root = storage, root
        self.count = len(storage.files(f"{root}/_acme"))

    def table_id(self) -> str | None:
        return None

    def schema(self) -> tuple[Column, ...]:
        return COLUMNS

    def checkup(self, name: str | None) -> Checkup:
        return Checkup(row_tracking="off", lineage=None, files=None, sql=[])

    def entries(self, span: Span) -> Iterator[Entry]:
        def times() -> list[tuple[int, datetime]]:
            return [(version, self._read(version)[0]) for version in range(self.count)]

        return map(self.entry, select(span, self.count, self._place, times))

    def entry(self, version: int) -> Entry:
        time, after = self._read(version)
        before = self._read(version - 1)[1] if version else []
        files = [FileChange(DataFile(each), None) for each in before if each not in after]
        files += [FileChange(None, DataFile(each)) for each in after if each not in before]
        commit = Commit(
            format="acme",
            location=self._root,
            table_id=None,
            version=str(version),
            table_version=str(version),
            parent_version=str(version - 1) if version else None,
            committed_at=time,
            operation=None,
            kind="data",
            schema=COLUMNS,
        )
        return Entry(commit, Change(files, before=Layout(COLUMNS), after=Layout(COLUMNS)))

    def _place(self, version: str) -> int:
        if not (version.isdecimal() and int(version) < self.count):
            raise RowlineError(f"there is no version {version}")
        return int(version)

    def _read(self, version: int) -> tuple[datetime, list[str]]:
        facts = json.loads(self._storage.read(f"{self._root}/_acme/{version}.json"))
        files = [f"{self._root}/{name}" for name in facts["files"]]
        return datetime.fromisoformat(facts["time"]), files


class AcmeFollower:
    """It begins with version 0, whatever the watcher's `Start` says."""

    def __init__(self, storage: Storage, cursor: Cursor | None) -> None:
        self._storage, self.cursor = storage, cursor

    def log(self, location: str) -> AcmeLog:
        return AcmeLog(self._storage, location)

    def poll(self, location: str) -> Iterator[Entry]:
        log = self.log(location)
        if not log.count:
            raise TableGone
        done = int(self.cursor.version) + 1 if self.cursor and self.cursor.version else 0
        for entry in map(log.entry, range(done, log.count)):
            self.cursor = Cursor.after(entry.commit)
            yield entry


class AcmeEmitter:
    format, marker = "acme", "_acme"

    def root(self, location: str) -> str:
        return location

    def recognises(self, storage: Storage, folder: str) -> bool:
        return AcmeLog(storage, folder).count > 0

    def open(self, storage: Storage, location: str) -> AcmeLog | None:
        return AcmeLog(storage, location) if self.recognises(storage, location) else None

    def follow(
        self, storage: Storage, root: str, cursor: Cursor | None, start: Start
    ) -> AcmeFollower:
        return AcmeFollower(storage, cursor)
