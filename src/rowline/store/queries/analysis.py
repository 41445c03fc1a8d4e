"""Questions that are answered by walking: impact, tags, migration order and the whole graph."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence, Set
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from rowline._core.deadlines import checked
from rowline.store.queries import nodes, search
from rowline.store.queries.columns import ColumnNames
from rowline.store.queries.nodes import LatestFacets
from rowline.store.queries.walk import Marks, TraversedEdge, Walk, WalkPosition, edge_order
from rowline.store.records import Edge, Graph, Node, Reached, Step
from rowline.store.session import Session


class _Visit(NamedTuple):
    depth: int
    column: str | None
    marks: Marks


def reached(
    session: Session, traversed: Iterable[TraversedEdge], start: Iterable[WalkPosition] = ()
) -> list[Reached]:
    """A row for each table or job. A table whose columns differ in their marks gets several."""
    tables: dict[str, set[_Visit]] = defaultdict(set)
    jobs: dict[str, set[_Visit]] = defaultdict(set)
    for table_id, column, marks in start:
        tables[table_id].add(_Visit(0, column and column.name, marks))
    for edge in checked(traversed):
        hop, column = edge.hop, edge.end_column
        if hop.run.job_id:
            # The job that masks a value has seen it unmasked.
            marks = edge.marks._replace(masked=edge.before.masked)
            jobs[hop.run.job_id].add(_Visit(edge.depth, None, marks))
        if hop.end:
            tables[hop.end.table_id].add(_Visit(edge.depth, column and column.name, edge.marks))
    nodes_by_id = nodes.load(session, tables, jobs)
    rows = [
        row
        for node_id, visits in checked((tables | jobs).items())
        for row in _rows(nodes_by_id[node_id], visits)
    ]
    return sorted(rows, key=_row_order)


def _rows(node: Node, visits: Collection[_Visit]) -> Iterator[Reached]:
    by_column: dict[str | None, list[_Visit]] = defaultdict(list)
    for visit in visits:
        by_column[visit.column and visit.column.lower()].append(visit)
    by_marks: dict[Marks, list[_Visit]] = defaultdict(list)
    for own in by_column.values():
        # A path to the whole table is also a path to each of its columns.
        paths = own + by_column.get(None, [])
        marks = reduce(Marks.either, (each.marks for each in paths))
        depth = min(each.depth for each in paths if each.marks.certain == marks.certain)
        by_marks[marks].append(_Visit(depth, min(each.column or "" for each in own), marks))
    for marks, columns in by_marks.items():
        names = sorted(each.column or "" for each in columns)
        depth = min(each.depth for each in columns)
        listed = tuple(names) if all(names) else ()
        yield Reached(depth=depth, node=node, columns=listed, **marks._asdict())


def _row_order(row: Reached) -> tuple[object, ...]:
    node = row.node
    return row.depth, node.kind != "job", node.name, node.id, not row.certain, row.ended, row.masked


def tagged(walk: Walk, tag: str) -> list[Reached]:
    """As of a time, a tag counts if it was there then or is now, on what existed then."""
    session, as_of = walk.session, walk.as_of
    start = {p for time in {None, as_of} for p in _tagged_positions(session, tag, time)}
    traversed = walk.traverse(start)
    if as_of is not None:
        tables = nodes.load(
            session, search.reported_by(session, {p.table_id for p in start}, as_of)
        )
        known = {key: search.known_columns(session, tables[key], as_of)[1] for key in tables}
        start = {
            WalkPosition(table_id, column)
            for table_id, column, _ in start
            if table_id in known
            if not (column and known[table_id]) or any(map(column.overlaps, known[table_id]))
        }
    return reached(session, traversed, start)


def _tagged_positions(session: Session, tag: str, as_of: int | None) -> list[WalkPosition]:
    """The tables and columns with the tag. KEY matches any value but false, KEY=VALUE only one."""
    query = """SELECT DISTINCT s.table_id FROM store_descriptions d CROSS JOIN store_spans s
        WHERE d.aspect = 'tags' AND s.name_id = d.subject_id"""
    table_ids = session.values(query)
    facets = LatestFacets(session, table_ids, (), ["tags"], as_of)
    names = ColumnNames(session, table_ids)
    wanted = tag.lower()

    def matches(found: str) -> bool:
        name, _, value = found.lower().partition("=")
        return wanted == f"{name}={value or 'true'}" or (wanted == name and value != "false")

    return [
        WalkPosition(table_id, column)
        for table_id in table_ids
        for column, tags in facets.tags(table_id, names).items()
        if any(map(matches, tags))
    ]


def migration_order(walk: Walk, tables: Sequence[Node]) -> list[Step]:
    """Put sources first, also where the path between two leads through tables not being moved."""
    chosen = {table.id: table for table in tables}
    hops = (edge.hop for edge in walk.traverse(map(WalkPosition, chosen)))
    pairs = [(hop.end.table_id, hop.start.table_id) for hop in hops if hop.end]
    steps = [
        Step(step=level + 1, table=chosen[each], cycle=len(members) > 1)
        for members, level in _in_levels(pairs, chosen.keys())
        for each in members
    ]
    return sorted(steps, key=lambda step: (step.step, step.table.name, step.table.id))


def levels(pairs: Collection[tuple[str, str]]) -> dict[str, int]:
    """For the tables of some edges, a number that is higher than that of each of their sources."""
    groups = _in_levels(pairs, {each for pair in pairs for each in pair})
    return {each: level for members, level in groups for each in members}


def _in_levels(
    pairs: Iterable[tuple[str, str]], chosen: Set[str]
) -> Iterator[tuple[set[str], int]]:
    """The chosen tables from level 0 up. Those that feed each other come together."""
    import networkx

    graph: networkx.DiGraph[str] = networkx.DiGraph(pairs)
    graph.add_nodes_from(chosen)
    groups = networkx.condensation(graph)
    following: dict[int, int] = {}
    for group in networkx.topological_sort(groups):
        members = groups.nodes[group]["members"] & chosen
        level = max((following[each] for each in groups.predecessors(group)), default=0)
        following[group] = level + bool(members)
        yield members, level


def without_lineage(up: Walk, tables: Sequence[Node]) -> list[Node]:
    """Those of the tables that are not dropped, and that no edge ties to another table."""
    start = [WalkPosition(each.id) for each in tables]
    edges = up.traverse(start, 1)
    edges += replace(up, downstream=True).traverse(start, 1)
    pairs = ({each.hop.start.table_id, each.hop.end.table_id} for each in edges if each.hop.end)
    tied = {table_id for pair in pairs if len(pair) > 1 for table_id in pair}
    return [each for each in tables if each.id not in tied and not each.dropped_at]


def whole_graph(up: Walk) -> Graph:
    session, down = up.session, replace(up, downstream=True)
    table_ids = search.live_table_ids(session, up.as_of)
    readers = [
        x for x in down.edges(down.traverse(map(WalkPosition, table_ids), 1)) if not x.target
    ]
    edges = up.edges(up.traverse(map(WalkPosition, table_ids))) + readers
    return graph_of(sorted(edges, key=edge_order), nodes.load(session, table_ids).values())


def graph_of(edges: list[Edge], others: Collection[Node] = ()) -> Graph:
    ends = (node for edge in edges for node in (edge.source, edge.job, edge.target) if node)
    return Graph(
        nodes=nodes.ordered({node.id: node for node in (*others, *ends)}.values()), edges=edges
    )
