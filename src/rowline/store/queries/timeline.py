"""A table's commits over time: their sums in equal spans, and a list to filter and sort."""

from datetime import datetime
from typing import Literal

from rowline._core.times import from_millis
from rowline.store import visibility
from rowline.store.queries import history, search
from rowline.store.records import Commit, Node, Record
from rowline.store.session import Session
from rowline.store.times import BEGINNING, FOREVER

SPANS = 120

Order = Literal["newest", "oldest", "inserted", "updated", "deleted"]
Only = Literal["updates", "deletes", "schema", "unknown", "no-run"]

_UNKNOWN = "(h.inserted IS NULL OR h.updated IS NULL OR h.deleted IS NULL)"
_ALTERS = "EXISTS (SELECT 1 FROM store_schema_changes c WHERE c.commit_id = h.id AND NOT c.implied)"
# A count that is not known may be more than zero.
_ONLY = {
    "updates": "coalesce(h.updated, 1) > 0",
    "deletes": "coalesce(h.deleted, 1) > 0",
    "schema": _ALTERS,
    "unknown": _UNKNOWN,
    "no-run": "h.run_id IS NULL",
}
_HAS_TEXT = """lower(coalesce(h.operation, '') || ' ' || h.version || ' '
    || coalesce({job}, '') || ' ' || coalesce(h.user_name, ''))
    LIKE :like ESCAPE '!'"""
_IN_RANGE = "h.table_id = :id AND h.time >= :start AND h.time <= :end"


class TimeBucket(Record, frozen=True, kw_only=True):
    """The sums leave out the `unknown` counts. `version` is that of its commit, if it has one."""

    place: int
    start: datetime
    end: datetime
    commits: int
    inserted: int
    updated: int
    deleted: int
    unknown: int
    schema_changes: int
    version: str


def spans(session: Session, table: Node, start: int | None, end: int | None) -> list[TimeBucket]:
    """Divide the commits' time range into `SPANS` buckets, and return those with a commit."""
    query = f"SELECT min(h.time), max(h.time) FROM store_history h WHERE {_IN_RANGE}"
    [(first, last)] = session.rows(query, **_range(table, start, end))
    if first is None:
        return []
    query = f"""SELECT (h.time - :start) * {SPANS} / :length, min(h.time), max(h.time), count(*),
            sum(h.inserted), sum(h.updated), sum(h.deleted),
            sum(CASE WHEN {_UNKNOWN} THEN 1 ELSE 0 END), sum(CASE WHEN {_ALTERS} THEN 1 ELSE 0 END),
            min(h.version)
        FROM store_history h WHERE {_IN_RANGE} GROUP BY 1 ORDER BY 1"""
    rows = session.rows(query, length=last - first + 1, **_range(table, first, last))
    return [
        TimeBucket(
            place=place,
            start=from_millis(since),
            end=from_millis(until),
            version=version,
            **{
                name: int(n or 0)
                for name, n in zip(TimeBucket.__struct_fields__[3:], sums, strict=False)
            },
        )
        for place, since, until, *sums, version in rows
    ]


def commits(
    session: Session,
    table: Node,
    between: tuple[int | None, int | None],
    only: Only | None,
    text: str,
    order: Order,
    limit: int,
) -> list[Commit]:
    # To match a hidden job's name would let a reader spell it out.
    view = visibility.current()
    job = "CASE WHEN j.id IN :jobs THEN j.name END" if view else "j.name, h.stamp_job"
    parts = [_IN_RANGE, only and _ONLY[only], text and _HAS_TEXT.format(job=job)]
    condition = " AND ".join(filter(None, parts))
    by_time = {"newest": history.NEWEST_FIRST, "oldest": "h.time, h.place, h.id"}
    ordering = by_time.get(order, f"coalesce(h.{order}, -1) DESC, {history.NEWEST_FIRST}")
    given = {**_range(table, *between), "like": search.loosely_like(text)}
    given["jobs"] = view and view.visible_jobs
    return history.commits_where(session, condition, given, ordering, limit)


def _range(table: Node, start: int | None, end: int | None) -> dict[str, object]:
    return {
        "id": table.id,
        "start": BEGINNING if start is None else start,
        "end": FOREVER if end is None else end,
    }
