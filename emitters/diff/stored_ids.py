"""The ids and versions of a file's rows, where the file has lineage columns."""

from collections import defaultdict

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyroaring import BitMap64

from rowline.emitters import bitmaps
from rowline.emitters.change import DataFile, LineageColumns
from rowline.emitters.data_files import open_data_file
from rowline.emitters.errors import Unknowable
from rowline.emitters.projection import project, stored_names
from rowline.emitters.storage import Storage


def read_stored(
    storage: Storage, file: DataFile, wanted: BitMap64, lineage: LineageColumns
) -> dict[int, BitMap64]:
    """Ids by version. Empty if the file has neither column, which its footer alone tells."""
    assert file.first_row_id is not None and file.row_version is not None
    found: dict[int, BitMap64] = defaultdict(BitMap64)
    with open_data_file(storage, file) as reader:
        if not any(stored_names(lineage, reader.schema)):
            return found
        for positions, (stored_ids, stored_versions) in project(reader, file, lineage, wanted):
            # One file mixes stored and inherited values, so each cell decides for itself.
            ids = _values(stored_ids)
            if stored_ids.null_count:
                inherits = np.flatnonzero(_nulls(stored_ids))
                ids = ids.copy()
                ids[inherits] = positions[inherits] + file.first_row_id
            if ids.min() < 0:
                raise Unknowable("the writer stored negative row ids")
            _sort_by_version(ids, stored_versions, file.row_version, found)
    return found


def _sort_by_version(
    ids: NDArray[np.int64], stored: pa.Array, inherited: int, into: dict[int, BitMap64]
) -> None:
    """Most rows tend to share one version, so only the others are sorted."""
    versions, inherits = _values(stored), _nulls(stored)
    step = len(ids) // 64 + 1
    sample = np.sort(np.where(inherits[::step], inherited, versions[::step]))
    usual = int(sample[len(sample) // 2])
    differs = versions != usual
    others = np.flatnonzero(differs & ~inherits if usual == inherited else differs | inherits)
    rest = bitmaps.of(ids)
    if len(others):
        versions = np.where(inherits[others], inherited, versions[others])
        order = np.argsort(versions, kind="stable")
        ids, versions = ids[others[order]], versions[order]
        rest -= bitmaps.of(ids)
        starts = np.flatnonzero(np.diff(versions)) + 1
        for start, group in zip([0, *starts], np.split(ids, starts), strict=True):
            bitmaps.add_all(into[int(versions[start])], group)
    into[usual] |= rest


def _values(array: pa.Array) -> NDArray[np.int64]:
    """Without a copy, so the value in a null's place means nothing."""
    return np.frombuffer(array.buffers()[1], np.int64, len(array), 8 * array.offset)


def _nulls(array: pa.Array) -> NDArray[np.bool_]:
    if not array.null_count:
        return np.zeros(len(array), np.bool_)
    invalid = ~np.frombuffer(array.buffers()[0], np.uint8)
    bits = np.unpackbits(invalid, count=array.offset + len(array), bitorder="little")
    return bits[array.offset :].view(np.bool_)
