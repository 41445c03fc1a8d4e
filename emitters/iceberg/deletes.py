"""Which rows of a data file a snapshot has deleted: by vector, by position or by equality."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

from pyroaring import BitMap64

from rowline._core.errors import decoding
from rowline.emitters.files import bitmaps
from rowline.emitters.iceberg.manifests import (
    EQUALITY_DELETES,
    ContentFile,
    ManifestFile,
    Manifests,
)
from rowline.emitters.iceberg.paths import path_key
from rowline.emitters.iceberg.schema import reserved
from rowline.emitters.iceberg.table import IcebergTable
from rowline.emitters.storage import Storage

if TYPE_CHECKING:
    from rowline.emitters.iceberg.equality import Matcher

_POSITION_COLUMNS = (
    reserved("file_path", 2147483546, "string", "file_path"),
    reserved("pos", 2147483545, "long", "pos"),
)


def is_vector(delete: ContentFile) -> bool:
    return delete.file_format == "puffin"


def is_lone_vector(deletes: Sequence[ContentFile]) -> bool:
    return len(deletes) == 1 and is_vector(deletes[0])


def _read_vector(storage: Storage, location: str, vector: ContentFile) -> BitMap64:
    with decoding("deletion vector in", location):
        if vector.offset is None or vector.length is None or min(vector.offset, vector.length) < 0:
            raise ValueError("its manifest gives no place in the file")
    # Not every writer puts a Puffin footer behind the blobs, so the offset is all that counts.
    blob = storage.read_range(location, vector.offset, vector.length)
    with decoding("deletion vector in", location):
        return bitmaps.parse_blob(blob, vector.record_count)


class Deletes:
    def __init__(self, table: IcebergTable, manifests: Manifests) -> None:
        self.table, self._manifests = table, manifests
        self._positions: dict[str, dict[str, BitMap64]] = {}
        # For each data file: the equality deletes last applied to it, and the rows they hit.
        self._matched: dict[ContentFile, tuple[frozenset[ContentFile], BitMap64]] = {}
        self._matcher: Matcher | None = None

    def applying(self, file: ContentFile, listed: Iterable[ManifestFile]) -> list[ContentFile]:
        """The deletes among a snapshot's delete manifests that may hit a data file."""
        found: list[ContentFile] = []
        for each in listed:
            # No entry is newer than its manifest, so an append opens no old delete manifest.
            if each.sequence_number >= file.sequence_number:
                by_target = self._manifests.read(each).files
                for delete in (*by_target.get(file.key, ()), *by_target.get(None, ())):
                    if self.reaches(delete, file):
                        found.append(delete)
        if any(map(is_vector, found)):
            # A vector has absorbed the position deletes for its file.
            return [each for each in found if is_vector(each) or each.content == EQUALITY_DELETES]
        return found

    def reaches(self, delete: ContentFile, file: ContentFile) -> bool:
        same_partition = (delete.spec_id, delete.partition) == (file.spec_id, file.partition)
        if delete.content == EQUALITY_DELETES:
            older = file.sequence_number < delete.sequence_number
            return older and (same_partition or self.table.unpartitioned(delete.spec_id))
        return file.sequence_number <= delete.sequence_number and bool(
            delete.target or same_partition
        )

    def targets(self, delete: ContentFile) -> Iterable[str]:
        """The path keys of the data files that a vector or a position delete file is for."""
        return [delete.target] if delete.target else self._position_file(delete)

    def reader(self, file: ContentFile, deletes: Sequence[ContentFile]) -> Callable[[], BitMap64]:
        """A function that reads the deleted positions. Only a lone vector's can be pickled."""
        return (
            self._vector(deletes[0])
            if is_lone_vector(deletes)
            else partial(self.positions, file, deletes)
        )

    def positions(self, file: ContentFile, deletes: Sequence[ContentFile]) -> BitMap64:
        deleted = BitMap64()
        for delete in deletes:
            if is_vector(delete):
                deleted |= self._vector(delete)()
            elif delete.content != EQUALITY_DELETES:
                hit = self._position_file(delete).get(file.key, BitMap64())
                known = file.record_count >= 0
                deleted |= hit & (
                    bitmaps.span(0, file.record_count) if known else self.table.all_rows(file)[1]
                )
        if equalities := frozenset(each for each in deletes if each.content == EQUALITY_DELETES):
            deleted |= self._equal_rows(file, equalities)
        return deleted

    def forget(self, files: Iterable[ContentFile]) -> None:
        """Drop what is cached for the files that a commit removed from the table."""
        self._matcher = None
        for file in files:
            self._positions.pop(file.path, None)
            self._matched.pop(file, None)

    def _vector(self, vector: ContentFile) -> Callable[[], BitMap64]:
        return partial(_read_vector, self.table.storage, self.table.locate(vector.path), vector)

    def _position_file(self, delete: ContentFile) -> dict[str, BitMap64]:
        if delete.path not in self._positions:
            by_file: dict[str, BitMap64] = defaultdict(BitMap64)
            for path, positions in self._position_groups(delete):
                by_file[path_key(path)] |= positions
            self._positions[delete.path] = by_file
        return self._positions[delete.path]

    def _position_groups(self, delete: ContentFile) -> Iterator[tuple[str, BitMap64]]:
        import pyarrow as pa

        from rowline.emitters.files.projection import read_rows

        file, rows = self.table.all_rows(delete)
        for _, arrays in read_rows(self.table.storage, file, _POSITION_COLUMNS, rows):
            with decoding("delete file", file.location):
                if any(array.null_count for array in arrays):
                    raise ValueError("a path or a position is null")
            grouped = (
                pa.table(arrays, ["path", "pos"]).group_by("path").aggregate([("pos", "list")])
            )
            for path, positions in zip(grouped["path"], grouped["pos_list"], strict=True):
                bitmap = BitMap64()
                bitmaps.add_all(bitmap, positions.values.to_numpy())
                yield path.as_py(), bitmap

    def _equal_rows(self, file: ContentFile, deletes: frozenset[ContentFile]) -> BitMap64:
        from rowline.emitters.iceberg.equality import Matcher

        self._matcher = self._matcher or Matcher(self.table)
        applied, hit = self._matched.get(file, (frozenset(), BitMap64()))
        if not applied <= deletes:
            applied, hit = frozenset(), BitMap64()
        by_columns = defaultdict(list)
        for delete in deletes - applied:
            by_columns[delete.equality_ids].append(delete)
        for field_ids, group in by_columns.items():
            hit = hit | self._matcher.rows(file, group, field_ids)
        self._matched[file] = (deletes, hit)
        return hit
