"""A table's rows at one version, with their row ids and row versions."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace

import pyarrow as pa
from pyroaring import BitMap64

from rowline._core.arguments import Where
from rowline._core.errors import FILES_GONE, RowlineError, UnknowableError
from rowline.emitters.diff.movement import live_positions
from rowline.emitters.diff.unified_schema import ColumnPath, UnifiedSchema
from rowline.emitters.files import cores
from rowline.emitters.protocol.change import DataFile
from rowline.emitters.protocol.versions import versions_of
from rowline.emitters.tables.table import Table
from rowline.rows.images import SCHEMA_GONE, read_with_ids
from rowline.rows.matching import FileMatcher
from rowline.rows.row_filter import Condition
from rowline.rows.where import parse_where, whole_columns

ROW_ID, ROW_VERSION = "_row_id", "_row_version"

# Each one holds two batches, so this bounds the memory on a large machine.
_MAX_THREADS = 8


class TableScan:
    def __init__(
        self,
        table: Table,
        ref: str | None = None,
        where: Where | None = None,
        *,
        statistics: bool = False,
    ) -> None:
        """`statistics` reads the log's statistics, for conditions that are added later."""
        self.table, versions = table, versions_of(table.log)
        self.at = versions.version(ref)
        with reading(self.at.version):
            if not (schema := self.at.layout.columns):
                raise UnknowableError(SCHEMA_GONE)
            change = versions.between(None, self.at, statistics=statistics or bool(where))
        self.schema, self.columns = schema, UnifiedSchema([schema])
        self._all_files = [file for _, file in change.uncounted().files if file]
        self._filter(parse_where(self.columns, where))

    def _filter(self, conditions: Sequence[Condition]) -> None:
        self._conditions = conditions
        self._matcher = FileMatcher(conditions, self.columns, self.schema)
        self._files = list(filter(self._matcher.may_match, self._all_files))

    def filtered_only_by(self, paths: Collection[ColumnPath]) -> "TableScan":
        """This scan without its conditions on other columns. Itself, if it has none."""
        kept = [each for each in self._conditions if each.path in paths]
        if len(kept) == len(self._conditions):
            return self
        wider = copy(self)
        wider._filter(kept)
        return wider

    def also_filtered_by(self, conditions: Sequence[Condition]) -> "TableScan":
        narrower = copy(self)
        narrower._filter([*self._conditions, *conditions])
        return narrower

    @property
    def size(self) -> int:
        """The bytes in its files, as far as the log tells."""
        return sum(file.size or 0 for file in self._files)

    def positions(self) -> Iterator[tuple[DataFile, BitMap64]]:
        """Where its rows lie. Raises UnknowableError if a file is gone."""
        files = map(_with_deletes_read, self._files)
        found = cores.in_order(self._positions, files, thread_count(self._files))
        return zip(self._files, found, strict=True)

    def _positions(self, file: DataFile) -> BitMap64:
        positions = live_positions(self.table.storage, file)
        if self._conditions:
            positions &= self._matcher.positions(self.table.storage, file)
        return positions

    def selected(self, names: Collection[str]) -> UnifiedSchema:
        """The named columns, in the order given."""
        by_name = {column.name: column for column in self.schema}
        return UnifiedSchema([tuple(by_name[name] for name in whole_columns(self.columns, names))])

    def rows(self, columns: UnifiedSchema | None = None) -> Iterator[tuple[DataFile, pa.Table]]:
        """Batches with `id`, `version` and `values`, each with its file, always in one order."""
        with reading(self.at.version):
            streams = (
                self._read(_with_deletes_read(f), columns or self.columns) for f in self._files
            )
            yield from cores.interleaved(streams, thread_count(self._files))

    def _read(self, file: DataFile, columns: UnifiedSchema) -> Iterator[tuple[DataFile, pa.Table]]:
        storage, layout = self.table.storage, self.at.layout._replace(columns=columns.newest)
        positions = self._positions(file)
        for rows in read_with_ids(storage, file, positions, layout, columns) if positions else ():
            yield file, rows

    def batches(self, names: Collection[str] = ()) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
        """The rows as a user gets them: the table's columns, and then the two of its lineage."""
        columns = self.selected(names) if names else self.columns
        for column in columns.all:
            if column.name in (ROW_ID, ROW_VERSION):
                raise RowlineError(f"it has a column {column.name} of its own; leave it out")
        schema = pa.schema([*columns.type, (ROW_ID, pa.int64()), (ROW_VERSION, pa.int64())])
        return schema, (
            pa.record_batch(
                [*batch["values"].flatten(), batch["id"], batch["version"]], schema=schema
            )
            for _, rows in self.rows(columns)
            for batch in rows.to_batches()
        )


def thread_count(files: Sequence[DataFile]) -> int:
    return min(cores.threads_for(files), _MAX_THREADS)


def _with_deletes_read(file: DataFile) -> DataFile:
    """Delete files are cached by the log, so only the log's own thread may read them."""
    if not file.deleted:
        return file
    deleted = file.deleted()
    return replace(file, deleted=lambda: deleted)


@contextmanager
def reading(*versions: str | None) -> Iterator[None]:
    """Say which version cannot be read, and why."""
    try:
        yield
    except UnknowableError as error:
        names = " or ".join(dict.fromkeys(filter(None, versions)))
        gone = "its files are gone (vacuumed or expired)"
        reason = gone if error.reason == FILES_GONE else error.reason
        raise RowlineError(f"version {names} cannot be read: {reason}") from None
