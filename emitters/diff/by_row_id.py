"""The exact diff, from the id and the version of every row that moved."""

from collections import defaultdict
from collections.abc import Iterable

from pyroaring import BitMap64

from rowline.emitters import bitmaps
from rowline.emitters.change import Change, DataFile, LineageColumns
from rowline.emitters.diff.movement import Movement, Rows
from rowline.emitters.errors import Unknowable
from rowline.emitters.storage import Storage
from rowline.facets.commit import RowChanges, RowIds

NO_ROW_IDS = "rows have no ids here, and no key is set"
RENUMBERED = "the writer renumbered rows, so their lineage is broken here"
DUPLICATE_IDS = "the writer gave one id to several rows, so their lineage is broken here"

# The ids of the rows at each row version.
IdsByVersion = defaultdict[int, BitMap64]


def diff_by_row_id(storage: Storage, change: Change, movement: Movement) -> RowChanges:
    """Raises Unknowable where the ids are missing or cannot be trusted."""
    old, new = change.before.lineage, change.after.lineage
    moved_out, moved_in = bool(movement.left), bool(movement.arrived)
    if (moved_out and not old) or ((moved_in or not moved_out) and not new):
        raise Unknowable(NO_ROW_IDS)
    if moved_out and moved_in and old != new:
        raise Unknowable(NO_ROW_IDS)
    if any(rows.file.first_row_id is None for rows in (*movement.left, *movement.arrived)):
        raise Unknowable(NO_ROW_IDS)
    if change.renumbers:
        raise Unknowable(RENUMBERED)
    if movement.reason:
        raise Unknowable(movement.reason)
    if old == new:
        for was, now in movement.rebased:
            if _gather(storage, [was], old)[0] != _gather(storage, [now], new)[0]:
                raise Unknowable(RENUMBERED)

    left, left_at = _gather(storage, movement.left, old)
    arrived, arrived_at = _gather(storage, movement.arrived, new)
    copied = BitMap64()
    for version in left_at.keys() & arrived_at.keys():
        copied |= left_at[version] & arrived_at[version]
    # "Another version", not "this commit's version": a restore moves versions backwards.
    ids = RowIds(inserted=arrived - left, updated=(left & arrived) - copied, deleted=left - arrived)

    if change.rearranges and len(left) == len(arrived) != len(copied):
        raise Unknowable(RENUMBERED)
    # One id that carried over shows that the writer keeps them.
    if change.ids_in_doubt and moved_out and moved_in and not (copied or ids.updated):
        raise Unknowable(change.ids_in_doubt)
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
    storage: Storage, moved: Iterable[Rows], lineage: LineageColumns | None
) -> tuple[BitMap64, IdsByVersion]:
    by_version: IdsByVersion = defaultdict(BitMap64)
    expected = 0
    for file, positions, _ in moved:
        assert positions is not None and lineage is not None
        expected += len(positions)
        if file.first_row_id is None or file.row_version is None or file.first_row_id < 0:
            raise Unknowable(NO_ROW_IDS)
        if file.fresh or not _read_stored(storage, file, positions, lineage, by_version):
            by_version[file.row_version] |= positions.shift(file.first_row_id)
    ids = BitMap64()
    for each in by_version.values():
        ids |= each
    if len(ids) != expected:
        raise Unknowable(DUPLICATE_IDS)
    return ids, by_version


def _read_stored(
    storage: Storage,
    file: DataFile,
    wanted: BitMap64,
    lineage: LineageColumns,
    into: IdsByVersion,
) -> bool:
    """False if the file has neither lineage column, which its footer alone tells."""
    import numpy as np

    from rowline.emitters.data_files import open_data_file
    from rowline.emitters.projection import project, stored_names

    assert file.first_row_id is not None
    with open_data_file(storage, file) as reader:
        if not any(stored_names(lineage, reader.schema)):
            return False
        for positions, (stored_ids, stored_versions) in project(reader, file, lineage, wanted):
            # One file mixes stored and inherited values, so each cell decides for itself.
            ids = stored_ids.fill_null(0).to_numpy()
            if stored_ids.null_count:
                inherits = stored_ids.is_null().to_numpy(zero_copy_only=False)
                ids = np.where(inherits, positions + file.first_row_id, ids)
            if ids.min() < 0:
                raise Unknowable("the writer stored negative row ids")
            versions = stored_versions.fill_null(file.row_version).to_numpy()
            if versions.min() != versions.max():
                order = np.argsort(versions, kind="stable")
                ids, versions = ids[order], versions[order]
            starts = np.flatnonzero(np.diff(versions)) + 1
            for start, group in zip([0, *starts], np.split(ids, starts), strict=True):
                bitmaps.add_all(into[int(versions[start])], group)
    return True
