"""Decides which rows of each table a replay needs, from the wanted rows' values and the joins."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from rowline.audit.replay.plan import Leaf, LeafColumn, Plan
from rowline.emitters.files.batches import BATCH_BYTES, as_array
from rowline.rows.row_set import Ranges, RowSet

MAX_VALUES = 500_000
"""More distinct values than this would cost more to look for than they save."""


@dataclass
class Narrowed:
    leaf: Leaf
    rows: RowSet
    by_row: bool
    """Whether it was filtered by the wanted rows' values, and not only by constants."""
    _batches: list[pa.Table] | None = None

    def read(self) -> Iterator[pa.Table]:
        """Read the columns that the statement uses. A small result is cached for its join keys."""
        kept, size = [], 0
        for batch in self.rows.read(self.rows.selected(self.leaf.columns)):
            size += batch.nbytes
            kept += [batch] if size <= BATCH_BYTES else []
            yield batch
        self._batches = kept if size <= BATCH_BYTES else None

    def distinct_values(self, name: str) -> pa.Array | None:
        batches = self._batches if name in self.leaf.columns else None
        return distinct_values(self.rows, name, batches)


class _Allowed(NamedTuple):
    values: pa.Array
    by_row: bool


def narrowed(plan: Plan, wanted: Sequence[tuple[LeafColumn, pa.Array]]) -> Iterator[Narrowed]:
    """Yield the rows to load for each leaf.

    Leaves that have a filter come first, so that their join keys can filter the others.
    """
    allowed: dict[Leaf, dict[str, _Allowed]] = defaultdict(dict)

    def allow(column: LeafColumn, values: pa.Array, by_row: bool) -> None:
        if (own := as_values_of(values, _type_of(column))) is None:
            return
        if known := allowed[column.leaf].get(column.name):
            own, by_row = own.filter(pc.is_in(own, known.values)), by_row or known.by_row
        allowed[column.leaf][column.name] = _Allowed(own, by_row)

    for column, values in wanted:
        allow(column, values, True)
    for column, constants in plan.constants:
        allow(column, pa.array(constants), False)
    ranges = _ranges(plan)
    done: dict[Leaf, Narrowed] = {}
    while waiting := [leaf for leaf in plan.leaves if leaf not in done]:
        leaf = min(waiting, key=lambda each: _priority(each, allowed[each], ranges[each]))
        own = {name: each.values for name, each in allowed[leaf].items()}
        rows = leaf.table.matching(own, ranges[leaf])
        done[leaf] = Narrowed(leaf, rows, any(each.by_row for each in allowed[leaf].values()))
        yield done[leaf]
        for domain, filters in plan.reductions:
            sources = {each.leaf for each in domain}
            targets = [each for each in filters if each.leaf not in done]
            is_ready = leaf in sources and sources <= done.keys()
            if targets and is_ready and all(allowed[each] or ranges[each] for each in sources):
                keys = _values_in(domain, done)
                for column in targets if keys is not None else ():
                    allow(column, keys, all(done[each].by_row for each in sources))


def _ranges(plan: Plan) -> Mapping[Leaf, Ranges]:
    found: dict[Leaf, dict[str, tuple[int, int]]] = defaultdict(dict)
    for column, (of_dates, lowest, highest) in plan.ranges:
        if (pa.types.is_date if of_dates else pa.types.is_integer)(_type_of(column)):
            first, last = found[column.leaf].get(column.name, (-(2**63), 2**63 - 1))
            first = first if lowest is None else max(first, lowest)
            last = last if highest is None else min(last, highest)
            found[column.leaf][column.name] = first, last
    return found


def _priority(
    leaf: Leaf, allowed: Mapping[str, _Allowed], ranges: Ranges
) -> tuple[bool, bool, int]:
    by_row = any(each.by_row for each in allowed.values())
    return not by_row, not (allowed or ranges), leaf.table.size


def _type_of(column: LeafColumn) -> pa.DataType:
    return column.leaf.table.columns.type.field(column.name).type


def _values_in(domain: Sequence[LeafColumn], done: Mapping[Leaf, Narrowed]) -> pa.Array | None:
    parts = [done[leaf].distinct_values(name) for leaf, name in domain]
    if len({each is not None and each.type for each in parts}) > 1 or parts[0] is None:
        return None
    return pa.concat_arrays(parts).drop_null().unique()


def distinct_values(
    rows: RowSet, name: str, batches: Iterable[pa.Table] | None = None
) -> pa.Array | None:
    """None if there are too many, or if the column's type cannot serve as a filter."""
    columns = rows.selected([name])
    if not _family(kind := columns.type[0].type):
        return None
    found = pa.array([], kind)
    for batch in rows.read(columns) if batches is None else batches:
        values = as_array(batch["values"]).field(name)
        if len(found := pa.concat_arrays([found, values]).unique()) > MAX_VALUES:
            return None
    return found


def as_values_of(values: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """The values in a column's type, or None if equal values could be lost in a filter.

    An outer join or a ROLLUP can make a null from any row, and a cast can make one value of many.
    """
    if values.null_count or not _family(kind) or _family(kind) != _family(values.type):
        return None
    if pa.types.is_int32(kind):
        values = values.filter(pc.equal(values, values.cast(kind, safe=False)))
    return values.cast(kind)


def _family(kind: pa.DataType) -> object:
    if pa.types.is_integer(kind):
        return int
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return str
    tests = pa.types.is_date, pa.types.is_timestamp, pa.types.is_boolean, pa.types.is_decimal
    return str(kind) if any(test(kind) for test in tests) else None
