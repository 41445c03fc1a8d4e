"""Walks the lineage upstream or downstream, one level at a time."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from rowline._core.deadlines import checked
from rowline._core.times import from_millis
from rowline.store.facts import Version
from rowline.store.queries import nodes
from rowline.store.queries.columns import ColumnKey, ColumnNames
from rowline.store.queries.ended import ReportedFlow, have_ended
from rowline.store.queries.hops import Hop, HopFinder, lacks_column_lineage
from rowline.store.queries.structs import Structs
from rowline.store.queries.uses import TableUse, feeding_versions, shown_basis
from rowline.store.records import Edge
from rowline.store.session import Session


class Marks(NamedTuple):
    """What is known of a path: whether all its edges are certain, and any is masked or ended."""

    certain: bool = True
    masked: bool = False
    ended: bool = False

    def either(self, other: "Marks") -> "Marks":
        """The marks of something that both paths reach."""
        return Marks(
            self.certain or other.certain, self.masked and other.masked, self.ended and other.ended
        )


class WalkPosition(NamedTuple):
    """A table or a column that a walk has reached. With no column, it follows the whole table."""

    table_id: str
    column: ColumnKey | None = None
    marks: Marks = Marks()


class TraversedEdge(NamedTuple):
    depth: int
    hop: Hop
    start_column: ColumnKey | None
    end_column: ColumnKey | None
    transformation: str | None
    certain: bool
    before: Marks  # of the path that led to this edge
    ended: bool = False

    @property
    def marks(self) -> Marks:
        """The marks of the path up to the end of this edge."""
        masked = self.before.masked or self.transformation == "masked"
        return Marks(self.certain, masked, self.before.ended or self.ended)


@dataclass(frozen=True)
class Walk:
    session: Session
    downstream: bool
    as_of: int | None = None
    since: int | None = None
    skip_ended: bool = False
    values_only: bool = False
    """Leave out columns that only decide which rows there are."""

    @cached_property
    def _structs(self) -> Structs:
        return Structs(self.session, self.as_of)

    def traverse(
        self, roots: Iterable[WalkPosition], depth: int | None = None
    ) -> list[TraversedEdge]:
        """An edge comes once for each run that reports it, and for each kind of path to it."""
        seen: dict[tuple[str, ColumnKey | None], list[Marks]] = defaultdict(list)
        found: list[TraversedEdge] = []
        frontier = set(roots)
        level = 0
        while frontier and level != depth:
            level += 1
            for position in frontier:
                seen[position[:2]].append(position.marks)
            traversed = self._level(frontier, level)
            found += traversed
            reached = {
                WalkPosition(each.hop.end.table_id, each.end_column, each.marks)
                for each in traversed
                if each.hop.end
            }
            frontier = {p for p in reached if all(m.either(p.marks) != m for m in seen[p[:2]])}
        return found

    def _level(self, frontier: set[WalkPosition], depth: int) -> list[TraversedEdge]:
        positions = defaultdict(list)
        for position in frontier:
            positions[position.table_id].append(position)
        by_column = self.values_only or any(position.column for position in frontier)
        finder = HopFinder(self.session, self.downstream, self.as_of, self.since)
        hops = finder.hops(positions, by_column)
        ends = {side.table_id for hop in hops for side in (hop.start, hop.end) if side}
        names = ColumnNames(self.session, ends if by_column else ())
        edges = [
            edge
            for hop in hops
            for position in checked(positions[hop.start.table_id])
            for edge in self._follow(position, hop, names, depth)
        ]
        flows = [(self._flow(edge), edge.hop.run) for edge in edges]
        return [
            edge._replace(ended=True) if ended else edge
            for edge, ended in zip(
                edges, have_ended(self.session, flows, names, self.as_of), strict=True
            )
            if not (ended and self.skip_ended)
        ]

    def _follow(
        self, position: WalkPosition, hop: Hop, names: ColumnNames, depth: int
    ) -> Iterator[TraversedEdge]:
        def key(side: TableUse, name: str | None) -> ColumnKey | None:
            return None if name is None else names.key(side.table_id, name, side.time)

        _, column, marks = position
        marks = marks._replace(certain=marks.certain and hop.certain)
        if not (column or self.values_only):
            yield TraversedEdge(depth, hop, None, None, None, marks.certain, marks)
            return
        if lacks_column_lineage(hop.links):
            # With no column lineage, the column may or may not be involved. The one certain
            # case is upstream, where a job with no inputs must have made it.
            certain = marks.certain and not self.downstream and hop.end is None
            yield TraversedEdge(depth, hop, column, None, None, certain, marks)
        for link in hop.links:
            if not (hop.end and link.source_column):
                continue
            if self.values_only and (link.transformation == "indirect" or not link.target_column):
                continue
            columns = link.source_column, link.target_column
            start_name, end_name = columns if self.downstream else columns[::-1]
            start = key(hop.start, start_name)
            if start and column and not start.overlaps(column):
                continue
            end = key(hop.end, end_name)
            if column and start and end and link.transformation == "direct":
                struct, copy = (hop.start.table_id, start), (hop.end.table_id, end)
                if field := self._structs.field_in_copy(column, struct, copy):
                    start, end = column, field
            yield TraversedEdge(depth, hop, start, end, link.transformation, marks.certain, marks)

    def _flow(self, edge: TraversedEdge) -> ReportedFlow:
        ends = (edge.hop.start, edge.start_column), (edge.hop.end, edge.end_column)
        source, target = ends if self.downstream else ends[::-1]
        return ReportedFlow(edge.hop.run.job_id or "", *source, *target, edge.transformation)

    def edges(self, traversed: Iterable[TraversedEdge]) -> list[Edge]:
        best: Collection[TraversedEdge]
        best = {_edge_key(each): each for each in sorted(traversed, key=_rank)}.values()
        if self.downstream:
            best = _without_needless_readers(best)
        nodes_by_id = nodes.load(
            self.session,
            {end.table_id for each in best for end in each.hop[:2] if end},
            {each.hop.run.job_id for each in best if each.hop.run.job_id},
        )
        edges = []
        for each in checked(best):
            _, source, source_column, target, target_column, transformation = self._flow(each)
            run = each.hop.run
            edge = Edge(
                depth=each.depth,
                source=source and nodes_by_id[source.table_id],
                source_column=source_column and source_column.name,
                job=nodes_by_id.get(run.job_id or ""),
                target=target and nodes_by_id[target.table_id],
                target_column=target_column and target_column.name,
                target_version=target and target.versions[0].version,
                target_version_basis=target and shown_basis(target.versions[0]),
                transformation=transformation,
                certain=each.certain,
                run_id=None if run.declared else run.id,
                run_state=run.state,
                seen_at=from_millis(run.last_at),
                ended=each.ended,
            )
            for read in feeding_versions(source, target) if source else [Version()]:
                basis = shown_basis(read)
                edges.append(replace(edge, source_version=read.version, source_version_basis=basis))
        return sorted(edges, key=edge_order)


def _without_needless_readers(edges: Collection[TraversedEdge]) -> list[TraversedEdge]:
    """An edge with no target stays if it is all that shows a job, and is not a step of Spark's."""
    writers = {(x.hop.start.table_id, x.hop.run.job_id) for x in edges if x.hop.end}
    return [
        edge
        for edge, (start, end, run, _) in ((edge, edge.hop) for edge in edges)
        if end or not (run.step or (start.table_id, run.job_id) in writers)
    ]


def edge_order(edge: Edge) -> tuple[object, ...]:
    ends = [(end.name, end.id) if end else ("", "") for end in (edge.target, edge.job, edge.source)]
    details = (edge.target_column, edge.source_column, edge.transformation, edge.run_id)
    return edge.depth, *ends, *(each or "" for each in (*details, edge.source_version))


def _edge_key(edge: TraversedEdge) -> tuple[object, ...]:
    start, end, run, _ = edge.hop
    return start.table_id, run.job_id, end and end.table_id, *edge[2:5]


def _rank(edge: TraversedEdge) -> tuple[object, ...]:
    """Of the ways to reach one edge, the one that ranks highest is kept."""
    start, end, run, _ = edge.hop
    latest = run.state == "COMPLETE", run.last_at, run.id
    return (
        edge.certain,
        -edge.depth,
        not edge.ended,
        *latest,
        start.name_id,
        end.name_id if end else "",
    )
