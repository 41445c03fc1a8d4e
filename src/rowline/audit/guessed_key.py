"""Tests whether the columns of a trace's filter can stand in for a key that nobody named."""

from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa

from rowline._core.errors import UnknowableError
from rowline.audit.history import History
from rowline.emitters.diff.movement import Movement, live_positions
from rowline.emitters.diff.unified_schema import ColumnPath
from rowline.emitters.diff.values import field_at
from rowline.emitters.files.projection import read_rows
from rowline.emitters.protocol.change import Change, DataFile, Layout
from rowline.rows.json_values import row_digests

_SAMPLED_ROWS = 1000


def repeats(
    history: History, change: Change, movement: Movement, key: Sequence[ColumnPath]
) -> bool:
    """Whether two rows share the key, at the start of the largest file on a side of the commit.

    The matching rows alone cannot show that: one order that becomes "paid" looks like a new row.
    """
    for moved, layout in ((movement.left, change.before), (movement.arrived, change.after)):
        file = max((each.file for each in moved), key=lambda file: file.record_count or 0)
        # The trace may not have needed this file, so it is no gap if the file is gone.
        with suppress(UnknowableError):
            keys = _first_keys(history, file, layout, key)
            if len(set(keys)) < len(keys):
                return True
    return False


def _first_keys(
    history: History, file: DataFile, layout: Layout, key: Sequence[ColumnPath]
) -> list[str | None]:
    assert layout.columns
    stored = {column.name: column for column in history.columns.as_stored(layout.columns)}
    positions = live_positions(history.storage, file)[:_SAMPLED_ROWS]
    keys = []
    for _, arrays in read_rows(history.storage, file, [stored[path[0]] for path in key], positions):
        fields = (field_at(array, path[1:]) for array, path in zip(arrays, key, strict=True))
        rows = pa.StructArray.from_arrays(list(fields), [".".join(path) for path in key])
        keys += row_digests(pa.chunked_array([rows]))
    return keys
