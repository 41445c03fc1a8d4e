"""From what a user types to a table, a column or a list of matches."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from rowline._core.errors import NotFoundError as NotFoundError
from rowline._core.errors import RowlineError, pruned_notice
from rowline._core.text import did_you_mean, storable
from rowline._core.times import from_millis
from rowline.store import names, visibility
from rowline.store.horizon import pruned_before
from rowline.store.queries import columns, nodes
from rowline.store.queries.columns import ColumnKey, ColumnNames
from rowline.store.reading.event import DECLARED_ORIGIN
from rowline.store.records import Node
from rowline.store.session import Session
from rowline.store.times import BEGINNING, DECLARED_AT, FOREVER

_MAX_LISTED = 8
_IN_DATASET_EVENT = f"""SELECT 1 FROM store_descriptions d
    WHERE d.subject_id = s.name_id AND d.aspect || '' = 'exists'
        AND CASE WHEN d.origin = '{DECLARED_ORIGIN}' THEN s.until = {FOREVER}
            ELSE d.first_at < s.until AND d.last_at >= s.since END"""
# A drop or a rename gives the freed name a placeholder table, which counts only once it is used.
_USED = f"""(
    EXISTS (SELECT 1 FROM store_history h WHERE h.table_id = s.table_id)
    OR EXISTS (SELECT 1 FROM store_accesses a
        WHERE a.name_id = s.name_id AND a.time >= s.since AND a.time < s.until)
    OR EXISTS ({_IN_DATASET_EVENT}))"""
# By a commit, a run, a DatasetEvent or a JobEvent. An output counts from the start of its run.
_REPORTED_BY_THEN = f"""(
    EXISTS (SELECT 1 FROM store_history h WHERE h.table_id = t.id AND h.time <= :time)
    OR EXISTS (SELECT 1 FROM store_spans s WHERE s.table_id = t.id AND s.since <= :time AND (
        :time >= (SELECT r.first_at FROM store_accesses a CROSS JOIN store_runs r
            WHERE a.name_id = s.name_id AND a.time >= s.since AND a.time < s.until
                AND r.id = a.run_id
            ORDER BY a.time, r.first_at LIMIT 1)
        OR EXISTS ({_IN_DATASET_EVENT} AND d.first_at <= :time)
        OR EXISTS (SELECT 1 FROM store_accesses a CROSS JOIN store_runs r
            WHERE a.name_id = s.name_id AND a.time = {DECLARED_AT} AND s.until = {FOREVER}
                AND r.id = a.run_id AND r.first_at <= :time))))"""
_EXISTS = f"EXISTS (SELECT 1 FROM store_spans s WHERE s.table_id = t.id AND {_USED})"
_NOT_DROPPED = "SELECT id FROM store_tables t WHERE (dropped_at IS NULL OR dropped_at > :time) AND "
_TABLES_BY_NAME = f"""
    SELECT p.name_id, p.since, p.until, t.id
    FROM store_names n CROSS JOIN store_spans p CROSS JOIN store_tables t
    WHERE p.name_id = n.id AND t.id = p.table_id AND {_EXISTS} AND """
_NAME_ENDS_WITH = "substr(n.folded, length(n.folded) - length(:folded)) IN :ends"
_HAS_NAME_LIKE = """EXISTS (SELECT 1 FROM store_spans p CROSS JOIN store_names n
    WHERE p.table_id = t.id AND n.id = p.name_id AND n.folded LIKE :like ESCAPE '!')"""
_HAS_LINEAGE = """EXISTS (
    SELECT 1 FROM store_spans s CROSS JOIN store_accesses a CROSS JOIN store_accesses other
    WHERE s.table_id = t.id AND a.name_id = s.name_id AND a.time >= s.since AND a.time < s.until
        AND other.run_id = a.run_id AND other.side <> a.side AND other.name_id <> a.name_id)"""


def find_table(session: Session, text: str, as_of: int | None = None) -> Node:
    """Find a table by id, location, NAMESPACE#NAME, name, end of a name or former name."""
    table_id = table_id_of(session, text, as_of)
    if table_id is None:
        hint = (
            did_you_mean(text, _names_of_similar_length(session, text))
            or "`rowline tables` lists them"
        )
        if (horizon := pruned_before(session)) != BEGINNING:
            hint += f" ({pruned_notice(from_millis(horizon))}, with the tables dropped by then)"
        raise NotFoundError(f"the store knows no table {text!r}; {hint}")
    return nodes.load(session, [table_id])[table_id]


