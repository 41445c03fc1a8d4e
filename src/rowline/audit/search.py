"""Finds the rows of a commit that match a filter, opening as few files as possible."""

import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa
from pyroaring import BitMap64

from rowline._core.errors import RowlineError, UnknowableError
from rowline._core.memory import memory_limit
from rowline.audit.history import History
from rowline.emitters.diff.movement import measure
from rowline.emitters.diff.unified_schema import ReadSchema
from rowline.emitters.files import bitmaps
from rowline.emitters.files.batches import rows_where
from rowline.emitters.files.data_files import record_count
from rowline.emitters.protocol.change import Change, DataFile, FileChange, Layout
from rowline.rows.images import SCHEMA_GONE, as_images, locate_ids, read_with_ids
from rowline.rows.matching import FileMatcher
from rowline.rows.row_filter import RowFilter

MAX_ROWS = 10_000
TOO_MANY = (
    f"more than {MAX_ROWS:,} rows match, which is the limit of a trace; "
    "narrow --where, or use `rowline changes`"
)


class RowCache:
    """The rows that a trace has read. Its result holds them all, so they must fit in memory."""

    def __init__(self) -> None:
        self._tables: dict[object, list[pa.Table]] = {}
        self._lock = threading.Lock()
        # Pairing and printing them makes several copies.
        self._size, self._limit = 0, memory_limit() // 5

    def get(self, key: object, tables: Iterable[pa.Table]) -> list[pa.Table]:
        """`tables` is read only the first time that the key is given."""
        if key not in self._tables:
            found = []
            for table in tables:
                with self._lock:
                    self._size += table.nbytes
                self.require_room()
                found.append(table)
            self._tables[key] = found
        return self._tables[key]

    def require_room(self, more: int = 0) -> None:
        if self._size + more > self._limit:
            raise RowlineError(
                f"the matching rows' versions take more than {self._limit // 10**6:,} MB, a fifth "
                "of this process's memory, which is the limit of a trace; narrow --where, allow "
                "more memory, or use `rowline changes`"
            )


class RowSearch:
    """Each file is searched only once, so commits must be searched in order."""

    def __init__(self, history: History, row_filter: RowFilter, cache: RowCache) -> None:
        """Searches share `cache`, as a row is read when it enters a file and when it leaves."""
        self._cache = cache
        self._storage, self._columns = history.storage, history.columns
        self.row_filter = self._ids, self._conditions = row_filter
        self._matchers: dict[int, FileMatcher] = {}
        self._by_id: dict[tuple[str, int], BitMap64] = {}
        self._by_value: dict[tuple[str, int], BitMap64] = {}

    def changed_rows(self, index: int, change: Change, *, restores: bool) -> list[pa.Table]:
        """Return the images of matching rows. With `restores`, the commit may re-add old files."""
        before = [self._hits(file, change.before) for file, _ in change.files]
        if not (restores or any(before)) and any(file for file, _ in change.files):
            self._search_inserts_only(change)
        after = [self._hits(file, change.after) for _, file in change.files]
        images = []
        for pair, *hits in zip(change.files, before, after, strict=True):
            if any(hits):
                images += self._images(index, change, pair, hits)
        return [
            rows_where(each, self.row_filter.matches(each["id"], each["values"])) for each in images
        ]

    def may_open(self, file: DataFile, layout: Layout) -> bool:
        may_match = layout.columns and self._matcher(layout.columns)[1].may_match(file)
        return bool(self._ids or (self._conditions and may_match))

    def search_ahead(self, file: DataFile, layout: Layout) -> None:
        """Read in another thread what `changed_rows` will need of a file, and raise nothing."""
        with suppress(RowlineError):
            hits = self._hits(file, layout)
            if 0 < len(hits) <= MAX_ROWS and not file.deleted:
                self._rows(file, hits, layout)

    def live_rows(self, index: int, files: Iterable[DataFile], layout: Layout) -> list[pa.Table]:
        """Return the images of the matching rows in the files. Unreadable files are skipped."""
        images = []
        for file in files:
            with suppress(UnknowableError):
                change = Change([FileChange(None, file)], after=layout)
                images += self.changed_rows(index, change, restores=True)
        return images

    def _images(
        self, index: int, change: Change, pair: FileChange, hits: Sequence[BitMap64]
    ) -> list[pa.Table]:
        movement = measure(self._storage, [pair])
        if movement.reason:
            raise UnknowableError(movement.reason)
        images: list[pa.Table] = []
        sides = (movement.left, change.before), (movement.arrived, change.after)
        for side, (moved, layout) in enumerate(sides):
            for file, positions, _ in moved:
                if positions and (found := positions & hits[side]):
                    if len(found) > MAX_ROWS:
                        raise RowlineError(TOO_MANY)
                    images += [as_images(t, index, side) for t in self._rows(file, found, layout)]
        return images

    def _rows(self, file: DataFile, positions: BitMap64, layout: Layout) -> list[pa.Table]:
        id_source = file.first_row_id, file.row_version, layout.lineage
        key = file.location, id_source, id(layout.columns), tuple(positions)
        tables = read_with_ids(self._storage, file, positions, layout, self._columns)
        return self._cache.get(key, tables)

    def _search_inserts_only(self, change: Change) -> None:
        """No traced row left a file, so a new file can hold one only as an insert."""
        for before, after in change.files:
            if after and not before and after.row_version == change.row_version:
                self._with_ids(replace(after, fresh=True), change.after)

    def _hits(self, file: DataFile | None, layout: Layout) -> BitMap64:
        if file is None:
            return BitMap64()
        return self._with_ids(file, layout) | self._with_values(file, layout)

    def _with_ids(self, file: DataFile, layout: Layout) -> BitMap64:
        if not (self._ids and layout.lineage) or file.first_row_id is None:
            return BitMap64()
        key = (file.location, file.first_row_id)
        if key not in self._by_id:
            stored = None if file.fresh or not file.bounds else file.bounds(layout.lineage.row_id)
            among = self._all_positions(file)
            if stored and not self._ids.range_cardinality(max(stored[0], 0), max(stored[1], 0) + 1):
                among &= self._ids.shift(-file.first_row_id)  # only an inherited id can match
            found = among and locate_ids(self._storage, file, layout.lineage, self._ids, among)
            self._by_id[key] = found
        return self._by_id[key]

    def _with_values(self, file: DataFile, layout: Layout) -> BitMap64:
        if not self._conditions:
            return BitMap64()
        if layout.columns is None:
            raise UnknowableError(SCHEMA_GONE)
        schema, matcher = self._matcher(layout.columns)
        if (key := (file.location, schema)) not in self._by_value:
            self._by_value[key] = matcher.positions(self._storage, file)
        return self._by_value[key]

    def _matcher(self, columns: ReadSchema) -> tuple[int, FileMatcher]:
        schema = id(self._columns.as_stored(columns))
        if schema not in self._matchers:
            self._matchers[schema] = FileMatcher(self._conditions, self._columns, columns)
        return schema, self._matchers[schema]

    def _all_positions(self, file: DataFile) -> BitMap64:
        return bitmaps.span(0, record_count(self._storage, file))
