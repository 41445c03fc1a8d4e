"""Some rows of a table, held as files and positions, so that millions of them take little room."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from copy import copy
from functools import cached_property, reduce
from itertools import accumulate
from operator import or_

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyroaring import BitMap64

from rowline.emitters.diff.unified_schema import UnifiedSchema
from rowline.emitters.files import bitmaps, cores
from rowline.emitters.protocol.change import DataFile, Layout
from rowline.emitters.storage import Storage
from rowline.rows.images import read_with_ids
from rowline.rows.row_filter import Condition
from rowline.rows.scan import TableScan, thread_count

# By column, its lowest and highest integer, or its first and last day since 1970.
Ranges = Mapping[str, tuple[int, int]]


class RowSet:
    """The rows are numbered from 0, file by file."""

    def __init__(
        self, storage: Storage, layout: Layout, parts: Iterable[tuple[DataFile, BitMap64 | None]]
    ) -> None:
        self.storage, self.layout = storage, layout
        by_location: dict[str, tuple[DataFile, BitMap64]] = {}
        for file, positions in parts:
            if positions:
                known = by_location.get(file.location)
                by_location[file.location] = file, positions | known[1] if known else positions
        self.parts = list(by_location.values())
        self._starts = [0, *accumulate(len(positions) for _, positions in self.parts)]

    def __len__(self) -> int:
        return self._starts[-1]

    def __or__(self, other: "RowSet") -> "RowSet":
        return self.with_parts([*self.parts, *other.parts])

    def __sub__(self, other: "RowSet") -> "RowSet":
        others = other.positions
        return self.with_parts(
            (f, own - others.get(f.location, BitMap64())) for f, own in self.parts
        )

    @property
    def positions(self) -> dict[str, BitMap64]:
        """By the location of their file."""
        return {file.location: positions for file, positions in self.parts}

    def with_parts(self, parts: Iterable[tuple[DataFile, BitMap64]]) -> "RowSet":
        return RowSet(self.storage, self.layout, parts)

    @cached_property
    def columns(self) -> UnifiedSchema:
        return UnifiedSchema([self.layout.columns])

    def selected(self, names: Collection[str]) -> UnifiedSchema:
        """The named columns, or the first one if none is named."""
        columns = self.layout.columns or ()
        return UnifiedSchema([tuple(each for each in columns if each.name in names) or columns[:1]])

    def pick(self, numbers: NDArray[np.int64]) -> "RowSet":
        ordered = np.sort(numbers)
        ends = np.searchsorted(ordered, self._starts)
        parts = []
        for place, (file, positions) in enumerate(self.parts):
            if len(own := ordered[ends[place] : ends[place + 1]] - self._starts[place]):
                parts.append((file, bitmaps.of(np.frombuffer(positions.to_array(), np.int64)[own])))
        return self.with_parts(parts)

    def read(self, columns: UnifiedSchema | None = None) -> Iterator[pa.Table]:
        """Batches with `n`, `id`, `version` and `values`. The columns are some of its own."""
        columns = columns or self.columns
        return self.read_as(columns, self.layout._replace(columns=columns.newest))

    def read_as(self, columns: UnifiedSchema, layout: Layout | None = None) -> Iterator[pa.Table]:
        """The same in a schema that unifies its own with others."""

        def of_file(start: int, part: tuple[DataFile, BitMap64]) -> Iterator[pa.Table]:
            for rows in read_with_ids(self.storage, *part, layout or self.layout, columns):
                yield rows.append_column(
                    "n", pa.array(np.arange(start, start := start + len(rows)))
                )

        threads = thread_count([file for file, _ in self.parts])
        return cores.interleaved(map(of_file, self._starts, self.parts), threads)


class TableRows:
    """A table at one version. With no scan, it has no rows."""

    def __init__(self, storage: Storage, layout: Layout, scan: TableScan | None) -> None:
        self._nothing, self._scan = RowSet(storage, layout, ()), scan
        self.columns = scan.columns if scan else self._nothing.columns
        self.size = scan.size if scan else 0
        self._removed = self._added = self._nothing

    @classmethod
    def of(cls, scan: TableScan) -> "TableRows":
        return cls(scan.table.storage, scan.at.layout, scan)

    def with_rows_swapped(self, removed: Iterable[RowSet], added: Iterable[RowSet]) -> "TableRows":
        """The table as it might have been. The added rows are in every result of `matching`."""
        other = copy(self)
        other._removed = reduce(or_, removed, self._nothing)
        other._added = reduce(or_, added, self._nothing)
        return other

    def matching(self, values: Mapping[str, pa.Array], ranges: Ranges | None = None) -> RowSet:
        """The scan's rows that have one of the values in each column, and lie in all the ranges."""
        if not self._scan or not all(map(len, values.values())):
            return self._added
        conditions = [Condition((name,), own) for name, own in values.items()]
        for name, ends in (ranges or {}).items():
            no_values = pa.array([], self.columns.type.field(name).type)
            conditions.append(Condition((name,), no_values, [ends]))
        found = self._nothing.with_parts(self._scan.also_filtered_by(conditions).positions())
        return (found - self._removed) | self._added
