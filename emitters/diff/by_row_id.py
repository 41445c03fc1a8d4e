"""The exact diff, from the id and the version of every row that moved."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from pyroaring import BitMap64

from rowline._core.errors import UnknowableError
from rowline.emitters.diff.movement import MovedRows, Movement
from rowline.emitters.files import cores
from rowline.emitters.protocol.change import Change, LineageColumns
from rowline.emitters.storage import Storage
from rowline.facets.commit import RowChanges, RowIds

NO_ROW_IDS = "rows have no ids here, and no key is set"
RENUMBERED = "the writer renumbered rows, so their lineage is broken here"
DUPLICATE_IDS = "the writer gave one id to several rows, so their lineage is broken here"

# The ids of the rows at each row version.
IdsByVersion = defaultdict[int, BitMap64]


def diff_by_row_id(storage: Storage, change: Change, movement: Movement) -> RowChanges:
    """Raises UnknowableError where the ids are missing or cannot be trusted."""
    old, new = change.before.lineage, change.after.lineage
    moved_out, moved_in = bool(movement.left), bool(movement.arrived)
    if (moved_out and not old) or ((moved_in or not moved_out) and not new):
        raise UnknowableError(NO_ROW_IDS)
    if moved_out and moved_in and old != new:
        raise UnknowableError(NO_ROW_IDS)
    if any(rows.file.first_row_id is None for rows in (*movement.left, *movement.arrived)):
        raise UnknowableError(NO_ROW_IDS)
    if change.renumbers:
        raise UnknowableError(RENUMBERED)
    if movement.reason:
        raise UnknowableError(movement.reason)
    if old == new:
        for was, now in movement.rebased:
            if _gather(storage, [was], old)[0] != _gather(storage, [now], new)[0]:
                raise UnknowableError(RENUMBERED)

    left, left_at = _gather(storage, movement.left, old)
    arrived, arrived_at = _gather(storage, movement.arrived, new)
    copied = BitMap64()
    for version in left_at.keys() & arrived_at.keys():
        copied |= left_at[version] & arrived_at[version]
    # "Another version", not "this commit's version": a restore moves versions backwards.
    ids = RowIds(inserted=arrived - left, updated=(left & arrived) - copied, deleted=left - arrived)

    if change.rearranges and len(left) == len(arrived) != len(copied):
        raise UnknowableError(RENUMBERED)
    # One id that carried over shows that the writer keeps them.
    if change.ids_in_doubt and moved_out and moved_in and not (copied or ids.updated):
        raise UnknowableError(change.ids_in_doubt)
    return RowChanges(
        basis="row-id",
        inserted=len(ids.inserted),
        updated=len(ids.updated),
        deleted=len(ids.deleted),
        copied=len(copied),
        row_ids=ids,
        row_version=change.row_version,
    )


def _gather(
    storage: Storage, moved: Sequence[MovedRows], lineage: LineageColumns | None
) -> tuple[BitMap64, IdsByVersion]:
    if not moved:
        return BitMap64(), defaultdict(BitMap64)
    opened = [rows.file for rows in moved if not rows.file.fresh]
    threads = cores.threads_for(opened) if len(opened) > 1 else 1
    by_version: IdsByVersion = defaultdict(BitMap64)
    for found in cores.in_order(partial(_of_file, storage, lineage), moved, threads):
        for version, each in found.items():
            by_version[version] |= each
    ids = BitMap64()
    for each in by_version.values():
        ids |= each
    if len(ids) != sum(len(rows.positions or ()) for rows in moved):
        raise UnknowableError(DUPLICATE_IDS)
    return ids, by_version


def _of_file(
    storage: Storage, lineage: LineageColumns | None, rows: MovedRows
) -> dict[int, BitMap64]:
    file, positions, _ = rows
    assert positions is not None and lineage is not None
    if file.first_row_id is None or file.row_version is None or file.first_row_id < 0:
        raise UnknowableError(NO_ROW_IDS)
    if not file.fresh:
        from rowline.emitters.diff.stored_ids import read_stored

        if stored := read_stored(storage, file, positions, lineage):
            return stored
    return {file.row_version: positions.shift(file.first_row_id)}
