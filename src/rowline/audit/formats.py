"""Records as JSON Lines, CSV and Parquet."""

import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, repeat
from typing import IO, Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from rowline.audit import lines
from rowline.emitters.diff.unified_schema import ReadSchema
from rowline.emitters.files import cores
from rowline.emitters.files.batches import BATCH_BYTES, as_array, in_batches, slices
from rowline.emitters.protocol.change import Column
from rowline.facets.events import Json
from rowline.rows.images import SIDES
from rowline.rows.json_values import JSON_TEXT, json_pieces, json_rows, json_values, text_pieces

_ROWS_AT_ONCE = 4096
_MANY_LINES, _LINES_AT_ONCE = 256, 1 << 14
_ROW_GROUP_BYTES = 64 << 20
_FORMULA = re.compile(lines.FORMULA)


def as_json(table: pa.Table | pa.RecordBatch, columns: ReadSchema) -> Iterator[Json]:
    """A column that is `missing` is left out of the rows, so that null always means null."""
    paths = _named_paths(columns)

    def records(batch: pa.RecordBatch) -> Iterator[Json]:
        values = list(map(_json_column, batch.schema, batch.columns, repeat(columns)))
        for row in zip(*values, strict=True):
            record = dict(zip(batch.column_names, row, strict=True))
            for side in filter(None, map(record.get, SIDES)):
                for name in filter(paths.__contains__, record.get("missing", ())):
                    _remove(side, paths[name])
            yield record

    batches = table.to_batches() if isinstance(table, pa.Table) else [table]
    return chain.from_iterable(map(records, _in_slices(batches, _ROWS_AT_ONCE)))


def _json_column(field: pa.Field, array: pa.Array, columns: ReadSchema) -> list[Any]:
    if field.metadata == JSON_TEXT:
        return [text and msgspec.Raw(text) for text in array.to_pylist()]
    return json_rows(array, columns) if field.name in SIDES else json_values(array)


def _named_paths(columns: ReadSchema) -> dict[str, ReadSchema]:
    return {".".join(column.name for column in path): path for path in _paths(columns)}


def _paths(columns: ReadSchema) -> Iterator[ReadSchema]:
    """The way to each field. Outer ones come last, so that a column `a.b` wins over a field."""
    yield from ((column, *rest) for column in columns for rest in _paths(column.fields))
    yield from ((column,) for column in columns)


def _remove(row: Json, path: ReadSchema) -> None:
    if len(path) == 1:
        row.pop(path[0].name, None)
        return
    values = [row]
    for parent, column in zip((None, *path), path[:-1], strict=False):
        values = [part for value in values for part in _parts(value, parent, column) if part]
    for value in values:
        value.pop(path[-1].name, None)


def _parts(value: Any, parent: Column | None, column: Column) -> Iterable[Any]:
    """What a JSON value holds of one of its type's fields."""
    if parent is None or parent.value_type == "struct":
        return [value.get(column.name)]
    if parent.value_type == "list":
        return list(value)
    # A map is an object if its keys are text, and otherwise a list of entries.
    return list(value.values()) if isinstance(value, dict) else [e[column.name] for e in value]


def without_columns(rows: pa.ChunkedArray, names: Iterable[str]) -> Sequence[object]:
    """Return the rows as JSON values, with the named columns left out."""
    values = json_rows(as_array(rows))
    for row in filter(None, values):
        for name in names:
            del row[name]
    return values


def write_jsonl(tables: Iterable[pa.Table], columns: ReadSchema, file: IO[bytes]) -> None:
    def by_row(batch: pa.RecordBatch) -> Iterable[bytes]:
        if batch.nbytes > BATCH_BYTES:
            return chain(*map(json_pieces, as_json(batch, columns)), [b"\n"])
        return [msgspec.json.Encoder().encode_lines(as_json(batch, columns))]

    _write_lines(tables, columns, by_row, lines.json_line, file)


