"""The few tables around one, with a count wherever there are more."""

from collections import deque
from collections.abc import Collection, Iterator
from itertools import permutations, product
from typing import Any, Literal, NamedTuple

from rowline.store import visibility
from rowline.store.queries import nodes
from rowline.store.records import Edge, Node
from rowline.store.store import Store

Direction = Literal["upstream", "downstream"]

# A table with more neighbours shows only `_OF_HUB`, so that a fold never hides just one or two.
_MOST_NEIGHBOURS = 6
_OF_HUB = 3
_TABLES_PER_STEP = 8
_DIRECTIONS: tuple[Direction, ...] = ("upstream", "downstream")
_TABLES_OF_JOB = """SELECT DISTINCT s.table_id
    FROM store_shapes h CROSS JOIN store_shape_tables m CROSS JOIN store_spans s
    WHERE h.job_id = :id AND m.shape_id = h.id AND s.name_id = m.name_id"""


class Fold(NamedTuple):
    """A table's neighbours on one side that are not shown."""

    table_id: str
    direction: Direction
    hidden: int


class Neighbourhood:
    def __init__(self, store: Store, period: dict[str, Any], opened: Collection[str]) -> None:
        """`opened` has DIRECTION:ID for each side of a table that is to be shown in full."""
        self._store, self._period, self._opened = store, period, opened
        self.edges: dict[Edge, None] = {}
        self._sides: dict[tuple[str, Direction], list[Edge]] = {}

    def add_table(self, table: Node, direction: Direction, depth: int) -> None:
        waiting, shown = deque([(table, 0)]), 0
        while waiting:
            table, distance = waiting.popleft()
            if (table.id, direction) in self._sides or not visibility.sees(table.id):
                continue
            self._sides[table.id, direction] = own = self._next_to(table, direction)
            if f"{direction}:{table.id}" not in self._opened:
                own = own[:_OF_HUB] if own[_MOST_NEIGHBOURS:] else own
                is_near = distance < depth and shown + len(own) <= depth * _TABLES_PER_STEP
                own = own if is_near else []
                shown += len(own)
            self.edges |= dict.fromkeys(own)
            waiting += ((x, distance + 1) for edge in own if (x := _far_end(edge, direction)))

    def add_job(self, job: Node, depth: int) -> None:
        with self._store._database.reading() as session:
            ids = session.values(_TABLES_OF_JOB, id=job.id)
            tables = nodes.load(session, list(filter(visibility.sees, ids))).values()
        for table, (away, towards) in product(nodes.ordered(tables), permutations(_DIRECTIONS)):
            if own := [edge for edge in self._next_to(table, towards) if edge.job == job]:
                self.edges |= dict.fromkeys(own)
                self.add_table(table, away, depth - 1)

    def add_other_sides(self) -> None:
        """Load the other side of each drawn table too, to count its hidden neighbours."""
        count = -1
        while count < len(self._sides):
            count = len(self._sides)
            drawn = {end: None for edge in self.edges for end in (edge.source, edge.target) if end}
            for table, direction in product(drawn, _DIRECTIONS):
                self.add_table(table, direction, 0)

    def folds(self) -> Iterator[Fold]:
        for (table_id, direction), own in self._sides.items():
            if hidden := sum(edge not in self.edges for edge in own):
                yield Fold(table_id, direction, hidden)

    def _next_to(self, table: Node, direction: Direction) -> list[Edge]:
        """The table's edges in one direction. Those that lead to another table come first."""
        edges: list[Edge] = getattr(self._store, direction)(table, depth=1, **self._period)
        return sorted(edges, key=lambda edge: _far_end(edge, direction) in (None, table))


def _far_end(edge: Edge, direction: Direction) -> Node | None:
    return edge.source if direction == "upstream" else edge.target
