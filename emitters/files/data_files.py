"""Batches of stored columns from Parquet, ORC and Avro files."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import date
from typing import IO, Any, Protocol

import pyarrow as pa
import pyarrow.parquet as pq
from pyroaring import BitMap64

from rowline._core.errors import (
    RowlineError,
    UnknowableError,
    damaged,
    decoding,
    refuse_encrypted,
)
from rowline.emitters.files.arrow_fields import with_children
from rowline.emitters.files.batches import coalesced
from rowline.emitters.files.parquet_pages import batch_sizes, byte_range, chunks_of
from rowline.emitters.protocol.change import MISCOUNTED, DataFile
from rowline.emitters.storage import Storage

# Each batch comes with the position of its first row in the file.
Batches = Iterator[tuple[int, pa.RecordBatch]]
# A row group's first position and its end, and its lowest and highest value or None.
Bounds = tuple[int, int, Any, Any]


class FileReader(Protocol):
    schema: pa.Schema
    record_count: int | None
    footer: Mapping[bytes, bytes]
    """The writer's own keys and values."""

    def batches(self, names: Sequence[str], wanted: BitMap64 | None) -> Batches:
        """May skip the batches that hold no wanted position."""

    def stored_bytes(self, names: Sequence[str]) -> int | None:
        """What the columns take up in the file, where the format tells."""

    def bounds(self, name: str) -> list[Bounds] | None:
        """Those of a top-level integer, date or string column, where the format has a footer."""


@contextmanager
def open_data_file(storage: Storage, file: DataFile) -> Iterator[FileReader]:
    with storage.open_sized(file.location, file.size) as source:
        try:
            with decoding("data file", file.location):
                reader = _reader(file.file_format, source)
        except RowlineError:
            source.seek(0)
            refuse_encrypted(source.read(4))
            raise
        stored, logged = reader.record_count, file.record_count
        if stored is not None and logged is not None and stored != logged:
            # A file of the size that the log gives is the right one, so the log's count is wrong.
            if source.seek(0, os.SEEK_END) == file.size:
                raise UnknowableError(MISCOUNTED)
            cause = f"it holds {stored} rows, and the log says {logged}"
            raise damaged("data file", file.location, cause)
        yield reader


def record_count(storage: Storage, file: DataFile) -> int:
    """How many rows a file holds, deleted ones included: by the log, or else by the file."""
    if file.record_count is not None:
        return file.record_count
    try:
        with open_data_file(storage, file) as reader, decoding("data file", file.location):
            if reader.record_count is not None:
                return reader.record_count
            return sum(len(batch) for _, batch in reader.batches(reader.schema.names[:1], None))
    except UnknowableError:
        if file.unverified_count is None:
            raise
        return file.unverified_count


def _reader(file_format: str, source: IO[bytes]) -> FileReader:
    if file_format == "parquet":
        return _Parquet(source)
    if file_format == "orc":
        from rowline.emitters.files.orc import OrcReader

        return OrcReader(source)
    if file_format == "avro":
        from rowline.emitters.files.avro import AvroReader

        return AvroReader(source)
    raise UnknowableError(f"rowline cannot read {file_format} data files")


class _Parquet:
    def __init__(self, source: IO[bytes]) -> None:
        try:
            self._file = pq.ParquetFile(
                source,
                # Nanoseconds overflow outside the years 1677 to 2262.
                coerce_int96_timestamp_unit="us",
                page_checksum_verification=True,
                # Without a buffer, a whole column chunk is held at once.
                buffer_size=1 << 20,
                pre_buffer=False,
            )
        except OSError as error:
            if "Logical type Variant" not in str(error):
                raise
            raise UnknowableError("a variant column needs a newer pyarrow") from None
        self._source, stored = source, self._file.schema_arrow
        self.schema = _plain_schema(stored)
        self._needs_cast = self.schema != stored
        self.record_count: int | None = self._file.metadata.num_rows
        self.footer: Mapping[bytes, bytes] = self._file.metadata.metadata or {}

    def batches(self, names: Sequence[str], wanted: BitMap64 | None) -> Batches:
        end = 0
        for group in range(self._file.num_row_groups):
            metadata = self._file.metadata.row_group(group)
            start, end = end, end + metadata.num_rows
            if wanted is not None and not wanted.range_cardinality(start, end):
                continue
            if metadata.num_columns and metadata.column(0).compression == "LZO":
                raise UnknowableError("rowline does not support Parquet's LZO compression")
            if prefetch := getattr(self._source, "prefetch", None):
                prefetch(list(map(byte_range, chunks_of(metadata, names))))
            sizes = batch_sizes(self._source, metadata, names)
            for batch in coalesced(self._read(group, names, iter(sizes))):
                yield start, batch.cast(_plain_schema(batch.schema)) if self._needs_cast else batch
                start += batch.num_rows
                if wanted is not None and start < end and not wanted.range_cardinality(start, end):
                    break
            else:
                if start != end:
                    raise ValueError("a row group is not as long as the footer says")

    def _read(
        self, group: int, names: Sequence[str], sizes: Iterator[int]
    ) -> Iterator[pa.RecordBatch]:
        size = next(sizes, 1)
        for batch in self._file.iter_batches(size, [group], list(names), use_threads=False):
            # Arrow looks the size up again for each batch.
            self._file.reader.set_batch_size(size := next(sizes, size))
            yield batch

    def stored_bytes(self, names: Sequence[str]) -> int | None:
        groups = map(self._file.metadata.row_group, range(self._file.num_row_groups))
        chunks = (group.column(place) for group in groups for place in range(group.num_columns))
        return sum(chunk.total_compressed_size for chunk in chunks if chunk.path_in_schema in names)

    def bounds(self, name: str) -> list[Bounds] | None:
        metadata = self._file.metadata
        leaves = map(metadata.schema.column, range(metadata.num_columns))
        place = next((n for n, leaf in enumerate(leaves) if leaf.path == leaf.name == name), None)
        found, end = [], 0
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            start, end = end, end + group.num_rows
            found.append((start, end, *_extremes(None if place is None else group.column(place))))
        return found


def _plain_schema(schema: pa.Schema) -> pa.Schema:
    """Without deltalake's view types and nested UUIDs, from which Arrow cannot take rows."""
    return pa.schema(map(_plain_field, schema))


def _plain_field(field: pa.Field) -> pa.Field:
    if isinstance(field.type, pa.BaseExtensionType):
        field = field.with_type(field.type.storage_type)
    if pa.types.is_string_view(field.type):
        return field.with_type(pa.large_string())
    if pa.types.is_binary_view(field.type):
        return field.with_type(pa.large_binary())
    return with_children(field, _plain_field)


def _extremes(chunk: Any) -> tuple[Any, Any]:
    statistics = chunk and chunk.statistics
    # A writer may cut a string within a character, or store a date that Python lacks.
    with suppress(ValueError, OverflowError):
        if statistics and statistics.has_min_max and type(statistics.min) in (int, date, str):
            may_be_julian = isinstance(statistics.min, date) and statistics.min.year <= 1582
            return (None, None) if may_be_julian else (statistics.min, statistics.max)
    return None, None
