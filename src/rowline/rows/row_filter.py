"""Selects rows by their ids or by the values of their columns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyroaring import BitMap64

from rowline.emitters.diff.unified_schema import ColumnPath, ReadSchema, UnifiedSchema
from rowline.emitters.diff.values import field_at
from rowline.emitters.files.batches import as_array
from rowline.rows.images import SIDES


class Condition(NamedTuple):
    """The column at `path` must have one of the `values`, or lie in one of the `ranges`."""

    path: ColumnPath
    values: pa.Array
    ranges: Sequence[tuple[int, int]] = ()  # the first and last integer, day or tick of a time
    # The same condition on each column that had this one's name at another time.
    namesakes: "Sequence[Condition]" = ()

    def in_schema(self, columns: UnifiedSchema, schema: ReadSchema | None) -> "Condition":
        return next((e for e in self.namesakes if schema and columns.has(schema, e.path)), self)

    def matches(self, column: pa.Array) -> NDArray[np.bool_]:
        found = _is_in(column, self.values) if len(self.values) else np.zeros(len(column), np.bool_)
        for first, last in self.ranges:
            ticks = column.view(pa.int64() if column.type.bit_width == 64 else pa.int32())
            within = pc.and_(pc.greater_equal(ticks, first), pc.less_equal(ticks, last))
            found |= np.asarray(within.fill_null(False))
        return found

    def matches_rows(self, rows: pa.ChunkedArray) -> NDArray[np.bool_]:
        """Of a column and its namesakes, a row has at most one. The others are null."""
        found = self.matches(as_array(field_at(rows, self.path)))
        for each in self.namesakes:
            column = as_array(field_at(rows, each.path))
            found = np.where(np.asarray(column.is_valid()), each.matches(column), found)
        return found


def _is_in(column: pa.Array, values: pa.Array) -> NDArray[np.bool_]:
    """Integers that lie close together, as keys do, are looked up ten times faster than hashed."""
    # Unlike a hash, a comparison would tell NaN from itself.
    if len(values) == 1 and not (values.null_count or pa.types.is_floating(values.type)):
        return np.array(pc.equal(column, values[0]).fill_null(False))
    if pa.types.is_integer(values.type) and not (values.null_count or column.null_count):
        numbers = values.to_numpy()
        lowest = int(numbers.min())
        if (span := int(numbers.max()) - lowest + 1) <= 256 * len(column):
            table = np.zeros(span + 1, np.bool_)
            table[np.subtract(numbers, lowest, dtype=np.int64)] = True
            # A value below the lowest wraps around, and so lies past the end, as a high one does.
            offsets = np.subtract(column.to_numpy(), lowest, dtype=np.int64).view(np.uint64)
            np.minimum(offsets, span, out=offsets)
            return np.asarray(table.take(offsets.view(np.int64)))
    return np.array(pc.is_in(column, values))


class RowFilter(NamedTuple):
    """Selects a row if it has one of the ids, or if it meets all of the conditions."""

    ids: BitMap64
    conditions: Sequence[Condition] = ()

    def matches(self, ids: pa.ChunkedArray, rows: pa.ChunkedArray) -> NDArray[np.bool_]:
        wanted = pa.array(np.frombuffer(self.ids.to_array(), np.int64))
        found: NDArray[np.bool_] = pc.is_in(ids, wanted, skip_nulls=True).to_numpy()
        if self.conditions:
            tests = [each.matches_rows(rows) for each in self.conditions]
            valid = rows.is_valid().to_numpy()
            found = found | np.logical_and.reduce([valid, *tests])
        return found

    def matches_pairs(self, pairs: pa.Table) -> NDArray[np.bool_]:
        before, after = (self.matches(pairs["rowId"], pairs[side]) for side in SIDES)
        return before | after
