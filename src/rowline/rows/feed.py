"""A commit's inserts, updates and deletes, as pairs of images."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import starmap
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyroaring import BitMap64

from rowline._core.errors import FILES_GONE, UnknowableError
from rowline.emitters.diff.by_key import without_copies
from rowline.emitters.diff.movement import MovedRows, Movement, measure
from rowline.emitters.diff.unified_schema import ColumnPath, UnifiedSchema
from rowline.emitters.files import cores
from rowline.emitters.files.batches import rows_where
from rowline.emitters.protocol.change import Change, Layout
from rowline.emitters.storage import Storage
from rowline.facets.commit import RowChanges
from rowline.rows.change_files import read_change_files
from rowline.rows.fold import fold
from rowline.rows.images import AFTER, BEFORE, SCHEMA_GONE, as_images, locate_ids, read_with_ids
from rowline.rows.pairs import deletes_and_inserts, make_pairs

# From so many on, a second join to find the copied rows costs less than pairing them.
_MANY_COPIES = 200_000


def changes_nothing(rows: RowChanges) -> bool:
    return rows.inserted == rows.updated == rows.deleted == 0


def row_changes(
    storage: Storage,
    change: Change,
    rows: RowChanges,
    columns: UnifiedSchema,
    key: Sequence[ColumnPath],
    commit_index: int = 0,
) -> Iterator[pa.Table]:
    """Return the pairs that the diff counted in `rows`. Missing files raise before any is read."""
    if rows.basis not in ("row-id", "key", "files", "change-feed") or change.incomplete_reason:
        raise UnknowableError(
            rows.reason or change.incomplete_reason or "the commit's rows are not known"
        )
    if changes_nothing(rows):
        return iter(())
    if rows.basis == "change-feed":
        return read_change_files(storage, change, columns, commit_index)
    movement = measure(storage, change.uncounted().files)
    if movement.reason:
        raise UnknowableError(movement.reason)
    if (movement.left and change.before.columns is None) or change.after.columns is None:
        raise UnknowableError(SCHEMA_GONE)
    if rows.row_ids and rows.copied:
        ids = rows.row_ids
        movement = Movement(
            _with_ids(storage, movement.left, change.before, ids.updated | ids.deleted),
            _with_ids(storage, movement.arrived, change.after, ids.updated | ids.inserted),
        )
    elif rows.basis == "key" and (rows.copied or 0) > _MANY_COPIES:
        own_key = columns.paths_in(change.after.columns, key) or ()
        movement = without_copies(storage, change, movement, own_key)
    is_paired = rows.basis == "key" or (rows.basis == "row-id" and bool(rows.updated))
    matched_by = (key if rows.basis == "key" else None) if is_paired else ()
    return moved_pairs(storage, change, movement, columns, matched_by, commit_index)


def moved_pairs(
    storage: Storage,
    change: Change,
    movement: Movement,
    columns: UnifiedSchema,
    key: Sequence[ColumnPath] | None,
    commit_index: int = 0,
) -> Iterator[pa.Table]:
    """Read rows, and pair them by the key, or with None by id. An empty key pairs none."""
    left, arrived = movement.left, movement.arrived
    # The diff may have succeeded without opening these files, so they can still be gone.
    files = [each.file for each in (*left, *arrived)]
    threads = cores.threads_for(files) if cores.are_remote(files) else 1
    if not all(cores.in_order(storage.tag, (file.location for file in files), threads)):
        raise UnknowableError(FILES_GONE)
    images = (
        as_images(table, commit_index, side)
        for side, moved, layout in ((BEFORE, left, change.before), (AFTER, arrived, change.after))
        for file, positions, _ in moved
        if positions
        for table in read_with_ids(storage, file, positions, layout, columns)
    )
    if not (left and arrived) or not (key or key is None):
        return (deletes_and_inserts(table, columns) for table in images)
    return match_images(images, columns, change, key)


def _with_ids(
    storage: Storage, moved: Sequence[MovedRows], layout: Layout, ids: BitMap64
) -> list[MovedRows]:
    found = []
    for file, positions, _ in moved if ids else ():
        assert positions is not None and layout.lineage
        if matching := locate_ids(storage, file, layout.lineage, ids, positions):
            found.append(MovedRows(file, matching, len(matching)))
    return found


def match_images(
    images: Iterable[pa.Table],
    columns: UnifiedSchema,
    change: Change,
    key: Sequence[ColumnPath] | None,
) -> Iterator[pa.Table]:
    """Pair one commit's images, and leave out copied rows."""
    schemas = change.before.columns or (), change.after.columns or ()

    def changed_pairs(before: pa.Table, after: pa.Table, commit_indexes: Any) -> pa.Table:
        pairs = make_pairs(before, after, commit_indexes, columns, *schemas)
        if key is None:
            copied = pc.equal(before["version"], after["version"])
        else:
            copied = pc.equal(pc.list_value_length(pairs["changed"]), 0)
        return rows_where(pairs, pc.invert(copied.fill_null(False)))

    return starmap(changed_pairs, fold(images, key and columns.with_namesakes(key)))
