"""Parses `--where` into conditions, each value by the type of its column."""

import re
import unicodedata
import uuid
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, time
from numbers import Number
from typing import Any

import pyarrow as pa

from rowline._core.arguments import Where, as_list
from rowline._core.errors import RowlineError
from rowline._core.times import last_unit_nanoseconds, split_time
from rowline.emitters.diff.unified_schema import ColumnPath, UnifiedSchema, column_at
from rowline.emitters.files.conform import arrow_type
from rowline.emitters.protocol.change import Column
from rowline.rows.row_filter import Condition

_EXAMPLES = {
    "boolean": "true or false",
    "date": "2026-03-01",
    "time": "12:00:00",
    "timestamp": "2026-03-01T12:00:00",
    "timestamptz": "2026-03-01T12:00:00Z",
    "binary": "hexadecimal digits",
    "fixed": "hexadecimal digits",
}


def parse_where(columns: UnifiedSchema, where: Where | None) -> list[Condition]:
    """A column that is named twice may have either value."""
    values: dict[ColumnPath, list[Any]] = defaultdict(list)
    for name, own in where_values(where):
        values[one_column(columns, name, "--where")] += own
    return [_condition(columns, path, each) for path, each in values.items()]


def where_values(where: Where | None) -> list[tuple[str, list[Any]]]:
    """Each column as it was named, with its values as they were given."""
    pairs = where.items() if isinstance(where, Mapping) else map(_split, as_list(where))
    return [(name, _as_values(value)) for name, value in pairs]


def one_column(columns: UnifiedSchema, name: str, option: str) -> ColumnPath:
    path, *more = resolve_columns(columns, [name])
    if more:
        raise RowlineError(f"{option} takes one column at a time, not {name!r}")
    return path


def whole_columns(columns: UnifiedSchema, names: Iterable[str]) -> list[str]:
    """The columns that `--columns` names."""
    paths = resolve_columns(columns, list(names))
    if nested := [".".join(path) for path in paths if path[1:]]:
        raise RowlineError(f"--columns takes whole columns, and {nested[0]} is part of one")
    return list(dict.fromkeys(name for [name] in paths))


def resolve_columns(columns: UnifiedSchema, names: Sequence[str]) -> list[ColumnPath]:
    try:
        return columns.resolve(names)
    except RowlineError as error:
        raise RowlineError(str(error).replace("the key ", "", 1)) from None


def _split(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name.strip() and equals):
        raise RowlineError(f"--where takes COL=VALUE, such as customer_id=42, not {text!r}")
    # `name = x` is spaced as in SQL, so its value is stripped. In `name= x` the space is data.
    return name.strip(), value.strip() if name != name.rstrip() else value


def _as_values(value: Any) -> list[Any]:
    if isinstance(value, pa.Array | pa.ChunkedArray):
        return list(value.to_pylist())
    is_single = isinstance(value, str | bytes | bytearray) or not isinstance(value, Iterable)
    return [value] if is_single else list(value)


def _condition(columns: UnifiedSchema, path: ColumnPath, values: Sequence[Any]) -> Condition:
    """A value must fit the type of the column, or that of an earlier column of the same name."""
    found: dict[ColumnPath, list[pa.Scalar]] = {each: [] for each in columns.with_namesakes([path])}
    ranges: dict[ColumnPath, list[tuple[int, int]]] = defaultdict(list)
    for value in values:
        errors = []
        for each, scalars in found.items():
            try:
                parsed = _parse_value(column_at(columns.all, each), ".".join(each), value)
            except RowlineError as error:
                errors.append(error)
            else:
                scalars += [item for item in parsed if isinstance(item, pa.Scalar)]
                ranges[each] += [item for item in parsed if isinstance(item, tuple)]
        if len(errors) == len(found):
            raise errors[0]
    kinds = {each: arrow_type(column_at(columns.all, each)) for each in found}
    own, *namesakes = (
        Condition(each, pa.array(scalars, kinds[each]), ranges[each])
        for each, scalars in found.items()
        if not (pa.types.is_nested(kinds[each]) or pa.types.is_null(kinds[each]))
    )
    return own._replace(namesakes=namesakes)


def _parse_value(column: Column, name: str, value: Any) -> list[pa.Scalar | tuple[int, int]]:
    kind = arrow_type(column)
    if pa.types.is_nested(kind) or pa.types.is_null(kind):
        problem = f"rows cannot be picked by {name}, a {column.type}"
        if column.type == "struct":
            problem += f"; name a field, such as {name}.{column.fields[0].name}"
        raise RowlineError(problem)
    try:
        if not isinstance(value, str):
            return [_from_object(value, kind)]
        quoted = re.fullmatch(r"""(['"])(.*)\1""", value, re.DOTALL)
        null = [pa.scalar(None, kind)] if value.strip().lower() == "null" else []
        if column.value_type != "string":
            return null or [_from_text((quoted[2] if quoted else value).strip(), column, kind)]
        # Quotes may be SQL's or part of the text, and an accent may be stored in either form.
        texts = [value, *([quoted[2]] if quoted else [])]
        texts += [unicodedata.normalize(form, text) for form in ("NFC", "NFD") for text in texts]
        return [*null, *(pa.scalar(text, kind) for text in dict.fromkeys(texts))]
    except (pa.ArrowException, ValueError, TypeError, OverflowError):
        example = _EXAMPLES.get(re.split(r"_ns|\W", column.value_type)[0])
        advice = f"; write {example}" if example else ""
        raise RowlineError(
            f"{name} is of type {column.type}, and {value!r} is not{advice}"
        ) from None


def _from_object(value: Any, kind: pa.DataType) -> pa.Scalar:
    """pyarrow would cut a fraction off a number, and the time of day off a date."""
    scalar = pa.scalar(value.bytes if isinstance(value, uuid.UUID) else value, kind)
    if pa.types.is_integer(kind) and isinstance(value, Number) and scalar.as_py() != value:
        raise ValueError(value)
    if pa.types.is_date(kind) and isinstance(value, datetime) and value.time() != time.min:
        raise ValueError(value)
    return scalar


def _from_text(text: str, column: Column, kind: pa.DataType) -> pa.Scalar | tuple[int, int]:
    """A time stands for the whole of its last unit."""
    if column.value_type == "uuid":
        return pa.scalar(uuid.UUID(text).bytes, kind)
    if pa.types.is_large_binary(kind):
        return pa.scalar(bytes.fromhex(text.lower().removeprefix("0x")), kind)
    if pa.types.is_time(kind):
        clock, start = text, pa.scalar(time.fromisoformat(text), kind)
    elif pa.types.is_timestamp(kind):
        day, clock, offset = split_time(text)
        own = pa.timestamp(kind.unit, kind.tz if offset else None)
        start = pa.scalar(f"{day}T{clock or '00'}{offset}").cast(own)
    else:
        return pa.scalar(text.removeprefix("+")).cast(kind)
    ticks = last_unit_nanoseconds(clock) // (1 if kind.unit == "ns" else 1000)
    return start.value, min(start.value + max(ticks, 1), 2**63) - 1
