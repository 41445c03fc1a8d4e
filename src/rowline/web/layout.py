"""Positions the graph's nodes and arrows in layers from left to right, by Sugiyama's method."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from math import ceil, sqrt
from typing import Any, NamedTuple

from fast_sugiyama import from_edges

TABLE_WIDTH = 208
JOB_WIDTH = 96
_GAP = 22
_WIDEST_GAP = 900
_FEW_ROWS = 16
_ROW = 88
_TIGHT_ROW = 66
_UNIT = 100
# Beyond these, the library's slower passes take longer than anyone waits for a page.
_MAX_OPTIMISED_ARROWS = 1_500
_MAX_BENDS = 30_000

Point = tuple[int, int]
Arrow = tuple[int, int]


class GraphLayout(NamedTuple):
    centres: dict[int, Point]
    bends: dict[Arrow, list[Point]]
    width: int
    height: int


def lay_out(widths: Sequence[int], arrows: Iterable[Arrow]) -> GraphLayout:
    """Nodes are numbered from 0. Connected components are packed, and lone nodes go in a grid."""
    pairs = sorted(set(arrows))
    # A job that reads its own output is drawn before it, with one arrow back.
    present = set(pairs)
    forward = [(a, b) for a, b in pairs if (b, a) not in present or widths[a] < widths[b]]
    linked = sorted({node for pair in forward for node in pair})
    parts = list(_components(linked, widths, forward))
    if lone := sorted(set(range(len(widths))) - set(linked)):
        parts.append(_grid(lone, max((part.width for part in parts), default=0)))
    return _pack(parts)


def _components(
    linked: list[int], widths: Sequence[int], arrows: list[Arrow]
) -> Iterator[GraphLayout]:
    if not arrows:
        return
    # The library numbers its own bend points from the count of nodes upwards.
    number = {node: i for i, node in enumerate(linked)}
    edges = [(number[a], number[b]) for a, b in arrows]
    optimise = len(edges) <= _MAX_OPTIMISED_ARROWS
    options: dict[str, Any] = {"vertex_spacing": _UNIT, "check_layout": False, "transpose": False}
    plain = from_edges(edges, dummy_vertices=False, ranking_type="up", **options)
    depth = {node: y for positions, *_ in plain for node, (_, y) in positions}
    found = plain
    if sum(abs(depth[a] - depth[b]) for a, b in edges) < _MAX_BENDS * _UNIT:
        options |= {"transpose": optimise, "ranking_type": "minimize" if optimise else "up"}
        found = from_edges(edges, dummy_vertices=True, dummy_size=0.25, **options)
    for positions, _, _, segments in found:
        yield _component({int(n): point for n, point in positions}, segments or (), linked, widths)


def _component(
    positions: dict[int, tuple[float, float]],
    segments: Iterable[Any],
    linked: list[int],
    widths: Sequence[int],
) -> GraphLayout:
    layers = defaultdict(list)
    for node, (across, along) in positions.items():
        layers[-along].append((across, node))
    top = min(across for across, _ in positions.values())
    extent = max(across for across, _ in positions.values()) - top
    rows = max(sum(node < len(linked) for _, node in members) for members in layers.values())
    # A tall component is pressed together and spread out sideways, towards the shape of a screen.
    row = _ROW if rows <= 10 else _TIGHT_ROW
    scale = min(row / _UNIT, max(10, 1.1 * rows) * row / (extent or 1))
    gap = max(_GAP, min(round(1.7 * extent * scale / len(layers)) - TABLE_WIDTH, _WIDEST_GAP))
    # A small one is read at a glance, for which each letter's size counts.
    gap = gap if rows > _FEW_ROWS else _GAP
    points, left = {}, 0
    for _, members in sorted(layers.items()):
        width = max((widths[linked[n]] for _, n in members if n < len(linked)), default=_GAP)
        floor = 0.0
        for across, node in sorted(members):
            half = row / 2 if node < len(linked) else row / 10
            y = max((across - top) * scale + row / 2, floor + half)
            points[node], floor = (left + width // 2, round(y)), y + half
        left += width + gap
    next_point = {a: b for a, b in segments if a >= len(linked)}
    bends = {}
    for start, node in segments:
        route = []
        while start < len(linked) <= node and node in next_point:
            route.append(points[node])
            node = next_point.pop(node)
        if route and node < len(linked):
            bends[linked[start], linked[node]] = route
    centres = {linked[node]: point for node, point in points.items() if node < len(linked)}
    return GraphLayout(
        centres, bends, left - gap + _GAP, max(y for _, y in points.values()) + _ROW // 2
    )


def _grid(nodes: list[int], width: int) -> GraphLayout:
    cell = TABLE_WIDTH + _GAP
    columns = min(len(nodes), max(width // cell, ceil(sqrt(len(nodes) * 0.7))))
    centres = {
        node: (i % columns * cell + TABLE_WIDTH // 2, i // columns * _ROW + _ROW // 2)
        for i, node in enumerate(nodes)
    }
    return GraphLayout(centres, {}, columns * cell, ceil(len(nodes) / columns) * _ROW)


def _pack(parts: list[GraphLayout]) -> GraphLayout:
    """Arrange the components in rows, tallest first, in about the shape of a screen."""
    area = sum(part.width * part.height for part in parts)
    max_width = max([sqrt(area * 1.8), *(part.width for part in parts)])
    centres: dict[int, Point] = {}
    bends: dict[Arrow, list[Point]] = {}
    left = top = width = height = 0
    for part in sorted(parts, key=lambda part: (-part.height, -part.width, min(part.centres))):
        if left + part.width > max_width:
            left, top = 0, height + _GAP
        centres |= {node: (x + left, y + top) for node, (x, y) in part.centres.items()}
        for arrow, route in part.bends.items():
            bends[arrow] = [(x + left, y + top) for x, y in route]
        width, height = max(width, left + part.width), max(height, top + part.height)
        left += part.width + 3 * _GAP
    return GraphLayout(centres, bends, width, height)
