"""Stored values in a table's types, and the values of columns that a file does not store."""

import re
import uuid
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowline._core.errors import UnknowableError
from rowline.emitters.files.calendar import LegacyCalendar
from rowline.emitters.files.shredding import unshredded
from rowline.emitters.protocol.change import Column

_ESCAPED_BYTES = re.compile(r"(\\u00[0-9A-Fa-f]{2})+")
_TYPES = {
    "unknown": pa.null(),
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "timestamp": pa.timestamp("us"),
    "timestamptz": pa.timestamp("us", "UTC"),
    "timestamp_ns": pa.timestamp("ns"),
    "timestamptz_ns": pa.timestamp("ns", "UTC"),
    "string": pa.large_string(),
    "variant": pa.struct([("metadata", pa.large_binary()), ("value", pa.large_binary())]),
    **dict.fromkeys(("binary", "fixed", "uuid", "geometry", "geography"), pa.large_binary()),
}


def arrow_type(column: Column) -> pa.DataType:
    if column.value_type == "struct":
        return pa.struct([(each.name, arrow_type(each)) for each in column.fields])
    if column.value_type == "list":
        return pa.list_(arrow_type(column.fields[0]))
    if column.value_type == "map":
        return pa.map_(*map(arrow_type, column.fields))
    return _plain_type(column.value_type)


def _plain_type(value_type: str) -> pa.DataType:
    word, *numbers = re.findall(r"\w+", value_type)
    if word == "decimal":
        return pa.decimal128(*map(int, numbers))
    if word not in _TYPES:
        raise UnknowableError(f"rowline cannot compare values of type {word}")
    return _TYPES[word]


def names_by_id(stored: Sequence[pa.Field]) -> dict[int, str]:
    names = {}
    for field in stored:
        metadata = field.metadata or {}
        if found := metadata.get(b"PARQUET:field_id") or metadata.get(b"iceberg.id"):
            names[int(found)] = field.name
    return names


def stored_names(columns: Sequence[Column], stored: Sequence[pa.Field]) -> list[str | None]:
    """The name under which a file, or a struct in it, holds each column."""
    by_id = names_by_id(stored)
    by_name = {field.name.lower(): field.name for field in stored} | {
        f.name: f.name for f in stored
    }

    def find(column: Column) -> str | None:
        if by_id and column.stored_id is not None:
            return by_id.get(column.stored_id)
        spellings = (s for name in column.stored_names for s in (name, name.lower()))
        return next((by_name[name] for name in spellings if name in by_name), None)

    return [find(column) for column in columns]


