"""Commits and runs, newest first."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rowline._core.text import storable
from rowline._core.times import from_millis
from rowline.store.queries import gaps, nodes, uses
from rowline.store.records import Commit, Node, Run, SchemaChange, Use
from rowline.store.session import Session
from rowline.store.spans import within
from rowline.store.times import BEGINNING, FOREVER
from rowline.store.writing.folding import MAX_GAP

NEWEST_FIRST = "h.time DESC, h.place DESC, h.id DESC"

_COPIED_COLUMNS = (
    *("version", "parent_version", "operation", "kind", "basis", "inserted", "updated"),
    *("deleted", "copied", "net_rows", "reason", "engine", "run_id", "evidence"),
)
_RUN_PAGE = """SELECT * FROM store_runs WHERE {} AND NOT declared
    ORDER BY first_at DESC, id LIMIT :most OFFSET :skip"""
_OF_JOB = """SELECT own.id FROM store_shapes s CROSS JOIN store_runs own
    WHERE s.job_id = :id AND own.shape_id = s.id AND own.first_at >= :since"""
_NTH_RUN = """SELECT max((
        SELECT first_at FROM store_runs WHERE shape_id = s.id
        ORDER BY first_at DESC LIMIT 1 OFFSET :skip))
    FROM store_shapes s WHERE s.job_id = :id"""
_OF_TABLE = """SELECT a.run_id FROM store_spans s CROSS JOIN store_accesses a
    WHERE s.table_id = :id AND a.name_id = s.name_id AND a.time < s.until
        AND a.time >= CASE WHEN s.since > :since THEN s.since ELSE :since END
        AND coalesce(a.version_basis, '') <> 'unused'"""
_NTH_ACCESS = f"""SELECT max((
        SELECT a.time FROM store_accesses a WHERE a.name_id = s.name_id AND {within("a.time", "s")}
        ORDER BY a.time DESC LIMIT 1 OFFSET :skip))
    FROM store_spans s WHERE s.table_id = :id"""


def commits(
    session: Session,
    *,
    table: Node | None = None,
    version: str | None = None,
    run_id: str | None = None,
    limit: int | None = None,
    offset: int = 0,
) -> list[Commit]:
    filters = {
        "table_id": table and table.id,
        "version": version and storable(version),
        "run_id": run_id and stored_id(session, run_id),
    }
    given = {name: value for name, value in filters.items() if value is not None}
    condition = " AND ".join(f"h.{name} = :{name}" for name in given) or "1 = 1"
    return commits_where(session, condition, given, NEWEST_FIRST, limit, offset)


def commits_where(
    session: Session,
    condition: str,
    given: Mapping[str, object],
    order: str,
    limit: int | None,
    offset: int = 0,
) -> list[Commit]:
    """The condition and the order are on the commit `h` and its job `j`."""
    query = f"""
        SELECT h.*, coalesce(j.namespace, h.stamp_namespace) AS job_namespace,
            coalesce(j.name, h.stamp_job) AS job_name
        FROM store_history h
        LEFT JOIN store_runs r ON r.id = h.run_id LEFT JOIN store_jobs j ON j.id = r.job_id
        WHERE {condition} ORDER BY {order} LIMIT :most OFFSET :skip"""
    rows = session.rows(query, most=limit or FOREVER, skip=offset, **given)
    tables = nodes.load(session, {row.table_id for row in rows})
    changes = schema_changes(session, (row.id for row in rows))
    after_gaps = gaps.preceding_commits(session, rows)
    return [
        Commit(
            table=tables[row.table_id],
            committed_at=from_millis(row.time),
            user=row.user_name,
            job_namespace=row.job_namespace,
            job_name=row.job_name,
            candidates=tuple((row.candidates or "").split()),
            schema_changes=tuple(changes[row.id]),
            follows_gap=row.id in after_gaps,
            **{name: getattr(row, name) for name in _COPIED_COLUMNS},
        )
        for row in rows
    ]


def schema_changes(session: Session, commit_ids: Iterable[str]) -> dict[str, list[SchemaChange]]:
    """Each commit's schema changes, by its id. A commit that has none gives an empty list."""
    changes = defaultdict(list)
    query = """SELECT commit_id, change, column_name, old_value, new_value
        FROM store_schema_changes WHERE commit_id IN :ids AND NOT implied
        ORDER BY commit_id, place"""
    for commit_id, change, column, before, after in session.rows(query, ids=commit_ids):
        changes[commit_id].append(
            SchemaChange(change=change, column=column, before=before, after=after)
        )
    return changes


def run(session: Session, run_id: str) -> Run | None:
    query = "SELECT * FROM store_runs WHERE id = :id AND NOT declared"
    return next(iter(_runs(session, session.rows(query, id=stored_id(session, run_id)))), None)


def stored_id(session: Session, run_id: str) -> str:
    """The id of a step that was folded into a Spark statement stands for that statement."""
    run_id = storable(run_id).lower()
    query = "SELECT folded_into FROM store_steps WHERE id = :id AND folded_into IS NOT NULL"
    return str(next(iter(session.values(query, id=run_id)), run_id))


def runs(session: Session, of: Node | str, limit: int | None, offset: int) -> list[Run]:
    """The runs of a job, those that used a table, or the children of the run with this id."""
    page = {"most": limit or FOREVER, "skip": offset}
    if isinstance(of, str):
        query = _RUN_PAGE.format("parent_id = :id")
        return _runs(session, session.rows(query, id=storable(of).lower(), **page))
    nth_time, ids = (_NTH_RUN, _OF_JOB) if of.kind == "job" else (_NTH_ACCESS, _OF_TABLE)
    query, depth = _RUN_PAGE.format(f"id IN ({ids})"), offset + (limit or FOREVER)
    # Only the end of a long history is sorted, and more of it if that may have left a run out.
    while True:
        depth *= 4
        [since] = session.values(nth_time, id=of.id, skip=depth) if limit else [None]
        rows = session.rows(query, id=of.id, since=BEGINNING if since is None else since, **page)
        if since is None or (len(rows) == limit and rows[-1].first_at >= since + MAX_GAP):
            return _runs(session, rows)


def _runs(session: Session, rows: Sequence[Any]) -> list[Run]:
    found = uses.load(session, [row.id for row in rows])
    table_ids = {use.table_id for side in found.values() for use in side.values()}
    nodes_by_id = nodes.load(session, table_ids, {row.job_id for row in rows})
    tables = defaultdict(list)
    for (run_id, side), own in found.items():
        listed = {
            Use(
                table=nodes_by_id[use.table_id],
                version=each.version,
                version_basis=uses.shown_basis(each),
                certain=use.certain,
            )
            for use in own.values()
            for each in use.versions
        }
        for use in sorted(listed, key=_use_order):
            tables[run_id, "unwritten" if use.version_basis == "unwritten" else side].append(use)
    return [
        Run(
            id=row.id,
            job=nodes_by_id[row.job_id],
            state=row.state,
            started_at=None if row.started_at is None else from_millis(row.started_at),
            ended_at=None if row.ended_at is None else from_millis(row.ended_at),
            parent_id=row.parent_id,
            engine=row.engine,
            inputs=tuple(tables[row.id, "in"]),
            outputs=tuple(tables[row.id, "out"]),
            unwritten=tuple(use.table for use in tables[row.id, "unwritten"]),
        )
        for row in rows
    ]


def _use_order(use: Use) -> tuple[object, ...]:
    return use.table.name, use.table.id, use.version or "", use.version_basis or "", use.certain
