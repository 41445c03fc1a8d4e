"""What lies around a commit: its table's names, its possible writers, and its readers."""

from collections import defaultdict
from collections.abc import Collection

from rowline.facets.names import path_of
from rowline.store.queries import analysis, nodes
from rowline.store.queries.columns import ColumnNames
from rowline.store.queries.commit_rows import CommitRow
from rowline.store.queries.walk import Walk, WalkPosition
from rowline.store.records import Node
from rowline.store.session import Session
from rowline.store.writing import linking

_HAS_COMMITS = "EXISTS (SELECT 1 FROM store_history h WHERE h.table_id = t.id)"


def table_labels(session: Session, table_ids: Collection[str]) -> dict[str, tuple[str, ...]]:
    """Each table's location and its names in catalogs, former ones too."""
    query = """SELECT s.table_id, n.namespace, n.name FROM store_spans s CROSS JOIN store_names n
        WHERE s.table_id IN :ids AND n.id = s.name_id"""
    labels = defaultdict(set)
    for table_id, namespace, name in session.rows(query, ids=table_ids):
        labels[table_id].add(path_of(namespace, name) or name)
    return {table_id: tuple(sorted(labels[table_id])) for table_id in table_ids}


def tables_with_commits(session: Session) -> dict[str, tuple[str | None, int | None]]:
    """By id, each one's location, and the time at which it was dropped."""
    query = f"SELECT id, path, dropped_at FROM store_tables t WHERE {_HAS_COMMITS}"
    return {table_id: (path, dropped_at) for table_id, path, dropped_at in session.rows(query)}


def added_columns(session: Session, table_id: str, since: int, until: int) -> list[tuple[str, int]]:
    query = """SELECT c.column_name, h.time FROM store_history h CROSS JOIN store_schema_changes c
        WHERE h.table_id = :table AND h.time BETWEEN :since AND :until
            AND c.commit_id = h.id AND c.change = 'add'"""
    return [tuple(row) for row in session.rows(query, table=table_id, since=since, until=until)]


def possible_jobs(session: Session, commit: CommitRow) -> list[tuple[str, str]]:
    """For a commit with no run: the jobs of its candidates, or of writers that have not ended."""
    run_ids = (commit.candidates or "").split()
    unended = "" if run_ids else "AND r.state = 'RUNNING'"
    query = f"""SELECT DISTINCT j.namespace, j.name FROM store_runs r CROSS JOIN store_jobs j
        WHERE r.id IN :ids AND j.id = r.job_id {unended} ORDER BY 2, 1"""
    ids = run_ids or linking.possible_writers(session, (commit.twin_id, commit.table_id))
    return [tuple(row) for row in session.rows(query, ids=ids)]


def readers(session: Session, commit: CommitRow, column: str) -> dict[str, bool]:
    """The jobs that were reading a column before the commit, and whether that is certain."""
    time = commit.time - 1
    key = ColumnNames(session, [commit.table_id]).key(commit.table_id, column, time)
    walk = Walk(session, downstream=True, as_of=time, skip_ended=True)
    certain: dict[str, bool] = defaultdict(bool)
    for edge in walk.traverse([WalkPosition(commit.table_id, key)], depth=1):
        end_id = edge.hop.end and edge.hop.end.table_id
        if end_id != commit.table_id and (reader_id := edge.hop.run.job_id or end_id):
            certain[reader_id] |= edge.certain
    found = nodes.load(session, certain, certain)
    return {found[key].name: is_certain for key, is_certain in certain.items()}


def downstream(session: Session, table_id: str, columns: Collection[str], time: int) -> list[Node]:
    """The tables, models and dashboards that a table or some columns feed, nearest first."""
    names = ColumnNames(session, [table_id])
    start = [WalkPosition(table_id, names.key(table_id, name, time)) for name in columns]
    edges = Walk(session, downstream=True, skip_ended=True).traverse(
        start or [WalkPosition(table_id)]
    )
    found = {each.node.id: each.node for each in analysis.reached(session, edges)}
    return [node for node in found.values() if node.kind != "job" and node.id != table_id]
