"""Arrow values as JSON values, with nothing rounded.

Captured values are hashed in this form, so it cannot change.
"""

import hashlib
import math
import uuid
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowline.emitters.files.batches import BATCH_BYTES, slices
from rowline.emitters.protocol.change import Column

JSON_TEXT = {b"format": b"json"}
"""The metadata of a field that holds rows as JSON text, as those of several tables must be."""

_PIECE_CHARACTERS = 1 << 20


def json_values(array: pa.Array, column: Column | None = None) -> list[Any]:
    """Convert an array to JSON values. `column` is needed to tell a UUID from other bytes."""
    kind = array.type
    fields = column.fields if column else ()
    if pa.types.is_struct(kind):
        return json_rows(array, fields)
    if pa.types.is_map(kind) or pa.types.is_list(kind):
        return _with_nulls(array, _lists(array, fields))
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        # numpy has the nanoseconds and the years that datetime lacks.
        zone: Any = "UTC" if getattr(kind, "tz", None) else "naive"
        times = array.to_numpy(zero_copy_only=False)
        return _with_nulls(array, np.datetime_as_string(times, timezone=zone).tolist())
    values: list[Any] = array.to_pylist()
    if pa.types.is_float64(kind) and pc.all(pc.is_finite(array)).as_py():
        return values
    if pa.types.is_float32(kind):
        values = [None if value is None else float(str(np.float32(value))) for value in values]
    if pa.types.is_floating(kind):
        return [_number(value) for value in values]
    if pa.types.is_decimal(kind):
        return [None if value is None else format(value, "f") for value in values]
    if pa.types.is_time(kind):
        return [None if value is None else value.isoformat("microseconds") for value in values]
    if column and column.value_type == "uuid":
        return [None if value is None else str(uuid.UUID(bytes=value)) for value in values]
    if pa.types.is_large_binary(kind):
        return [None if value is None else value.hex() for value in values]
    return values


def json_rows(array: pa.Array, columns: Sequence[Column] = ()) -> list[Any]:
    names = [field.name for field in array.type]
    described: Sequence[Column | None] = columns or [None] * len(names)
    parts = [json_values(*each) for each in zip(array.flatten(), described, strict=True)]
    rows = zip(*parts, strict=True) if parts else [()] * len(array)
    return _with_nulls(array, [dict(zip(names, row, strict=True)) for row in rows])


def json_pieces(value: Any) -> Iterator[bytes]:
    """Encode a JSON value a piece at a time, so that a large one is not held a second time."""
    if isinstance(value, str):
        yield b'"'
        yield from (msgspec.json.encode(piece)[1:-1] for piece in text_pieces(value))
        yield b'"'
    elif isinstance(value, dict) and value:
        for position, (name, item) in enumerate(value.items()):
            yield b"," if position else b"{"
            yield from chain(json_pieces(name), [b":"], json_pieces(item))
        yield b"}"
    elif isinstance(value, list) and value and isinstance(value[0], str | dict | list | None):
        for position, item in enumerate(value):
            yield b"," if position else b"["
            yield from json_pieces(item)
        yield b"]"
    else:
        yield msgspec.json.encode(value)


def text_pieces(text: str) -> Iterator[str]:
    return (text[n : n + _PIECE_CHARACTERS] for n in range(0, len(text), _PIECE_CHARACTERS))


def row_digests(rows: pa.ChunkedArray) -> list[str | None]:
    """Short texts that are equal where the rows are, and None for a null row."""
    parts = (part for chunk in rows.chunks for part in slices(chunk, BATCH_BYTES))
    return list(chain.from_iterable(map(_digests, parts)))


def _digests(rows: pa.Array) -> Iterator[str | None]:
    is_large = rows.nbytes > BATCH_BYTES
    for row in json_rows(rows):
        digest = hashlib.sha256()
        for piece in json_pieces(row) if is_large else [msgspec.json.encode(row)]:
            digest.update(piece)
        yield None if row is None else digest.hexdigest()


def _with_nulls(array: pa.Array, values: list[Any]) -> list[Any]:
    if not array.null_count:
        return values
    valid = array.is_valid().to_pylist()
    return [value if ok else None for value, ok in zip(values, valid, strict=True)]


def _number(value: float | None) -> float | str | None:
    if value is None or math.isfinite(value):
        return value
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def _lists(array: pa.Array, fields: Sequence[Column]) -> list[Any]:
    kind = array.type
    if pa.types.is_map(kind):
        array = array.cast(pa.list_(kind.field(0)))
        items = json_rows(pc.list_flatten(array), fields)
    else:
        items = json_values(pc.list_flatten(array), *fields)
    ends = np.cumsum(pc.list_value_length(array).fill_null(0).to_numpy()).tolist()
    lists = [items[start:end] for start, end in zip([0, *ends], ends, strict=False)]
    if pa.types.is_map(kind) and pa.types.is_large_string(kind.key_type):
        return [dict(entry.values() for entry in entries) for entries in lists]
    return lists
