"""Finds the rows of a data file that meet some conditions. Statistics spare most of the reading."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyroaring import BitMap64

from rowline.emitters.diff.unified_schema import ReadSchema, UnifiedSchema, column_at
from rowline.emitters.diff.values import field_at
from rowline.emitters.files import bitmaps
from rowline.emitters.files.conform import stored_names
from rowline.emitters.files.data_files import open_data_file, record_count
from rowline.emitters.files.projection import project
from rowline.emitters.protocol.change import Column, DataFile
from rowline.emitters.storage import Storage
from rowline.rows.row_filter import Condition

_TYPES_WITH_BOUNDS = ("int", "long", "date", "string")
# Delta's writers append one of these to a maximum string that they truncate.
TIE_BREAKERS = "\x7f\ufffd\U0010ffff"


class FileMatcher:
    """For the files of one schema."""

    def __init__(
        self, conditions: Sequence[Condition], columns: UnifiedSchema, schema: ReadSchema
    ) -> None:
        self.conditions = [each.in_schema(columns, schema) for each in conditions]
        stored = columns.as_stored(schema)
        self.columns = [column_at(stored, each.path[:1]) for each in self.conditions]
        self._bounded = [
            (column, sought)
            for column, each in zip(self.columns, self.conditions, strict=True)
            if column.value_type in _TYPES_WITH_BOUNDS and (sought := _sought(each))
        ]

    def may_match(self, file: DataFile) -> bool:
        """By the log alone."""
        return not any(map(_is_absent, self.columns, self.conditions)) and not any(
            file.bounds and (bounds := file.bounds(column)) and sought.is_outside(*bounds)
            for column, sought in self._bounded
        )

    def positions(self, storage: Storage, file: DataFile) -> BitMap64:
        """Those of the matching rows, deleted ones included."""
        found = BitMap64()
        for positions, _, matches in self.batches(storage, file):
            bitmaps.add_all(found, positions[matches])
        return found

    def batches(
        self, storage: Storage, file: DataFile
    ) -> Iterator[tuple[NDArray[np.int64], list[pa.Array], NDArray[np.bool_]]]:
        """Some positions, their values for each condition, and which of them match."""
        if not self.may_match(file):
            return
        with open_data_file(storage, file) as reader:
            count = reader.record_count
            among = bitmaps.span(0, record_count(storage, file) if count is None else count)
            for column, sought in self._bounded:
                [name] = stored_names([column], reader.schema)
                for start, end, lowest, highest in (reader.bounds(name) if name else None) or ():
                    if end > start and sought.is_outside(lowest, highest):
                        among.remove_range(start, end)
            for positions, arrays in project(reader, file, self.columns, among) if among else ():
                values = [
                    field_at(x, c.path[1:]) for c, x in zip(self.conditions, arrays, strict=True)
                ]
                tests = [c.matches(x) for c, x in zip(self.conditions, values, strict=True)]
                yield positions, values, np.logical_and.reduce(tests)


class _Sought(NamedTuple):
    kind: type
    values: list[Any]
    """In order."""
    ranges: Sequence[tuple[int, int]]

    def is_outside(self, lowest: Any, highest: Any) -> bool:
        """Whether nothing that is sought lies between these statistics."""
        if {type(lowest), type(highest)} != {self.kind} or lowest > highest:
            return False
        if any(a <= _ticks(highest) and _ticks(lowest) <= b for a, b in self.ranges):
            return False
        first = bisect_left(self.values, lowest)
        if first == len(self.values):
            return True
        if isinstance(highest, str):
            stem = highest.rstrip(TIE_BREAKERS)
            return bool(self.values[first][: len(stem)] > stem)
        return bool(self.values[first] > highest)


def _ticks(value: int | date) -> int:
    return (value - date(1970, 1, 1)).days if isinstance(value, date) else value


def _sought(condition: Condition) -> _Sought | None:
    """None if min/max statistics cannot rule the values out."""
    kind = condition.values.type
    tests = {int: pa.types.is_integer, date: pa.types.is_date, str: pa.types.is_large_string}
    for own in (own for own, test in tests.items() if test(kind)):
        with suppress(ValueError, OverflowError):
            if not condition.values.null_count:
                return _Sought(own, sorted(condition.values.to_pylist()), condition.ranges)
    return None


def _is_absent(column: Column, condition: Condition) -> bool:
    """Whether the table lacked the column then, so that it was null and cannot match."""
    unstored = column.stored_id is None and not column.stored_names
    return unstored and column.default is None and not condition.values.null_count
