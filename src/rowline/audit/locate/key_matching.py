"""Finds people's keys in data files and in statistics, under any schema that the table has had."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from msgspec.structs import replace
from numpy.typing import NDArray
from pyroaring import BitMap64

from rowline._core.errors import UnknowableError
from rowline.audit.locate.keys import TypedKey, as_typed
from rowline.audit.locate.mentions import SoughtValue
from rowline.emitters.diff.unified_schema import ColumnPath, ReadSchema, UnifiedSchema, column_at
from rowline.emitters.files import bitmaps
from rowline.emitters.files.conform import constant
from rowline.emitters.protocol.change import Column, DataFile
from rowline.emitters.protocol.inventory import Statistics
from rowline.emitters.storage import Storage
from rowline.rows.json_values import json_values
from rowline.rows.matching import TIE_BREAKERS, FileMatcher
from rowline.rows.row_filter import Condition

# Iceberg cuts a text's bounds to 16 characters, and Delta to 32. The last may have been raised.
_SHORTEST_CUT = 15


class StoredKey(NamedTuple):
    """One person's key as a file has it."""

    paths: tuple[ColumnPath, ...]
    columns: tuple[Column, ...]
    values: tuple[Any, ...]
    """As in JSON."""


class KeyMatcher:
    """Matches one key in the files that were written with one schema."""

    def __init__(self, key: TypedKey, columns: UnifiedSchema, schema: ReadSchema) -> None:
        self._file_matcher = own = FileMatcher(key.conditions, columns, schema)
        self._conditions, self._columns = own.conditions, own.columns
        people = [[x.in_schema(columns, schema) for x in each] for each in key.people]
        self._can_mix = bool(people)
        self._with_ranges = [each for each in people if any(x.ranges for x in each)]
        self._tuples = {t for each in people for t in product(*(_listed(x.values) for x in each))}
        self.paths = tuple(each.path for each in self._conditions)
        self._ways = [
            [column_at((top,), path[:end]) for end in range(1, len(path) + 1)]
            for top, path in zip(self._columns, self.paths, strict=True)
        ]
        self.leaves = tuple(way[-1] for way in self._ways)
        self.may_match = own.may_match

    @classmethod
    def all_of(
        cls, key: TypedKey, columns: UnifiedSchema, schemas: Iterable[ReadSchema]
    ) -> "list[KeyMatcher]":
        """One matcher for each way in which the schemas store the key."""
        each = (cls(key, columns, x) for x in schemas if columns.paths_in(x, paths_of(key)))
        return list({(x.paths, tuple(map(_stored_as, x._ways))): x for x in each}.values())

    @classmethod
    def by_name(cls, key: TypedKey, columns: UnifiedSchema) -> "KeyMatcher":
        """A matcher that ignores field ids, since an orphan file may be another table's."""
        schema = tuple(map(_by_name, columns.all))
        plain = key._replace(
            conditions=[each._replace(namesakes=()) for each in key.conditions],
            people=[[x._replace(namesakes=()) for x in each] for each in key.people],
        )
        return cls(plain, UnifiedSchema([schema]), schema)

    def rows(self, storage: Storage, file: DataFile) -> dict[StoredKey, BitMap64]:
        """The positions of each person's rows, deleted ones included."""
        found: dict[StoredKey, BitMap64] = {}
        for positions, arrays, matches in self._file_matcher.batches(storage, file):
            if not len(chosen := np.flatnonzero(matches)):
                continue
            positions, arrays = positions[chosen], [each.take(chosen) for each in arrays]
            is_exact = self.matches(arrays)
            table = pa.table([*arrays, positions], [*map(str, range(len(arrays))), "at"])
            groups = table.filter(is_exact).group_by(table.column_names[:-1], use_threads=False)
            *values, lists = groups.aggregate([("at", "list")]).combine_chunks().columns
            plain = (
                json_values(x.combine_chunks(), c) for x, c in zip(values, self.leaves, strict=True)
            )
            for own, at in zip(zip(*plain, strict=True), lists, strict=True):
                key = StoredKey(self.paths, self.leaves, own)
                bitmaps.add_all(found.setdefault(key, BitMap64()), at.values.to_numpy())
        return found

    def mixes(self, arrays: Sequence[pa.Array]) -> NDArray[np.bool_]:
        """Which rows have a sought value in every key column, even if of different people."""
        return _meets(self._conditions, arrays)

    def matches(self, arrays: Sequence[pa.Array]) -> NDArray[np.bool_]:
        if (found := self.mixes(arrays)).any() and self._can_mix:
            few = [each.filter(found) for each in arrays]
            exact = np.array([x in self._tuples for x in zip(*map(_listed, few), strict=True)])
            found[found] = reduce(np.logical_or, (_meets(x, few) for x in self._with_ranges), exact)
        return found

    def in_statistics(self, statistics: Sequence[Statistics]) -> Iterator[tuple[Statistics, bool]]:
        """Yield the statistics that have a key, with False if they have only its prefix."""
        owners, rows = [], []
        for each in statistics:
            values = (set(filter(_is_scalar, each.values(way))) for way in self._ways)
            rows += (own := list(product(*values)))
            owners += [each] * len(own)
        if not rows:
            return
        by_column = zip(zip(*rows, strict=True), self.leaves, self._conditions, strict=True)
        arrays = [_as_array(values, column, x.values.type) for values, column, x in by_column]
        is_whole = self.matches(arrays)
        is_text = len(arrays) == 1 and self.leaves[0].value_type == "string"
        sought = sorted(self._conditions[0].values.to_pylist()) if is_text else []
        for owner, row, whole in zip(owners, rows, is_whole, strict=True):
            if whole or (sought and _is_truncated_value(row[0], sought)):
                yield owner, bool(whole)


