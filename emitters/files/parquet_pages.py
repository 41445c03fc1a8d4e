"""How many rows of a Parquet row group to read at a time, so that a batch has about 16 MB.

Arrow reads by rows, and the footer gives only an average size. That misleads where a few rows are
huge, or where a dictionary holds a long value once for many rows. The pages' headers show both.
"""

import io
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple

import numpy as np

from rowline.emitters.files import thrift
from rowline.emitters.files.batches import BATCH_BYTES

_MAX_ROWS = 1 << 19
# A column chunk that is smaller than this is not worth a request for each page.
SMALL_CHUNK_BYTES = 64 << 20

# Field ids from parquet.thrift. Each kind of page has a struct of its own in the header.
_UNCOMPRESSED_SIZE, _COMPRESSED_SIZE, _DICTIONARY_PAGE = 2, 3, 7
_VALUES, _ENCODING_BY_DATA_PAGE = 1, {5: 2, 8: 4}
_DICTIONARY_ENCODINGS = (2, 8)


class _Span(NamedTuple):
    """Consecutive values of a column, and about how many bytes they decode to."""

    values: int
    size: float


def chunks_of(group: Any, names: Sequence[str]) -> list[Any]:
    """A row group's column chunks that hold the named columns, or their fields."""
    prefixes = tuple(f"{name}." for name in names)
    chunks = (group.column(place) for place in range(group.num_columns))
    return [chunk for chunk in chunks if f"{chunk.path_in_schema}.".startswith(prefixes)]


def byte_range(chunk: Any) -> tuple[int, int]:
    start = min(filter(None, (chunk.data_page_offset, chunk.dictionary_page_offset)), default=0)
    return start, start + chunk.total_compressed_size


def batch_sizes(source: IO[bytes], group: Any, names: Sequence[str]) -> list[int]:
    """The number of rows in each batch of the named columns. `group` is its metadata."""
    if not (rows := group.num_rows):
        return []
    columns = [_row_spans(source, chunk, rows) for chunk in chunks_of(group, names)]
    if rows <= _MAX_ROWS and sum(span.size for spans in columns for span in spans) <= BATCH_BYTES:
        return [rows]
    # For each column, the rows at which its spans end, and its bytes up to there.
    totals = [np.cumsum([(0, 0), *spans], axis=0, dtype=np.float64).T for spans in columns]
    edges = np.unique(np.concatenate([[0, rows], *(ends for ends, _ in totals)]))
    size = sum((np.interp(edges, *each) for each in totals), np.zeros(len(edges)))
    shares = np.maximum(np.diff(size) / BATCH_BYTES, np.diff(edges) / _MAX_ROWS)
    # No row counts for more than a batch, so there are never more batches than rows.
    filled = np.append(0, np.cumsum(np.minimum(shares, np.diff(edges))))
    cuts = np.interp(np.arange(1, filled[-1]), filled, edges).round().astype(np.int64)
    sizes: list[int] = np.diff(np.unique([0, *cuts, rows])).tolist()
    return sizes


def _row_spans(source: IO[bytes], chunk: Any, rows: int) -> list[_Span]:
    """Spans whose values are whole rows."""
    spans = [span for span in _spans(source, chunk, rows) if span.values > 0]
    if sum(span.values for span in spans) != rows:
        # Most pages of a list or a map do not tell their rows, so all count as the densest does.
        densest = max((span.size / span.values for span in spans), default=0)
        spans = [_Span(rows, densest * chunk.num_values)]
    return [_Span(values, max(size, 16 * values)) for values, size in spans]


def _spans(source: IO[bytes], chunk: Any, rows: int) -> Iterator[_Span]:
    values, stored = chunk.num_values, chunk.total_uncompressed_size
    is_text = chunk.physical_type == "BYTE_ARRAY"
    is_large = stored > SMALL_CHUNK_BYTES and (is_text or values != rows)
    may_expand = is_text and stored * values > SMALL_CHUNK_BYTES
    if not (is_large or (may_expand and any("DICTIONARY" in each for each in chunk.encodings))):
        yield _Span(values, max(stored, 8 * values))
        return
    entry = 0.0
    for header in _page_headers(source, chunk):
        size = header[_UNCOMPRESSED_SIZE]
        if dictionary := header.get(_DICTIONARY_PAGE):
            # Writers end a dictionary at 1 or 2 MB, so a far larger one may be mostly one value.
            entry = size if size > BATCH_BYTES else size / max(dictionary[_VALUES], 1)
        if not is_large:
            yield _Span(values, max(stored, entry * values))
            return
        for field, encoding in _ENCODING_BY_DATA_PAGE.items():
            if page := header.get(field):
                refers = page[encoding] in _DICTIONARY_ENCODINGS
                yield _Span(page[_VALUES], page[_VALUES] * entry if refers else size)
                values -= page[_VALUES]
        if values <= 0:
            return


def _page_headers(source: IO[bytes], chunk: Any) -> Iterator[dict[int, Any]]:
    position, end = byte_range(chunk)
    while position < end:
        header, length = _header_at(source, position)
        if header[_COMPRESSED_SIZE] < 0:
            raise ValueError("a page has a negative size")
        yield header
        position += length + header[_COMPRESSED_SIZE]


def _header_at(source: IO[bytes], position: int) -> tuple[dict[int, Any], int]:
    """A header does not give its own length. Statistics can take it to Arrow's limit of 16 MB."""
    for length in (1 << 10, 1 << 16, 1 << 24):
        source.seek(position)
        data = io.BytesIO(source.read(length))
        try:
            return thrift.read_struct(data), data.tell()
        except EOFError:
            continue
    raise ValueError("a page's header does not end")