def write_csv(
    tables: Iterable[pa.Table], schema: pa.Schema, columns: ReadSchema, file: IO[bytes]
) -> None:
    """Every value except null is quoted, so that null differs from empty text."""
    layout = lines.csv_columns(schema, columns)

    def cells(record: Json) -> list[tuple[object, bool]]:
        return [
            ((record[name] or {}).get(column.name), column.value_type == "string")
            if column
            else (record[name], True)
            for name, column in layout
        ]

    def by_row(batch: pa.RecordBatch) -> Iterable[bytes]:
        rows = map(cells, as_json(batch, columns))
        if batch.nbytes > BATCH_BYTES:
            return chain.from_iterable(map(_line_pieces, rows))
        return map(_line, rows)

    file.write(_line((f"{name}.{each.name}" if each else name, True) for name, each in layout))
    _write_lines(tables, columns, by_row, lines.csv_line, file)


def _write_lines(
    tables: Iterable[pa.Table],
    columns: ReadSchema,
    by_row: Callable[[pa.RecordBatch], Iterable[bytes]],
    line: lines.Line,
    file: IO[bytes],
) -> None:
    """Going by column has a cost for each batch, and holds a large row's text more than once."""
    paths = {
        name: tuple(each.name for each in path) for name, path in _named_paths(columns).items()
    }

    def is_many(batch: pa.RecordBatch) -> bool:
        return len(batch) >= _MANY_LINES

    def text(batch: pa.RecordBatch) -> Iterable[bytes | memoryview]:
        return [lines.lines(batch, columns, paths, line)] if is_many(batch) else by_row(batch)

    batches = _in_slices((each for table in tables for each in table.to_batches()), _LINES_AT_ONCE)
    for pieces in cores.in_background(text, batches, is_many, threads=2):
        file.writelines(pieces)
        file.flush()


def _in_slices(batches: Iterable[pa.RecordBatch], rows: int) -> Iterator[pa.RecordBatch]:
    """A slice of more than BATCH_BYTES is a single row."""
    return chain.from_iterable(slices(batch, BATCH_BYTES, rows) for batch in batches)


def _line(cells: Iterable[tuple[object, bool]]) -> bytes:
    return (",".join(_cell(*each) for each in cells) + "\r\n").encode()


def _line_pieces(cells: Iterable[tuple[object, bool]]) -> Iterator[bytes]:
    """As `_line`, without holding all of a large row's text."""
    for position, (value, is_text) in enumerate(cells):
        yield b"," if position else b""
        if value is None:
            continue
        if isinstance(value, str):
            yield b"\"'" if is_text and _FORMULA.match(value) else b'"'
            pieces: Iterator[bytes] = map(str.encode, text_pieces(value))
        else:
            yield b'"'
            pieces = json_pieces(value)
        yield from (piece.replace(b'"', b'""') for piece in pieces)
        yield b'"'
    yield b"\r\n"


def _cell(value: object, is_text: bool) -> str:
    if value is None:
        return ""
    if not isinstance(value, str):
        value = msgspec.json.encode(value).decode()
    elif is_text and _FORMULA.match(value):
        value = f"'{value}"
    escaped = value.replace('"', '""')
    return f'"{escaped}"'


def write_parquet(tables: Iterable[pa.Table], schema: pa.Schema, file: IO[bytes]) -> None:
    """Small commits share a row group. A failure leaves no footer, so the file is unreadable."""
    output = _Output(file)

    def is_of_small_rows(batch: pa.Table) -> bool:
        return len(batch) >= _MANY_LINES and batch.nbytes <= 2 * _ROW_GROUP_BYTES

    with pq.ParquetWriter(pa.PythonFile(output, mode="w"), schema, compression="zstd") as writer:
        try:
            groups = in_batches(tables, _ROW_GROUP_BYTES)
            for _ in cores.in_background(writer.write_table, groups, is_of_small_rows, threads=1):
                output.write_held()
        except BaseException:
            output.discarding = True
            raise


class _Output:
    """Only the thread that made it writes to the file, since Ctrl-C frees no other from a pipe."""

    closed = discarding = False

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._owner = file, threading.get_ident()
        self._held: list[bytes] = []

    def write(self, data: bytes) -> int:
        if not self.discarding:
            self._held.append(data)
            if threading.get_ident() == self._owner:
                self.write_held()
        return len(data)

    def write_held(self) -> None:
        held, self._held = self._held, []
        self._file.writelines(held)