class Conformer(NamedTuple):
    """Converts the values of one file."""

    partition: Mapping[int | str, Any] = {}
    calendar: LegacyCalendar | None = None
    by_spark: bool = False

    def column(self, array: pa.Array | None, column: Column, length: int) -> pa.Array:
        """A top-level column. Raises UnknowableError if its values cannot be read."""
        try:
            return self._field(array, column, length, column.stored_names)
        except MemoryError:
            raise  # Arrow's is an ArrowException too, but says nothing about the values.
        except (pa.ArrowException, ValueError, TypeError, OverflowError, LookupError):
            raise UnknowableError(
                "a column's stored values do not fit its type in the schema"
            ) from None

    def _field(
        self, array: pa.Array | None, column: Column, length: int, names: Sequence[str] = ()
    ) -> pa.Array:
        """A partition value wins over a copy in the file."""
        for key in (column.stored_id, *names):
            if key is not None and key in self.partition:
                value = self.partition[key]
                if column.value_type == "binary" and not self.by_spark:
                    value = _unescaped(value)
                return constant(value, column, length)
        if array is not None:
            return self._stored(array, column)
        if column.value_type == "struct" and column.default is not None:
            parts = [self._field(None, each, length) for each in column.fields]
            return pa.StructArray.from_arrays(parts, fields=list(arrow_type(column)))
        return constant(column.default, column, length)

    def _stored(self, array: pa.Array, column: Column) -> pa.Array:
        target = arrow_type(column)
        if pa.types.is_null(array.type) or pa.types.is_null(target):
            return pa.nulls(len(array), target)
        if column.value_type == "variant":
            if array.type.get_field_index("typed_value") >= 0:
                parts = unshredded(array)
            else:
                parts = [pc.struct_field(array, part.name).cast(part.type) for part in target]
            return pa.StructArray.from_arrays(parts, fields=list(target), mask=array.is_null())
        if column.value_type == "struct":
            return self._struct(array, column)
        if column.value_type in ("list", "map"):
            return self._list(array, column)
        if self.calendar:
            array = self.calendar.rebased(array, column.value_type)
        if pa.types.is_timestamp(array.type) and pa.types.is_timestamp(target):
            # ORC holds every timestamp in nanoseconds.
            return array.cast(options=pc.CastOptions(target, allow_time_truncate=True))
        return _widened(array, target)

    def _struct(self, array: pa.Array, column: Column) -> pa.Array:
        if not pa.types.is_struct(array.type):
            raise pa.ArrowTypeError
        stored = dict(zip((field.name for field in array.type), array.flatten(), strict=True))
        fields = zip(stored_names(column.fields, list(array.type)), column.fields, strict=True)
        parts = [self._field(stored.get(name), field, len(array)) for name, field in fields]
        return pa.StructArray.from_arrays(
            parts, fields=list(arrow_type(column)), mask=array.is_null()
        )

    def _list(self, array: pa.Array, column: Column) -> pa.Array:
        if pa.types.is_map(array.type):
            array = array.cast(pa.list_(array.type.field(0)))
        lengths = pc.list_value_length(array).fill_null(0).to_numpy()
        ends = pa.array(np.concatenate([[0], np.cumsum(lengths)]), pa.int32())
        values, nulls = pc.list_flatten(array), array.is_null()
        if column.value_type == "list":
            return pa.ListArray.from_arrays(
                ends, self._stored(values, column.fields[0]), mask=nulls
            )
        if not pa.types.is_struct(values.type):
            raise pa.ArrowTypeError
        keys, items = map(self._stored, values.flatten(), column.fields)
        if not pa.types.is_nested(keys.type):
            # A map has no order, so equal maps must come out alike.
            owners = pa.table({"map": np.repeat(np.arange(len(array)), lengths), "key": keys})
            order = pc.sort_indices(owners, [("map", "ascending"), ("key", "ascending")])
            keys, items = keys.take(order), items.take(order)
        return pa.MapArray.from_arrays(ends, keys, items, mask=nulls)


def _widened(array: pa.Array, target: pa.DataType) -> pa.Array:
    if pa.types.is_float64(array.type) and pa.types.is_float32(target):
        # Arrow's other casts refuse to lose anything, but this one rounds.
        exact = array.cast(target).cast(array.type)
        if pc.any(pc.and_not(pc.not_equal(exact, array), pc.is_nan(array))).as_py():
            raise ValueError("a double does not fit in a float")
    if pa.types.is_integer(array.type) and pa.types.is_decimal(target):
        # Arrow would want room for the integer type's largest value, which a byte does not need.
        array = array.cast(pa.decimal128(20, 0))
    return array.cast(target)


def constant(value: Any, column: Column, length: int) -> pa.Array:
    """A partition value or a default. It is written in the column's type of that time."""
    target = arrow_type(column)
    if value is None:
        return pa.nulls(length, target)
    own = _plain_type(column.own_type) if column.own_type and not column.fields else target
    if isinstance(value, str):
        scalar = _parsed(value, own)
    else:
        scalar = pa.scalar(value.bytes if isinstance(value, uuid.UUID) else value, own)
    return _widened(pa.repeat(scalar, length), target)


def _unescaped(value: Any) -> Any:
    """deltalake writes each byte of a partition value as an escape, and Spark the bytes as text."""
    is_escaped = isinstance(value, str) and _ESCAPED_BYTES.fullmatch(value)
    return bytes.fromhex(value.replace("\\u00", "")) if is_escaped else value


def _parsed(text: str, kind: pa.DataType) -> pa.Scalar:
    if pa.types.is_date(kind) or pa.types.is_timestamp(kind):
        # Unlike Arrow, NumPy reads the years before 1 and after 9999.
        zone = re.search(r"Z$|([+-])(\d\d):(\d\d)$", text)
        unit: Any = getattr(kind, "unit", "D")
        time: Any = np.datetime64(text[: zone and zone.start()].removeprefix("+"), unit)
        if zone and zone[1]:
            time -= np.timedelta64(int(f"{zone[1]}1") * (60 * int(zone[2]) + int(zone[3])), "m")
        return pa.scalar(int(time.astype(np.int64)), kind)
    return pa.scalar(text).cast(kind)
