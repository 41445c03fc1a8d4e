"""The graph as the page draws it. This is the page's own format, and no part of the API."""

from datetime import UTC
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta

from rowline._core.errors import RowlineError
from rowline._core.times import parse_time
from rowline.service.queries import Kind
from rowline.store import visibility
from rowline.store.export import arrows, graph_text, last_seen_if_ended
from rowline.store.queries.analysis import graph_of
from rowline.store.records import Graph
from rowline.store.store import Store
from rowline.web.endpoints import Backend, Query
from rowline.web.layout import JOB_WIDTH, TABLE_WIDTH
from rowline.web.layout_process import lay_out_until_deadline
from rowline.web.neighbourhood import Fold, Neighbourhood
from rowline.web.openapi import EXPORT_TYPES
from rowline.web.responses import response

MAX_NODES = 3_000
MAX_EDGES = 20_000
READABLE_TABLES = 30


class DrawingQuery(Query, kw_only=True):
    around: str | None = None
    select: str | None = None
    """It stands in for `around` if the whole graph could not be read."""
    whole: bool = False
    depth: Annotated[int, Meta(ge=1, le=20)] = 2
    open: Annotated[str, Meta(max_length=10_000)] = ""
    column: str | None = None
    """Of `select`. An export then has only its path."""
    format: Literal["csv", "mermaid", "dot"] | None = None
    as_of: str | None = None
    skip_ended: bool = False

    def kind(self) -> Kind:
        return "walk"

    def period(self) -> dict[str, Any]:
        return {"as_of": self.as_of, "skip_ended": self.skip_ended}


class _Shown(NamedTuple):
    graph: Graph
    around: str | None = None
    folds: tuple[Fold, ...] = ()


def drawing(backend: Backend, query: DrawingQuery) -> object:
    shown = _shown(backend.store, query)
    as_of = query.as_of and parse_time(query.as_of, end=True).astimezone(UTC)
    if query.format:
        if not shown:
            raise RowlineError("no graph is shown; `rowline graph` exports all of it")
        text = graph_text(_with_column(backend.store, shown.graph, query), query.format)
        return response(text, EXPORT_TYPES[query.format])
    if not shown:
        return {"asOf": as_of, "isLarge": True, "canDraw": not _exceeds(backend.store, MAX_NODES)}
    graph = shown.graph
    if len(graph.nodes) > MAX_NODES or len(graph.edges) > MAX_EDGES:
        return {"asOf": as_of, "isLarge": True, "canDraw": False}
    return {"asOf": as_of, "around": shown.around, "folds": shown.folds, **_laid_out(graph)}


def _laid_out(graph: Graph) -> dict[str, Any]:
    index = {node.id: i for i, node in enumerate(graph.nodes)}
    last_seen = {
        (index[start], index[end]): last_seen_if_ended(edges)
        for (start, end), edges in arrows(graph.edges).items()
    }
    pairs = list(last_seen)
    widths = [JOB_WIDTH if node.kind == "job" else TABLE_WIDTH for node in graph.nodes]
    layout = lay_out_until_deadline(widths, pairs)
    return {
        "nodes": graph.nodes,
        "centres": [layout.centres[i] for i in range(len(widths))],
        "arrows": [(*pair, layout.bends.get(pair, ()), last_seen[pair]) for pair in pairs],
        "edges": [[end and end.id for end in (e.source, e.job, e.target)] for e in graph.edges],
        "marks": [{"certain": edge.certain, "ended": edge.ended} for edge in graph.edges],
        "width": layout.width,
        "height": layout.height,
    }


def _exceeds(store: Store, tables: int) -> bool:
    """Whether the store has more than this many tables. Hidden ones count, as they are drawn."""
    with visibility.applied(None):
        return any(each.dropped_at is None for each in store.tables(limit=1, offset=tables))


def _shown(store: Store, query: DrawingQuery) -> _Shown | None:
    """The part of the graph to draw. None if it is too large and has no node to centre on."""
    if not (query.around or _exceeds(store, MAX_NODES if query.whole else READABLE_TABLES)):
        return _Shown(store.graph(**query.period()))
    if not (name := query.around or query.select):
        return None
    centre = store.describe(name, as_of=query.as_of).node
    near = Neighbourhood(store, query.period(), set(query.open.split(",")))
    if centre.kind == "job":
        near.add_job(centre, query.depth)
    else:
        near.add_table(centre, "upstream", query.depth)
        near.add_table(centre, "downstream", query.depth)
    near.add_other_sides()
    return _Shown(graph_of(list(near.edges), [centre]), centre.id, tuple(near.folds()))


def _with_column(store: Store, graph: Graph, query: DrawingQuery) -> Graph:
    if not (query.select and query.column):
        return graph
    drawn = {(edge.source, edge.job, edge.target) for edge in graph.edges}
    walks = (
        x(query.select, query.column, **query.period()) for x in (store.upstream, store.downstream)
    )
    return graph_of([x for edges in walks for x in edges if (x.source, x.job, x.target) in drawn])
