"""The commits that rules have yet to check, and how far each rule has got.

A commit is listed in the transaction that stores it, and again whenever its run or its counts
change. So no order of arrival, and no crash, keeps it from the rules.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from rowline._core.times import DAY, HOUR
from rowline.store.session import Session
from rowline.store.times import BEGINNING, FOREVER

NEW_TABLE_MILLIS = HOUR
"""A table that is new to the store has old history, up to this long before the last check."""
RETIRED_MILLIS = 7 * DAY
"""A rule that nobody has checked for so long is forgotten, and holds no commit in the list."""

_NOTE_TABLES = """INSERT INTO store_rule_tables
    SELECT DISTINCT table_id, CAST(:since AS BIGINT) FROM store_history WHERE twin_id IN :ids
    ON CONFLICT DO NOTHING"""
_NOTE_COMMITS = """INSERT INTO store_unchecked
    SELECT CAST(:serial AS BIGINT), h.id FROM store_history h CROSS JOIN store_rule_tables t
    WHERE {} AND h.time >= :since AND t.table_id = h.table_id AND h.time >= t.since
    ON CONFLICT DO NOTHING"""
_KNOWN_TABLES = f"""INSERT INTO store_rule_tables SELECT id, {BEGINNING} FROM store_tables t
    WHERE EXISTS (SELECT 1 FROM store_history WHERE table_id = t.id) ON CONFLICT DO NOTHING"""
_NEXT = """SELECT serial, commit_id FROM store_unchecked WHERE serial > :after AND serial <= (
    SELECT max(serial) FROM (
        SELECT serial FROM store_unchecked WHERE serial > :after AND serial <= :until
        ORDER BY serial LIMIT :most) page)"""


class RuleProgress(NamedTuple):
    since: int
    """When it was switched on. It fires for nothing earlier."""
    checked_serial: int
    fired: int
    undecided: int


def note(session: Session, twin_ids: Collection[str], horizon: int) -> None:
    """List these commits, if any rule is switched on."""
    if not twin_ids:
        return
    query = """SELECT min(since), max(checked_at), (SELECT max(serial) FROM store_events)
        FROM store_rules"""
    [(since, checked_at, serial)] = session.rows(query)
    if since is not None:
        session.rows(_NOTE_TABLES, ids=twin_ids, since=checked_at - NEW_TABLE_MILLIS)
        query = _NOTE_COMMITS.format("h.twin_id IN :ids")
        session.rows(query, ids=twin_ids, since=max(since, horizon), serial=serial)


def switch_on(session: Session, names: Collection[str], time: int) -> None:
    """Rules that are on already go on from where they are. The others start at this time."""
    query = "DELETE FROM store_rules WHERE checked_at < :before AND NOT name IN :names"
    session.rows(query, before=time - RETIRED_MILLIS, names=names)
    if not (new := set(names) - progress(session, names).keys()):
        return
    serial = newest_serial(session)
    # A new rule must not hide that the others have been off, and have tables to catch up on.
    checked_at = session.values("SELECT max(checked_at) FROM store_rules")[0] or time
    session.insert("store_rules", ((name, time, serial - 1, checked_at, 0, 0) for name in new))
    session.rows(_KNOWN_TABLES)
    # If the store was down at that time, it may have taken commits since.
    query = _NOTE_COMMITS.format("h.table_id IN (SELECT id FROM store_tables)")
    session.rows(query, since=time, serial=serial)


def progress(session: Session, names: Collection[str]) -> dict[str, RuleProgress]:
    query = f"SELECT name, {', '.join(RuleProgress._fields)} FROM store_rules WHERE name IN :names"
    return {name: RuleProgress(*rest) for name, *rest in session.rows(query, names=names)}


def newest_serial(session: Session) -> int:
    return int(session.values("SELECT max(serial) FROM store_events")[0] or 0)


def listed(session: Session, after: int, until: int, most: int) -> dict[str, int]:
    """The ids of about `most` of the next commits, each with the last serial that lists it."""
    rows = session.rows(_NEXT, after=after, until=until, most=most)
    return {commit_id: serial for serial, commit_id in sorted(map(tuple, rows))}


def table_starts(session: Session, table_ids: Collection[str]) -> dict[str, int]:
    """The time at which each table's old history ends."""
    query = "SELECT table_id, since FROM store_rule_tables WHERE table_id IN :ids"
    return dict.fromkeys(table_ids, BEGINNING) | dict(session.rows(query, ids=table_ids))


def advance(session: Session, names: Collection[str], serial: int) -> None:
    query = """UPDATE store_rules SET checked_serial = :serial
        WHERE name IN :names AND checked_serial < :serial"""
    session.rows(query, names=names, serial=serial)
    session.rows(
        "DELETE FROM store_unchecked WHERE serial <= (SELECT min(checked_serial) FROM store_rules)"
    )


def note_checked(session: Session, names: Collection[str], time: int) -> None:
    query = "UPDATE store_rules SET checked_at = :time WHERE name IN :names"
    session.rows(query, names=names, time=time)


def add_counts(session: Session, column: str, counts: Mapping[str, int]) -> None:
    """`column` is fired or undecided."""
    query = f"UPDATE store_rules SET {column} = {column} + :count WHERE name = :name"
    session.execute_many(query, [{"name": name, "count": n} for name, n in counts.items()])


def prune(session: Session, horizon: int) -> None:
    session.rows("DELETE FROM store_rules WHERE checked_at < :at", at=horizon - RETIRED_MILLIS)
    session.rows(
        f"""DELETE FROM store_unchecked
        WHERE serial <= (SELECT coalesce(min(checked_serial), {FOREVER}) FROM store_rules)"""
    )
    session.rows(
        """DELETE FROM store_rule_tables
        WHERE NOT EXISTS (SELECT 1 FROM store_tables WHERE id = store_rule_tables.table_id)"""
    )
