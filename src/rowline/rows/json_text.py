"""The text of `json_values`, made a column at a time by Arrow, which is far quicker for many rows.

A column's text is kept as parts, so that a whole line is copied together only once.
"""

from collections.abc import Collection, Iterable, Sequence
from itertools import groupby

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from rowline.emitters.protocol.change import Column
from rowline.rows.json_values import json_values

Parts = list[bytes | pa.Array]
"""A row's text is that of each part in turn. Bytes are the same in every row."""

_TEXT = pa.large_binary()
_QUOTE, _BACKSLASH, _NEWLINE = b'"\\\n'
# Arrow writes other years and smaller decimals in its own way.
_FIRST_DAY, _LAST_DAY, _PLAIN_SCALE = -719_162, 2_932_896, 6
_TICKS_IN_A_DAY = {"us": 86_400 * 10**6, "ns": 86_400 * 10**9}


def json_parts(
    array: pa.Array, column: Column | None = None, omitted: Collection[Sequence[str]] = ()
) -> Parts:
    """`omitted` has the paths of fields to leave out, from within this column."""
    if array.null_count == len(array):
        return [b"null"]
    return or_else(array, parts_of_values(array, column, omitted), b"null")


def parts_of_values(
    array: pa.Array, column: Column | None, omitted: Collection[Sequence[str]] = ()
) -> Parts:
    """As `json_parts`, with any text at all in the place of a null."""
    kind = array.type
    if pa.types.is_struct(kind):
        names = [field.name for field in kind]
        return _struct(names, array.flatten(), column.fields if column else (), omitted)
    if pa.types.is_list(kind) or pa.types.is_map(kind):
        return _list(array, column.fields if column else (), omitted)
    if pa.types.is_dictionary(kind):
        values = array.dictionary
        return [joined(json_parts(values, column), len(values)).take(array.indices)]
    if is_constant(array):
        return [msgspec.json.encode(json_values(array[:1], column)[0])]
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return [as_text(array)]
    if (plain := _without_quotes(array)) is not None:
        return [b'"', plain, b'"']
    # JSON has no line break within a value.
    lines = msgspec.json.Encoder().encode_lines(json_values(array, column))
    text = np.frombuffer(lines, np.uint8)
    ends = np.flatnonzero(is_break := text == _NEWLINE) - np.arange(len(array))
    buffers = [None, pa.py_buffer(np.append(0, ends)), pa.py_buffer(text[~is_break])]
    return [pa.Array.from_buffers(_TEXT, len(array), buffers)]


def object_parts(fields: Iterable[tuple[str, Parts]]) -> Parts:
    parts: Parts = [b"{"]
    for position, (name, value) in enumerate(fields):
        parts += [b"," * bool(position) + msgspec.json.encode(name) + b":", *value]
    return [*parts, b"}"]


def or_else(array: pa.Array, parts: Parts, null: bytes) -> Parts:
    """The parts where the array has a value, and `null` elsewhere."""
    if not array.null_count:
        return parts
    return [pc.if_else(array.is_valid(), joined(parts, len(array)), pa.scalar(null, _TEXT))]


def joined(parts: Parts, length: int) -> pa.Array:
    merged = []
    for is_same, run in groupby(parts, lambda part: isinstance(part, bytes)):
        own = list(run)
        merged += [pa.scalar(b"".join(own), _TEXT)] if is_same else own
    text = pc.binary_join_element_wise(*merged, pa.scalar(b"", _TEXT)) if merged[1:] else merged[0]
    return text if isinstance(text, pa.Array) else pa.repeat(text, length)


def as_text(array: pa.Array) -> pa.Array:
    return array.cast(pa.large_string()).view(_TEXT)


def bytes_of(text: pa.Array) -> NDArray[np.uint8]:
    """All the bytes of an array that `as_text` or `joined` gave, without a copy."""
    _, offsets, data = text.buffers()
    ends = np.frombuffer(offsets, np.int64, len(text) + 1, 8 * text.offset)
    return np.frombuffer(data or b"", np.uint8)[ends[0] : ends[-1]]


def is_constant(array: pa.Array) -> bool:
    """Floats never count, since 0.0 equals -0.0 and is written differently."""
    if pa.types.is_floating(array.type) or array.null_count or array[0] != array[-1]:
        return False
    return bool(pc.all(pc.equal(array, array[0])).as_py())