def table_id_of(session: Session, text: str, as_of: int | None = None) -> str | None:
    text = storable(text)
    if by_id := session.values("SELECT table_id FROM store_spans WHERE id = :id", id=text):
        return str(by_id[0]) if visibility.sees(by_id[0]) else None
    full_name = names.from_text(text)
    folded = text.lower()
    lookups: list[tuple[str, dict[str, Any]]] = [
        ("n.id = :id", {"id": full_name and names.name_key(full_name)}),
        ("n.folded = :folded AND n.name = :name", {"folded": folded, "name": text}),
        ("n.folded = :folded", {"folded": folded}),
        (_NAME_ENDS_WITH, {"folded": folded, "ends": [c + folded for c in "./"]}),
        ("lower(n.namespace) || '.' || n.folded = :folded", {"folded": folded}),
    ]
    for condition, parameters in lookups if full_name else lookups[1:]:
        rows = session.rows(_TABLES_BY_NAME + condition, **parameters)
        rows = [row for row in rows if visibility.sees(row.id)]
        found = _tables_at(rows, DECLARED_AT - 1 if as_of is None else as_of)
        if len(found) > 1:
            tables = nodes.ordered(nodes.load(session, found).values())[:_MAX_LISTED]
            choices = ", ".join(f"{each.namespace}#{each.name}" for each in tables)
            raise RowlineError(
                f"{text!r} could be any of {len(found)} tables; write one of {choices}"
            )
        if found:
            return found.pop()
    return None


def _tables_at(rows: Sequence[Any], time: int) -> set[str]:
    """The tables that have these names at the time, or else those that had them last."""
    if current := {row.id for row in rows if row.since <= time < row.until}:
        return current
    nearest = sorted(rows, key=lambda row: (row.since <= time, -abs(row.since - time)))
    return set({row.name_id: row.id for row in nearest}.values())


def _names_of_similar_length(session: Session, text: str) -> list[str]:
    """The table names, and last parts of names, that are about as long as the text."""
    query = "SELECT id, name FROM store_tables WHERE length(name) >= :low LIMIT 20000"
    own = (name for key, name in session.rows(query, low=len(text) - 3) if visibility.sees(key))
    ends = (
        each for name in own for each in {name, name.rpartition("/")[2], name.rpartition(".")[2]}
    )
    return [each for each in ends if abs(len(each) - len(text)) <= 3]


def find_node(session: Session, node_id: str, as_of: int | None = None) -> Node:
    """A job by its id, or a table."""
    node_id = storable(node_id)
    jobs = nodes.load(session, (), [node_id] * visibility.sees(node_id))
    return jobs.get(node_id) or find_table(session, node_id, as_of)


def find_column(session: Session, table: Node, name: str, as_of: int | None) -> ColumnKey:
    time = DECLARED_AT if as_of is None else as_of
    key = ColumnNames(session, [table.id]).key(table.id, storable(name), time)
    listed, known = known_columns(session, table, None)
    if as_of is not None:
        listed_then, known_then = known_columns(session, table, as_of)
        listed, known = listed_then or listed, known | known_then
    # An empty answer for a misspelt column would read as "nothing depends on it".
    if known and key.dropped_at is None and not any(map(key.overlaps, known)):
        choices = ", ".join(sorted(listed)[: 4 * _MAX_LISTED])
        has = "has" if as_of is None else "had"
        raise NotFoundError(f"{table.name} has no known column {name!r}; it {has} {choices}")
    return key


