"""Commits as rules see them, each with the commits before it."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from rowline.store.queries import history
from rowline.store.records import SchemaChange
from rowline.store.session import Session
from rowline.store.times import BEGINNING, FOREVER


class CommitRow(NamedTuple):
    id: str
    twin_id: str
    table_id: str
    time: int
    place: int
    version: str
    table_version: str | None
    operation: str | None
    kind: str | None
    inserted: int | None
    updated: int | None
    deleted: int | None
    net_rows: int | None
    reason: str | None
    user_name: str | None
    engine: str | None
    run_id: str | None
    candidates: str | None
    job_namespace: str | None
    job_name: str | None
    rows_before: int | None
    row_tracking: str | None
    renumbered: bool | None
    changed_columns: str | None

    @property
    def is_on_branch(self) -> bool:
        return self.table_version is None and "+" not in self.version


_COLUMNS = {name: f"h.{name}" for name in CommitRow._fields} | {
    "job_namespace": "coalesce(j.namespace, h.stamp_namespace)",
    "job_name": "coalesce(j.name, h.stamp_job)",
}
_SELECT = f"""SELECT {", ".join(_COLUMNS.values())} FROM store_history h
    LEFT JOIN store_runs r ON r.id = h.run_id LEFT JOIN store_jobs j ON j.id = r.job_id"""
_NEWEST_FIRST = f"ORDER BY {history.NEWEST_FIRST}"
_PREVIOUS = f"""SELECT c.id, (
        SELECT h.id FROM store_history h WHERE h.table_id = c.table_id AND h.time <= c.time
            AND (h.time, h.place, h.id) < (c.time, c.place, c.id) {_NEWEST_FIRST} LIMIT 1)
    FROM store_history c WHERE c.id IN :ids"""
_WRITES = "h.table_id = :table AND h.kind = 'data' AND h.table_version IS NOT NULL"
_NEAR_COMMITS = 16
_FIRST_PAGE, _LARGEST_PAGE = 4, 4096


def by_id(session: Session, ids: Collection[str]) -> list[CommitRow]:
    return _rows(session, "h.id IN :ids", ids=ids) if ids else []


def by_twin_id(session: Session, ids: Collection[str]) -> list[CommitRow]:
    return _rows(session, "h.twin_id IN :ids", ids=ids)


def of_table(session: Session, table_id: str, since: int, size: int) -> Iterator[list[CommitRow]]:
    """The table's commits from a time on, oldest first, in pages."""
    query = """h.table_id = :table AND h.time >= :time
        AND (h.time, h.place, h.id) > (:time, :place, :id)
        ORDER BY h.time, h.place, h.id LIMIT :most"""
    after: dict[str, Any] = {"time": since, "place": -1, "id": ""}
    while page := _rows(session, query, table=table_id, most=size, **after):
        yield page
        after = {"time": page[-1].time, "place": page[-1].place, "id": page[-1].id}


def writes(session: Session, table_id: str, since: int, most: int = FOREVER) -> dict[str, int]:
    """The ids and times of the table's last commits of data to its main line, oldest first."""
    query = f"""SELECT h.id, h.time FROM store_history h WHERE {_WRITES} AND h.time >= :since
        {_NEWEST_FIRST} LIMIT :most"""
    return dict(reversed(session.rows(query, table=table_id, since=since, most=most)))


def _rows(session: Session, condition: str, **parameters: Any) -> list[CommitRow]:
    return list(map(CommitRow._make, session.rows(f"{_SELECT} WHERE {condition}", **parameters)))


class PastCommits:
    """Looks up the history before some commits. It preloads the two just before each."""

    def __init__(self, session: Session, commits: Sequence[CommitRow]) -> None:
        self.session = session
        self._rows = {each.id: each for each in commits}
        self._ids = list(self._rows)
        self._previous: dict[str, str | None] | None = None
        self._changes: dict[str, list[SchemaChange]] | None = None
        self._firsts: dict[tuple[str, str], int] = {}

    def earlier(
        self,
        commit: CommitRow,
        *,
        same: Sequence[str] = (),
        known: str = "id",
        since: int = BEGINNING,
    ) -> Iterator[CommitRow]:
        """The table's earlier commits, newest first, which are read only as they are asked for.

        They agree with the commit in the fields `same`, and have a value in the field `known`.
        """
        wanted = {name: getattr(commit, name) for name in same}
        last, previous = commit, self._links()
        for _ in range(_NEAR_COMMITS):
            if last.id not in previous:
                break
            if not (key := previous[last.id]) or (last := self._rows[key]).time < since:
                return
            if getattr(last, known) is not None:
                for name, value in wanted.items():
                    if getattr(last, name) != value:
                        break
                else:
                    yield last
        yield from self._read_on(last, wanted, known, since)

    def first_time(self, table_id: str, known: str = "id") -> int:
        """The time of the table's first commit with a value in this field, or else FOREVER."""
        if (table_id, known) not in self._firsts:
            query = f"""SELECT time FROM store_history
                WHERE table_id = :table AND {known} IS NOT NULL ORDER BY time LIMIT 1"""
            found = self.session.values(query, table=table_id)
            self._firsts[table_id, known] = found[0] if found else FOREVER
        return self._firsts[table_id, known]

    def schema_changes(self, commit: CommitRow) -> Sequence[SchemaChange]:
        if self._changes is None:
            self._changes = history.schema_changes(self.session, self._ids)
        return self._changes.get(commit.id, ())

    def _links(self) -> dict[str, str | None]:
        if self._previous is None:
            self._previous = dict(self.session.rows(_PREVIOUS, ids=self._ids))
            if further := set(filter(None, self._previous.values())) - self._previous.keys():
                self._previous.update(map(tuple, self.session.rows(_PREVIOUS, ids=further)))
            missing = set(filter(None, self._previous.values())) - self._rows.keys()
            self._rows |= {each.id: each for each in by_id(self.session, missing)}
        return self._previous

    def _read_on(
        self, last: CommitRow, wanted: dict[str, Any], known: str, since: int
    ) -> Iterator[CommitRow]:
        tests = "".join(
            f" AND {_COLUMNS[name]} {'IS NULL' if value is None else f'= :{name}'}"
            for name, value in wanted.items()
        )
        query = f"""h.table_id = :table AND h.time BETWEEN :since AND :time
            AND (h.time, h.place, h.id) < (:time, :place, :id)
            AND {_COLUMNS[known]} IS NOT NULL{tests} {_NEWEST_FIRST} LIMIT :most"""
        size = _FIRST_PAGE
        while True:
            place = {"table": last.table_id, "time": last.time, "place": last.place, "id": last.id}
            page = _rows(self.session, query, since=since, most=size, **place, **wanted)
            yield from page
            if len(page) < size:
                return
            last, size = page[-1], min(8 * size, _LARGEST_PAGE)