def paths_of(key: TypedKey) -> list[ColumnPath]:
    return [each.path for each in key.conditions]


def as_mentioned(
    key: TypedKey,
    typed: Iterable[Sequence[str]],
    columns: UnifiedSchema,
    schemas: Sequence[ReadSchema],
    tables: frozenset[str],
) -> Iterator[tuple[SoughtValue, ...]]:
    """The people as a text might spell them: as they were typed, and as they are stored."""
    names = [
        frozenset([path[-1], *(x[0][-1] for s in schemas if (x := columns.paths_in(s, [path])))])
        for path in paths_of(key)
    ]

    def stored(conditions: Any) -> Iterator[Sequence[str]]:
        own = (json_values(x.values, column_at(columns.all, x.path)) for x in conditions)
        return product(*([as_typed(value) for value in each] for each in own))

    people = [*typed, *(x for each in key.people or [key.conditions] for x in stored(each))]
    for person in people:
        yield tuple(
            SoughtValue(x.strip(), own, tables) for x, own in zip(person, names, strict=True)
        )


def _meets(conditions: Sequence[Condition], arrays: Sequence[pa.Array]) -> NDArray[np.bool_]:
    tests = [each.matches(array) for each, array in zip(conditions, arrays, strict=True)]
    return np.asarray(np.logical_and.reduce(tests))


def _listed(values: pa.Array) -> list[object]:
    """Python's own types cannot hold every time."""
    is_time = pa.types.is_temporal(values.type)
    return list((values.view(f"int{values.type.bit_width}") if is_time else values).to_pylist())


def _stored_as(way: Sequence[Column]) -> tuple[object, ...]:
    return (*((each.stored_id, each.stored_names) for each in way), way[-1].value_type)


def _by_name(column: Column) -> Column:
    fields = tuple(map(_by_name, column.fields))
    return replace(column, stored_id=None, stored_names=(column.name,), default=None, fields=fields)


def _is_scalar(value: object) -> bool:
    return value is not None and not isinstance(value, dict | list)


def _as_array(values: Sequence[Any], column: Column, kind: pa.DataType) -> pa.Array:
    """Convert values to the column's type. One that does not fit becomes null."""
    plain = {"string": str, "int": int, "long": int}.get(column.value_type)
    if all(type(each) is plain for each in values):
        with suppress(pa.ArrowException, OverflowError, UnicodeError):
            return pa.array(values, kind)
    scalars = {}
    for value in set(values):
        with suppress(pa.ArrowException, ValueError, TypeError, OverflowError, UnknowableError):
            own = float(value) if pa.types.is_floating(kind) else value
            scalars[value] = constant(own, column, 1)[0]
    return pa.array([scalars.get(each) for each in values], kind)


def _is_truncated_value(bound: object, sought: Sequence[str]) -> bool:
    stem = bound.rstrip(TIE_BREAKERS)[:-1] if isinstance(bound, str) else ""
    following = (
        sought[(at := bisect_left(sought, stem)) : at + 1] if len(stem) >= _SHORTEST_CUT else ()
    )
    return any(each.startswith(stem) and len(each) > len(stem) + 1 for each in following)
