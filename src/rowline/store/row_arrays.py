"""The result of a query in SQL as Arrow columns, and back, with no value changed."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal

import msgspec
import pyarrow as pa

from rowline.rows.json_values import JSON_TEXT
from rowline.store.records import Rows, unique_names

_PLAIN = (bool, int, float, str, bytes, Decimal, date, datetime)
_ENCODER = msgspec.json.Encoder(enc_hook=str)


def as_table(result: Rows) -> pa.Table:
    names = unique_names(result.columns)
    pairs = [_column(name, [row[n] for row in result.rows]) for n, name in enumerate(names)]
    return pa.table([array for _, array in pairs], pa.schema(field for field, _ in pairs))


def _column(name: str, values: Sequence[object]) -> tuple[pa.Field, pa.Array]:
    """One with values of several types, as SQLite allows, has each as JSON text."""
    kinds = {type(each) for each in values if each is not None}
    with suppress(pa.ArrowException):
        if len(kinds) < 2 and kinds <= {*_PLAIN}:
            array = pa.array(values, pa.large_binary() if bytes in kinds else None)
            return pa.field(name, array.type), array
    texts = [None if each is None else _ENCODER.encode(each).decode() for each in values]
    return pa.field(name, pa.string(), metadata=JSON_TEXT), pa.array(texts, pa.string())


def as_rows(names: list[str], tables: Iterable[pa.Table]) -> Rows:
    def values(field: pa.Field, column: pa.ChunkedArray) -> list[object]:
        own = column.to_pylist()
        return [x and msgspec.json.decode(x) for x in own] if field.metadata else list(own)

    columns = (map(values, table.schema, table.columns) for table in tables)
    return Rows(columns=names, rows=[row for own in columns for row in zip(*own, strict=True)])
