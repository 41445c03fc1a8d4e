"""A table's versions, each with the earlier ones whose rows it keeps."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from rowline._core.errors import RowlineError
from rowline._core.text import storable
from rowline._core.times import parse_time, to_millis
from rowline.store.facts import CommitFacts
from rowline.store.queries.search import NotFoundError
from rowline.store.records import Node
from rowline.store.session import Session
from rowline.store.spans import span_at
from rowline.store.writing.commits import decode_commit
from rowline.store.writing.runs import decode_run

_HISTORY = """
    SELECT h.*, (SELECT min(c.facts) FROM store_commits c WHERE c.twin_id = h.twin_id) AS facts
    FROM store_history h WHERE h.table_id = :id ORDER BY h.time, h.place, h.id"""
_READS_ITSELF = f"""SELECT 1 FROM store_accesses a CROSS JOIN store_spans s
    WHERE a.run_id = :run AND a.side = 'in' AND a.version IS NULL
        AND {span_at("s", "a.name_id", "a.time")} AND s.table_id = :id"""


class StoredVersion(NamedTuple):
    version: str
    time: int
    bases: tuple[str, ...] | None
    """Empty if it replaced all the rows, and None if it is not known whose rows it keeps."""
    is_sure: bool
    """False if it may have replaced all the rows after all."""
    adds_values: bool
    run_id: str | None
    candidates: tuple[str, ...]


class VersionHistory:
    def __init__(self, session: Session, table_id: str) -> None:
        self._session = session
        self.versions: dict[str, StoredVersion] = {}
        """Oldest first."""
        self._current: list[tuple[int, str]] = []  # what readers saw from each time on
        self._files: dict[str | None, tuple[int, bool]] = {None: (0, True)}
        for row in session.rows(_HISTORY, id=table_id):
            if row.table_version is not None:
                self._current.append((row.time, row.table_version))
            if "+" not in row.version:
                self.versions[row.version] = self._read(row, decode_commit(row.facts))
        self._by_run = defaultdict(list)
        for each in self.versions.values():
            for run_id in (each.run_id, *each.candidates):
                self._by_run[run_id].append(each)

    def made_by(self, run_id: str) -> list[StoredVersion]:
        """The versions that the run made, or is a candidate for."""
        return self._by_run.get(run_id, [])

    def _read(self, row: Any, commit: CommitFacts) -> StoredVersion:
        metadata, parent = commit.metadata, row.parent_version
        replaces, is_sure = self._replaces(row, commit)
        run_id, candidates = row.statement_id or row.run_id, tuple((row.candidates or "").split())
        if replaces and run_id and self._session.rows(_READS_ITSELF, run=run_id, id=row.table_id):
            replaces = False
        bases: tuple[str, ...] | None = () if replaces or not parent else (parent,)
        if metadata.format == "delta" and row.kind == "rollback":
            bases = (metadata.source_version,) if metadata.source_version else None
        elif metadata.format == "iceberg" and metadata.source_version in self.versions:
            bases = (*(bases or ()), str(metadata.source_version))
        if bases and not all(each in self.versions for each in bases):
            bases = None
        is_empty = row.inserted == row.updated == row.deleted == 0 and not replaces
        adds_values = row.kind == "data" and not is_empty
        return StoredVersion(row.version, row.time, bases, is_sure, adds_values, run_id, candidates)

    def _replaces(self, row: Any, commit: CommitFacts) -> tuple[bool, bool]:
        """Whether no earlier row is left, and whether that is sure.

        Iceberg's log does not mark an INSERT OVERWRITE, so the table's files are counted.
        """
        added, removed = commit.metadata.file_counts or (0, 0)
        before, is_exact = self._files.get(row.parent_version, (0, False))
        if commit.metadata.lifecycle:
            self._files[row.version] = added, True
            # An overwrite by a condition copies rows. By key, rows that come again count as copies.
            if commit.metadata.lifecycle == "OVERWRITE" and row.basis != "key" and row.copied != 0:
                return False, row.copied is not None
            return True, True
        is_counted = is_exact and commit.metadata.file_counts is not None
        self._files[row.version] = max(before - removed, 0) + added, is_counted
        if not removed or removed < before or row.kind != "data":
            return False, True
        if not (row.updated == row.copied == 0 or self._is_insert(row.statement_id)):
            return False, True
        return is_exact, is_exact

    def _is_insert(self, run_id: str | None) -> bool:
        query = "SELECT facts FROM store_runs WHERE id = :id"
        steps = (decode_run(each).step for each in self._session.values(query, id=run_id or ""))
        return any(step and step.verb in ("INSERT", "CREATE") for step in steps)

    def current_between(self, start: int, end: int) -> Iterator[str]:
        """The versions that a reader could have seen. Empty text stands for one that is lost."""
        for time, version in reversed(self._current):
            if time <= end:
                yield version
            if time < start:
                return

    def find(self, table: Node, ref: object) -> str:
        """The version that a version or a time names."""
        text = storable(str(ref)).strip()
        if text in self.versions or (text.isdecimal() and not self.versions):
            return text
        try:
            time = None if text.isdecimal() else to_millis(parse_time(text, end=True))
        except RowlineError:
            time = None
        if not (found := time is not None and next(self.current_between(time + 1, time), None)):
            raise NotFoundError(f"the store knows no version of {table.name} at {text}")
        return found
