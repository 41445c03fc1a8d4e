"""The diff by key, for rows without ids. DuckDB joins any key, and spills to disk if it must."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace
from numpy.typing import NDArray

from rowline._core.errors import UnknowableError
from rowline.emitters.diff import in_memory
from rowline.emitters.diff.database import (
    create,
    held_bytes,
    insert,
    open_database,
    repeated_keys,
    same,
)
from rowline.emitters.diff.in_memory import Copies, Side
from rowline.emitters.diff.movement import MovedRows, Movement
from rowline.emitters.diff.unified_schema import ColumnPath, UnifiedSchema
from rowline.emitters.diff.values import changed_columns
from rowline.emitters.files import bitmaps
from rowline.emitters.files.conform import arrow_type
from rowline.emitters.protocol.change import Change, Column
from rowline.emitters.storage import Storage
from rowline.facets.commit import RowChanges

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

CHANGED_KEYS = "by key, a row whose key was changed counts as one delete and one insert"


def diff_by_key(
    storage: Storage, change: Change, movement: Movement, key: Sequence[ColumnPath]
) -> RowChanges:
    """Compares the columns that the table has after the commit, and those that they replace."""
    join = _KeyJoin(storage, change, movement, key)
    matched, copied = join.count()
    left, arrived = join.left.size, join.arrived.size
    return RowChanges(
        basis="key",
        inserted=arrived - matched,
        updated=matched - copied,
        deleted=left - matched,
        copied=copied,
        reason=CHANGED_KEYS if matched < min(left, arrived) else None,
    )


def without_copies(
    storage: Storage, change: Change, movement: Movement, key: Sequence[ColumnPath]
) -> Movement:
    """The moved rows, less those that have an equal row on the other side."""
    left, arrived = _KeyJoin(storage, change, movement, key).copies()
    return Movement(_all_but(movement.left, left), _all_but(movement.arrived, arrived))


def _all_but(moved: Sequence[MovedRows], copied: NDArray[np.bool_]) -> list[MovedRows]:
    rest, start = [], 0
    for file, positions, size in moved:
        assert positions is not None and size is not None
        if not (own := copied[start : start + size]).all():
            kept = bitmaps.of(np.frombuffer(positions.to_array(), np.int64)[~own])
            rest.append(MovedRows(file, kept, len(kept)))
        start += size
    return rest


class _KeyJoin:
    def __init__(
        self, storage: Storage, change: Change, movement: Movement, key: Sequence[ColumnPath]
    ) -> None:
        if movement.reason:
            raise UnknowableError(movement.reason)
        if change.before.columns is None or change.after.columns is None:
            raise UnknowableError("the schema at this version is gone with the cleaned log")
        before, after = change.before.columns, change.after.columns
        columns = UnifiedSchema([before, after])
        new, old = (columns.present_in(after, before, as_earlier=each) for each in (False, True))
        self.left = Side(movement.left, _numbered(old))
        self.arrived = Side(movement.arrived, _numbered(new))
        self._storage = storage
        self._places = [p for path in columns.with_namesakes(key) if (p := _places(new, path))]
        self._key = [".".join(f"c{place}" for place in path) for path in self._places]
        self._joined = f"l JOIN a ON {same('l', 'a', self._key)}"
        self._same_row = same("l", "a", (f"c{n}" for n in range(len(new))))

    def count(self) -> tuple[int, int]:
        """How many keys are on both sides, and how many of those rows are equal."""
        if found := self._in_memory():
            return found.matched, int(np.count_nonzero(found.copies[0]))
        with self._loaded(numbered=False) as database:
            counts = f"SELECT count(*), count(*) FILTER ({self._same_row}) FROM {self._joined}"
            [(matched, copied)] = database.sql(counts).fetchall()
            if copied < matched and _has_variant(self.left.columns):
                unequal = f"SELECT l, a FROM {self._joined} WHERE NOT ({self._same_row})"
                for batch in pa.RecordBatchReader.from_stream(database.sql(unequal)):
                    changed = changed_columns(batch["l"], batch["a"], self.left.columns)
                    copied += pc.list_value_length(changed).to_pylist().count(0)
        return matched, copied

    def copies(self) -> Copies:
        """A variant that was encoded anew does not count as a copy here."""
        if found := self._in_memory():
            return found.copies
        left, arrived = (np.zeros(side.size, np.bool_) for side in (self.left, self.arrived))
        with self._loaded(numbered=True) as database:
            equal = f"SELECT l.n AS l, a.n AS a FROM {self._joined} WHERE {self._same_row}"
            for batch in pa.RecordBatchReader.from_stream(database.sql(equal)):
                left[batch["l"].to_numpy()] = arrived[batch["a"].to_numpy()] = True
        return left, arrived

    def _in_memory(self) -> in_memory.Matches | None:
        if any(path[1:] for path in self._places) or not (self.left.size and self.arrived.size):
            return None
        sides, budget = (self.left, self.arrived), held_bytes()
        return in_memory.join(self._storage, *sides, [path[0] for path in self._places], budget)

    @contextmanager
    def _loaded(self, *, numbered: bool) -> Iterator["DuckDBPyConnection"]:
        """The two sides as the tables `l` and `a`. If `numbered`, `n` counts the rows of each."""
        with open_database("the diff by key") as database:
            for table, side in (("l", self.left), ("a", self.arrived)):
                fields = [(column.name, arrow_type(column)) for column in side.columns]
                schema, start = pa.schema(fields + [("n", pa.int64())] * numbered), 0
                create(database, table, schema)
                for arrays in (a for rows in side.moved for a in side.batches(self._storage, rows)):
                    end = start + len(arrays[0])
                    numbers = [np.arange(start, end)] if numbered else []
                    insert(database, table, pa.table([*arrays, *numbers], schema.names))
                    start = end
            if repeated := sum(repeated_keys(database, table, self._key) for table in "la"):
                raise UnknowableError(f"the key is not unique (duplicate keys: {repeated})")
            yield database


def _numbered(columns: Sequence[Column]) -> tuple[Column, ...]:
    """The columns, named by position, so that no name of the user's gets into SQL."""
    return tuple(
        replace(column, name=f"c{number}", fields=_numbered(column.fields))
        for number, column in enumerate(columns)
    )


def _has_variant(columns: Sequence[Column]) -> bool:
    return any(each.value_type == "variant" or _has_variant(each.fields) for each in columns)


def _places(columns: Sequence[Column], path: ColumnPath) -> list[int]:
    """The position of each of the path's steps, or nothing if it leads to no column."""
    places = []
    for name in path:
        names = [column.name for column in columns]
        if name not in names:
            return []
        places.append(names.index(name))
        columns = columns[places[-1]].fields
    return places
