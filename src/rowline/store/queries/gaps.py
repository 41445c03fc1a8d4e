"""Gaps: commits whose parent the store lacks, although it has earlier commits of their table.

They are worked out when asked for, so writes pay nothing for them. Pruning leaves holes on purpose,
so a hole is a gap only if the commit before it was made after the time that was pruned.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from rowline._core.times import from_millis
from rowline.store.facts import version_key
from rowline.store.horizon import pruned_before
from rowline.store.records import Gap, Node
from rowline.store.session import Session
from rowline.store.times import BEGINNING, FOREVER

_NEIGHBOURS = 10
_COLUMNS = "id, table_id, time, place, version, parent_version, table_version, kind"
# Nearly every commit comes right after its parent, and the index gives them in that order.
_SUSPECTS = f"""
    SELECT {_COLUMNS} FROM store_history WHERE id IN (
        SELECT id FROM (
            SELECT id, parent_version, lag(version) OVER (ORDER BY time, place, id) AS preceding
            FROM store_history WHERE table_id = :table AND time >= :since
        ) ordered WHERE parent_version <> coalesce(preceding, ''))
    ORDER BY time, place, id"""
_EARLIER = f"""
    SELECT {_COLUMNS} FROM store_history
    WHERE table_id = :table AND time <= :time AND (time, place, id) < (:time, :place, :id)
    ORDER BY time DESC, place DESC, id DESC LIMIT {_NEIGHBOURS}"""
_NTH_NEWEST = """SELECT time FROM store_history WHERE table_id = :table
    ORDER BY time DESC LIMIT 1 OFFSET :skip"""


def of_table(
    session: Session,
    table: Node,
    *,
    since: int | None = None,
    newest: int | None = None,
) -> list[Gap]:
    """The gaps that end at or after `since`, or else among the `newest` commits, oldest first."""
    if newest:
        since = next(iter(session.values(_NTH_NEWEST, table=table.id, skip=newest)), None)
    start = max(since or BEGINNING, pruned_before(session))
    rows = session.rows(_SUSPECTS, table=table.id, since=start)
    before = preceding_commits(session, rows)
    return [
        Gap(
            table=table,
            after_version=before[row.id].version,
            after_time=from_millis(before[row.id].time),
            before_version=row.version,
            before_time=from_millis(row.time),
            missing_version=row.parent_version,
        )
        for row in rows
        if row.id in before
    ]


def preceding_commits(session: Session, rows: Sequence[Any]) -> dict[str, Any]:
    """For each of these history rows that ends a gap, by id, the row where that gap begins."""
    given = {(row.table_id, row.version) for row in rows}
    by_table: dict[str, list[Any]] = defaultdict(list)
    for row in filter(_is_on_main, rows):
        if row.parent_version and (row.table_id, row.parent_version) not in given:
            by_table[row.table_id].append(row)
    found = {}
    for table_id, own in by_table.items():
        # An Iceberg snapshot whose parent had expired comes with a gap entry that says so.
        excuses = {row.id: (row.parent_version, f"{row.version}+gap") for row in own}
        stored = _stored_versions(session, table_id, [v for e in excuses.values() for v in e])
        for row in own:
            before = stored.isdisjoint(excuses[row.id]) and _before_hole(session, row)
            if before and before.time >= pruned_before(session):
                found[row.id] = before
    return found


def _stored_versions(session: Session, table_id: str, versions: Collection[str]) -> set[str]:
    """Those of the versions that the store has."""
    query = "SELECT version FROM store_history WHERE table_id = :table AND version_key IN :keys"
    found = session.values(query, table=table_id, keys=map(version_key, versions))
    return set(versions).intersection(found)


def oldest_commit(session: Session, table_id: str) -> Any | None:
    query = f"""SELECT {_COLUMNS} FROM store_history
        WHERE table_id = :table AND time BETWEEN :since AND {FOREVER}
        ORDER BY time, place, id LIMIT 1"""
    rows = session.rows(query, table=table_id, since=pruned_before(session))
    return rows[0] if rows else None


def _before_hole(session: Session, row: Any) -> Any | None:
    """The last commit before a row whose parent is missing. None if there is no hole between."""
    earlier = session.rows(_EARLIER, table=row.table_id, time=row.time, place=row.place, id=row.id)
    # A rollback to the parent, or a gap in the table's own log that ends there, stands for it.
    if any(each.version.partition("+")[0] == row.parent_version for each in earlier):
        return None
    # A writer with a slow clock can date a later version before the first one that was watched.
    is_numbered = row.place > 1
    older = (each for each in earlier if each.place < row.place or not is_numbered)
    return next(filter(_is_on_main, older), None)


def _is_on_main(row: Any) -> bool:
    return row.table_version is not None or "+" in row.version
