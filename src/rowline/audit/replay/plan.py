"""The parts of a replay: the tables that it loads, and the SQL that it runs over them.

Every row of a loaded table or of a stage has a number. A query is rewritten to give, beside each
row, the numbers of the rows that it came from. Those extra columns are its witnesses.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from rowline._core.errors import UnknowableError
from rowline.rows.row_set import TableRows

MAX_SQL_CHARACTERS = 5_000_000
UNBOUNDED = 1 << 60


@dataclass(eq=False)
class Leaf:
    """One use of a table in the statement."""

    name: str
    table: TableRows
    columns: set[str] = field(default_factory=set)
    is_traced: bool = False
    is_tested: bool = False
    """Its rows can decide a result that they do not flow into, as in NOT EXISTS."""
    is_limited: bool = False
    """Its rows compete under a LIMIT."""
    can_displace: bool = False
    """A new row in it can take a row out of the result, as under HAVING or in an outer join."""


class LeafColumn(NamedTuple):
    leaf: Leaf
    name: str


class Witness(NamedTuple):
    column: str
    table: str
    """The leaf or the stage whose row numbers it holds."""
    is_list: bool = False


class Output(NamedTuple):
    """What is known of a column of a query."""

    name: str
    inputs: frozenset[LeafColumn] = frozenset()
    uses_clock: bool = False
    domain: tuple[LeafColumn, ...] | None = None
    """Each of its values is null, or one of these columns' values. None if it is computed."""
    filters: tuple[LeafColumn, ...] = ()
    """The source columns to which a filter on this column can safely be pushed down."""


class Relation(NamedTuple):
    """A rewritten query. Its SQL selects the outputs, and then the witnesses."""

    sql: str
    outputs: Sequence[Output]
    witnesses: Sequence[Witness]
    is_correlated: bool = False

    @property
    def columns(self) -> list[str]:
        """The outputs' names in `as_table`."""
        return positional("c", len(self.outputs))

    def as_table(self, hidden: Sequence[str] = ()) -> str:
        """For a FROM clause. Any `hidden` columns follow the witnesses."""
        names = [*self.columns, *(each.column for each in self.witnesses), *hidden]
        return f'({self.sql}) AS "rowline:rows" ({", ".join(names)})'

    def selected(
        self, hidden: Sequence[str] = (), *, outputs: int | None = None, witnesses: bool = True
    ) -> str:
        """A SELECT of the first `outputs` columns and the witnesses, but no hidden columns."""
        names = [*self.columns[:outputs], *(each.column for each in self.witnesses if witnesses)]
        return f"SELECT {', '.join(names)} FROM {self.as_table(hidden)}"


class Frame(NamedTuple):
    """A window frame. Its columns give each row's partition, and its first and last peer."""

    partition: str
    first: str
    last: str
    before: int
    after: int


class Stage(NamedTuple):
    """A materialised result, so that later joins copy one row number and not lists of them."""

    name: str
    sql: str
    witnesses: Sequence[Witness]
    frames: Sequence[Frame] = ()


class Reduction(NamedTuple):
    """A join's equality: the `filters` need only the values that the `domain` has."""

    domain: tuple[LeafColumn, ...]
    filters: tuple[LeafColumn, ...]


class Range(NamedTuple):
    """Integers, or dates as days since 1970. Both ends are included, and None is no end."""

    of_dates: bool
    lowest: int | None
    highest: int | None


@dataclass
class Plan:
    leaves: list[Leaf] = field(default_factory=list)
    stages: list[Stage] = field(default_factory=list)
    reductions: list[Reduction] = field(default_factory=list)
    constants: list[tuple[LeafColumn, list[int | str]]] = field(default_factory=list)
    """The values that a WHERE clause allows for a column."""
    ranges: list[tuple[LeafColumn, Range]] = field(default_factory=list)
    deciding: set[LeafColumn] = field(default_factory=set)
    """The columns that decide which rows there are."""
    clock_decides: bool = False
    _numbers: "count[int]" = field(default_factory=count)

    def new_column(self) -> str:
        return f'"rowline:{next(self._numbers)}"'

    def add_leaf(self, name: str, table: TableRows, is_traced: bool) -> Leaf:
        self.leaves.append(Leaf(name, table, is_traced=is_traced))
        return self.leaves[-1]

    @contextmanager
    def testing(self, *, when: bool) -> Iterator[None]:
        """Mark the leaves that are added in the block as tested."""
        first = len(self.leaves)
        yield
        for leaf in self.leaves[first:]:
            leaf.is_tested |= when

    def decided_by(self, outputs: Iterable[Output]) -> None:
        for each in outputs:
            self.deciding |= each.inputs
            self.clock_decides |= each.uses_clock

    def staged(
        self, relation: Relation, hidden: Sequence[str] = (), frames: Sequence[Frame] = ()
    ) -> Relation:
        """Materialise the relation. The result has one witness, and then the hidden columns."""
        if relation.is_correlated:
            return relation
        name = f'"rowline:stage{len(self.stages)}"'
        sql = within_limit(f"FROM {relation.as_table(hidden)}")
        self.stages.append(Stage(name, sql, relation.witnesses, frames))
        witness = Witness(self.new_column(), name)
        columns = ", ".join([*relation.columns, "rowid", *hidden])
        return Relation(f"SELECT {columns} FROM {name}", relation.outputs, [witness])

    def grouped(self, relation: Relation, *, by_values: bool, decides: bool = True) -> Relation:
        """One row for each distinct row, or without `by_values` one for all."""
        keys = relation.columns if by_values else []
        columns = ", ".join([*keys, *map(collected, relation.witnesses)])
        rest = f"GROUP BY {', '.join(keys)}" if keys else ""
        outputs = relation.outputs if by_values else []
        self.decided_by(outputs if decides else ())
        sql = f"SELECT {columns} FROM {relation.as_table()} {rest}"
        return self.staged(
            Relation(sql, outputs, as_lists(relation.witnesses), relation.is_correlated)
        )


def positional(prefix: str, number: int) -> list[str]:
    return [f'"rowline:{prefix}{place}"' for place in range(number)]


def collected(witness: Witness, value: str | None = None) -> str:
    """The aggregate that gathers a witness over a group of rows."""
    value = value or witness.column
    gathered = f"list({value}) FILTER ({value} IS NOT NULL)"
    return f"flatten({gathered})" if witness.is_list else gathered


def as_lists(witnesses: Iterable[Witness]) -> list[Witness]:
    return [each._replace(is_list=True) for each in witnesses]


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def within_limit(sql: str) -> str:
    if len(sql) > MAX_SQL_CHARACTERS:
        raise UnknowableError("the statement's subqueries are nested too deeply to replay")
    return sql