def known_columns(
    session: Session, table: Node, as_of: int | None
) -> tuple[list[str], set[ColumnKey]]:
    """The names of the table's columns then, and those columns with all that lineage had named."""
    column_names = ColumnNames(session, [table.id])
    listed = [column.name for column in nodes.details(session, table, as_of).columns]
    time = DECLARED_AT if as_of is None else as_of
    known = {column_names.key(table.id, name, time) for name in listed}
    return listed, known | columns.linked(session, table.id, column_names, as_of)


def tables(
    session: Session, search: str, no_lineage: bool, limit: int | None, offset: int
) -> list[Node]:
    conditions = [_EXISTS]
    if search:
        conditions.append(_HAS_NAME_LIKE)
    if no_lineage:
        conditions.append(f"t.dropped_at IS NULL AND NOT {_HAS_LINEAGE}")
    if view := visibility.current():
        conditions.append("t.id IN :seen")
    query = f"""SELECT id FROM store_tables t WHERE {" AND ".join(conditions)}
        ORDER BY t.dropped_at IS NOT NULL, t.name, t.namespace, t.id LIMIT :most OFFSET :skip"""
    paging = {"most": limit or FOREVER, "skip": offset, "seen": view and view.visible}
    ids = session.values(query, like=like(search), **paging)
    return list(map(nodes.load(session, ids).__getitem__, ids))


def names_of_tables_with(session: Session, text: str) -> dict[str, list[str]]:
    """By id, all the names of each table that has the text in one."""
    query = f"""SELECT t.id, n.name FROM store_tables t CROSS JOIN store_spans p
        CROSS JOIN store_names n
        WHERE {_HAS_NAME_LIKE} AND {_EXISTS} AND p.table_id = t.id AND n.id = p.name_id"""
    found = defaultdict(list)
    for table_id, name in session.rows(query, like=like(text)):
        found[table_id].append(name)
    return {key: own for key, own in found.items() if visibility.sees(key)}


def jobs(session: Session, search: str, limit: int | None, offset: int) -> list[Node]:
    seen = "AND j.id IN :seen" if (view := visibility.current()) else ""
    query = f"""SELECT id FROM store_jobs j WHERE j.folded LIKE :like ESCAPE '!' {seen}
        AND EXISTS (SELECT 1 FROM store_shapes s CROSS JOIN store_runs r
            WHERE s.job_id = j.id AND r.shape_id = s.id)
        ORDER BY name, namespace LIMIT :most OFFSET :skip"""
    paging = {"most": limit or FOREVER, "skip": offset, "seen": view and view.visible_jobs}
    ids = session.values(query, like=like(search), **paging)
    return list(map(nodes.load(session, (), ids).__getitem__, ids))


def live_table_ids(session: Session, as_of: int | None) -> list[str]:
    """The tables that had been reported by then, and had not been dropped."""
    if as_of is None:
        return tables_alive_after(session, FOREVER)
    return session.values(_NOT_DROPPED + _REPORTED_BY_THEN, time=as_of)


def tables_alive_after(session: Session, time: int) -> list[str]:
    return session.values(_NOT_DROPPED + _EXISTS, time=time)


def reported_by(session: Session, table_ids: Collection[str], as_of: int) -> list[str]:
    query = f"SELECT id FROM store_tables t WHERE id IN :ids AND {_REPORTED_BY_THEN}"
    return session.values(query, ids=table_ids, time=as_of)


def like(search: str) -> str:
    escaped = "".join("!" + c if c in "!%_" else c for c in storable(search).lower())
    return f"%{escaped}%"


def loosely_like(search: str) -> str:
    """SQLite's lower() knows only ASCII, so any character may stand for another one."""
    return "".join(c if c.isascii() else "_" for c in like(search))
