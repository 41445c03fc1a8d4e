"""Decides, value by value, what to put back in each row that the undone commits changed."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rowline._core.errors import UnknowableError
from rowline.emitters.diff.unified_schema import ReadSchema
from rowline.emitters.diff.values import changed_columns, differs, field_at
from rowline.emitters.files.batches import as_array
from rowline.emitters.protocol.change import Column
from rowline.rows.buckets import Identify
from rowline.rows.fold import NOT_UNIQUE, in_row_order
from rowline.rows.images import AFTER, BEFORE

Mask = NDArray[np.bool_]
Places = NDArray[np.intp]


class _ColumnHistory(NamedTuple):
    """What happened to one column of each row.

    `Places` are indexes into the sorted images. One past the last index means that there is none.
    """

    original: Places
    """The image from before the undone commits first changed it."""
    is_changed: Mask
    is_needed: Mask
    """The row does not have the original now, or another commit came between the undone ones."""
    overwritten: Places
    """The first image in which another commit changed it after that."""


class RowTimelines:
    """Each row's images in order, starting at its first change by an undone commit.

    A deleted row counts as keeping its values. pyiceberg and Flink write an upsert as a delete and
    a later insert, and this way it changes only the values that differ.
    """

    def __init__(self, images: pa.Table, identify: Identify, undone: Collection[int]) -> None:
        commits, sides = images["commit_index"].to_numpy(), images["side"].to_numpy()
        order, rows = in_row_order(commits, sides, identify(images))
        is_undone = np.isin(commits[order], list(undone))
        seen = np.cumsum(is_undone)
        kept = seen > (seen - is_undone)[np.flatnonzero(np.diff(rows, prepend=-1))][rows]
        order, self._is_undone = order[kept], is_undone[kept]
        self._commits, self._sides = commits[order], sides[order]
        self._values, self._ids = (as_array(images[name]).take(order) for name in ("values", "id"))
        self._is_first = np.diff(rows[kept], prepend=-1) != 0
        if np.any(~self._is_first[1:] & (np.diff(self._sides) == 0)):
            raise UnknowableError(NOT_UNIQUE)
        self._places, self._none = np.arange(len(order)), len(order)
        self._firsts, self._rows = np.flatnonzero(self._is_first), np.cumsum(self._is_first) - 1
        self._lasts = np.append(self._firsts[1:], len(order))[: len(self._firsts)] - 1

    def __len__(self) -> int:
        return len(self._firsts)

    def undo(self, columns: ReadSchema) -> pa.Table:
        """The rows to put back. `conflict` is the index of a commit, or null."""
        last_undone, inserts = self._last(self._is_undone), self._is_insert() & ~self._is_undone
        existed, remained, exists = (
            self._sides[places] == side
            for places, side in ((self._firsts, BEFORE), (last_undone, AFTER), (self._lasts, AFTER))
        )
        # The undone commits inserted and deleted the row, but another commit inserted it between.
        taken_over = ~existed & ~remained & (self._first(inserts) < last_undone)
        existed |= taken_over
        inserted, deleted = ~existed & remained, existed & ~remained
        values = [self._column_history(column) for column in columns]

        unchanged = np.where(deleted, last_undone, self._lasts)
        places = (np.where(v.is_changed & ~taken_over, v.original, unchanged) for v in values)
        fields = map(pa.Array.take, self._values.flatten(), places)
        mask = pa.array(~existed)
        target = pa.StructArray.from_arrays(list(fields), fields=list(self._values.type), mask=mask)
        now = self._values.take(pa.array(self._lasts, mask=~exists))
        changed = changed_columns(now, target, columns)
        is_restored = exists & (pc.list_value_length(changed).to_numpy() == 0)
        is_needed = existed & np.any([each.is_needed for each in values], axis=0)
        # Another commit deleted the row, and the undone ones inserted it again.
        revived = self._first(
            (self._sides == BEFORE)
            & ~self._is_undone
            & np.roll(self._is_undone & ~self._is_first, -1)
        )
        wanted = np.where(deleted, ~is_restored, is_needed) | (inserted & exists)
        wanted |= existed & (revived < self._none)

        after_undone = self._places > last_undone[self._rows]
        conflicts = [
            *((each.is_needed | inserted, each.overwritten) for each in values),
            (inserted | taken_over, self._first(inserts)),
            (existed, revived),
            (deleted, self._first(inserts & after_undone)),
            (~exists & after_undone[self._lasts], self._lasts),
        ]
        conflict = np.min([np.where(*each, self._none) for each in conflicts], axis=0)

        is_update = existed & exists
        return pa.table(
            {
                "change": np.where(is_update, "update", np.where(exists, "delete", "insert")),
                "rowId": self._ids.take(pa.array(self._lasts, mask=~exists)),
                "before": now,
                "after": target,
                "changed": changed.take(pa.array(np.arange(len(self)), mask=~is_update)),
                "conflict": pa.array(self._commits).take(
                    pa.array(conflict, mask=conflict == self._none)
                ),
            }
        ).filter(wanted)

    def _column_history(self, column: Column) -> _ColumnHistory:
        values = field_at(self._values, [column.name])

        def differ(one: Places, other: Places) -> Mask:
            return differs(values.take(one), values.take(other), column)

        previous = np.maximum(self._places - 1, 0)
        changes = (self._sides == AFTER) & (self._is_first | differ(previous, self._places))
        first, last = self._first(changes & self._is_undone), self._last(changes & self._is_undone)
        overwritten = self._first(changes & ~self._is_undone & (self._places > first[self._rows]))
        original = np.clip(first - 1, self._firsts, self._lasts)
        is_interleaved = overwritten < last
        is_changed = is_interleaved | ((last >= 0) & differ(original, np.maximum(last, 0)))
        is_needed = is_interleaved | (is_changed & differ(original, self._lasts))
        return _ColumnHistory(original, is_changed, is_needed, overwritten)

    def _is_insert(self) -> Mask:
        is_update = ~self._is_first & (np.diff(self._commits, prepend=-1) == 0)
        found: Mask = (self._sides == AFTER) & ~is_update
        return found

    def _first(self, among: Mask) -> Places:
        return np.minimum.reduceat(np.where(among, self._places, self._none), self._firsts)

    def _last(self, among: Mask) -> Places:
        """The index of each row's last image in the mask, or -1 if it has none."""
        return np.maximum.reduceat(np.where(among, self._places, -1), self._firsts)