def _without_quotes(array: pa.Array) -> pa.Array | None:
    """The values as JSON strings, if Arrow writes them so and nothing in them needs an escape."""
    kind = array.type
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        data = bytes_of(text := as_text(array))
        # As signed bytes, those beyond ASCII are below a space too.
        special = (data.view(np.int8) < ord(" ")) | (data == _QUOTE) | (data == _BACKSLASH)
        return None if special.any() else text
    if pa.types.is_decimal(kind) and 0 <= kind.scale <= _PLAIN_SCALE:
        return as_text(array)
    if pa.types.is_date32(kind) and _has_usual_years(array.view(pa.int32()), 1):
        return as_text(array)
    ticks = pa.types.is_timestamp(kind) and _TICKS_IN_A_DAY.get(kind.unit)
    if ticks and _has_usual_years(array.view(pa.int64()), ticks):
        text = as_text(array.view(pa.timestamp(kind.unit)))
        zone = b"Z" if kind.tz else b""
        return joined([pc.binary_replace_slice(text, 10, 11, "T"), zone], len(array))
    return None


def _has_usual_years(ticks: pa.Array, in_a_day: int) -> bool:
    lowest, highest = pc.min_max(ticks).as_py().values()
    # NumPy takes the lowest number of all for "not a time".
    is_time = lowest > -(1 << 63)
    return bool(is_time and lowest // in_a_day >= _FIRST_DAY and highest // in_a_day <= _LAST_DAY)


def _within(omitted: Collection[Sequence[str]], column: Column | None) -> list[Sequence[str]]:
    return [path[1:] for path in omitted if path[1:] and column and path[0] == column.name]


def _struct(
    names: Sequence[str],
    arrays: Sequence[pa.Array],
    columns: Sequence[Column],
    omitted: Collection[Sequence[str]],
) -> Parts:
    described: Sequence[Column | None] = columns or [None] * len(names)
    return object_parts(
        (name, json_parts(array, column, _within(omitted, column)))
        for name, array, column in zip(names, arrays, described, strict=True)
        if (name,) not in omitted
    )


def _list(array: pa.Array, fields: Sequence[Column], omitted: Collection[Sequence[str]]) -> Parts:
    kind, (opening, closing) = array.type, (b"[", b"]")
    if pa.types.is_map(kind):
        array = array.cast(pa.list_(kind.field(0)))
    if pa.types.is_map(kind) and pa.types.is_large_string(kind.key_type):
        opening, closing = b"{", b"}"
        array = _without_repeated_keys(array)
    if not len(items := pc.list_flatten(array)):
        return [opening, closing]
    last = fields[-1] if fields else None
    if opening == b"{":
        keys, values = items.flatten()
        parts = [*json_parts(keys), b":", *json_parts(values, last, _within(omitted, last))]
    elif pa.types.is_map(kind):
        parts = _struct([field.name for field in items.type], items.flatten(), fields, omitted)
    else:
        parts = json_parts(items, last, _within(omitted, last))
    ends = np.cumsum(pc.list_value_length(array).fill_null(0).to_numpy())
    lists = pa.LargeListArray.from_arrays(np.append(0, ends), joined(parts, len(items)))
    return [opening, pc.binary_join(lists, pa.scalar(b",", _TEXT)), closing]


def _without_repeated_keys(maps: pa.Array) -> pa.Array:
    """As in Parquet's rule and in a dict, a key keeps its first place and its last value."""
    entries = pc.list_flatten(maps)
    lengths = pc.list_value_length(maps).fill_null(0).to_numpy()
    owners = np.repeat(np.arange(len(maps)), lengths)
    keys = pa.table({"map": owners, "key": entries.field(0), "at": np.arange(len(entries))})
    kept = keys.group_by(["map", "key"]).aggregate([("at", "min"), ("at", "max")])
    if len(kept) == len(entries):
        return maps
    kept = kept.sort_by("at_min")
    offsets = np.searchsorted(kept["map"].to_numpy(), np.arange(len(maps) + 1))
    return pa.LargeListArray.from_arrays(offsets, entries.take(kept["at_max"].combine_chunks()))
