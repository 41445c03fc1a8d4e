"""Many records as lines of JSON or CSV, a column at a time.

The bytes are those that `formats` gives row by row, except that a map which repeats a text key
keeps every entry here. A JSON reader takes the last, as `formats` does.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rowline.emitters.diff.unified_schema import ColumnPath, ReadSchema
from rowline.emitters.protocol.change import Column
from rowline.rows.images import SIDES
from rowline.rows.json_text import (
    Parts,
    as_text,
    bytes_of,
    is_constant,
    joined,
    json_parts,
    object_parts,
    or_else,
    parts_of_values,
)
from rowline.rows.json_values import JSON_TEXT

# A spreadsheet would run text that starts with one of these, so it gets an apostrophe in front.
# So does text that starts with an apostrophe, so that removing one always restores the text.
FORMULA = r" *[-=+@'\t\r]"

Omitted = Collection[ColumnPath]
Line = Callable[[pa.RecordBatch, ReadSchema, Omitted], Parts]


def lines(
    records: pa.RecordBatch, columns: ReadSchema, paths: Mapping[str, ColumnPath], line: Line
) -> memoryview:
    """`paths` has the way to each column that a record can list as `missing`."""
    texts, positions = [], []
    for names, rows in _by_missing(records) if paths else [((), np.arange(len(records)))]:
        own = records if len(rows) == len(records) else records.take(rows)
        omitted = [paths[name] for name in names if name in paths]
        texts.append(joined(line(own, columns, omitted), len(own)))
        positions.append(rows)
    if texts[1:]:
        texts = [pa.concat_arrays(texts).take(np.argsort(np.concatenate(positions)))]
    return bytes_of(texts[0]).data


def _by_missing(records: pa.RecordBatch) -> Iterator[tuple[Sequence[str], np.ndarray]]:
    if "missing" not in records.schema.names or not len(records["missing"].flatten()):
        yield (), np.arange(len(records))
        return
    lists = joined(json_parts(records["missing"]), len(records))
    codes = lists.dictionary_encode().indices.to_numpy()
    for code in range(codes.max() + 1):
        rows = np.flatnonzero(codes == code)
        yield records["missing"][rows[0]].as_py() or (), rows


def json_line(records: pa.RecordBatch, columns: ReadSchema, omitted: Omitted) -> Parts:
    row = Column(name="", type="struct", value_type="struct", fields=columns)

    def value(field: pa.Field, array: pa.Array) -> Parts:
        if field.metadata == JSON_TEXT:
            return or_else(array, [as_text(array)], b"null")
        return json_parts(array, row, omitted) if field.name in SIDES else json_parts(array)

    values = map(value, records.schema, records.columns)
    return [*object_parts(zip(records.schema.names, values, strict=True)), b"\n"]


def csv_line(records: pa.RecordBatch, columns: ReadSchema, omitted: Omitted) -> Parts:
    parts: Parts = []
    for name, column in csv_columns(records.schema, columns):
        array = records[name]
        if records.schema.field(name).metadata == JSON_TEXT:
            cell = or_else(array, _quoted([as_text(array)]), b"")
        elif column is None:
            cell = _cell(array, None, ())
        elif (column.name,) in omitted:
            cell = []
        else:
            values = pc.struct_field(array, [array.type.get_field_index(column.name)])
            cell = _cell(values, column, [path[1:] for path in omitted if path[0] == column.name])
        parts += [*cell, b","]
    return [*parts[:-1], b"\r\n"]


def csv_columns(schema: pa.Schema, columns: ReadSchema) -> list[tuple[str, Column | None]]:
    """The field of each CSV column. The rows before and after have one for each of `columns`."""
    sides = [each.name for each in schema if each.name in SIDES and each.metadata != JSON_TEXT]
    others = [(name, None) for name in schema.names if name not in sides]
    at = schema.names.index(sides[0]) if sides else 0
    return [*others[:at], *((side, column) for side in sides for column in columns), *others[at:]]


def _cell(array: pa.Array, column: Column | None, omitted: Omitted) -> Parts:
    kind = array.type
    if array.null_count == len(array):
        return []
    if pa.types.is_dictionary(kind):
        values = array.dictionary
        texts = joined(_cell(values, column, omitted) or [b""], len(values))
        return or_else(array, [texts.take(array.indices)], b"")
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        text = as_text(array[:1] if is_constant(array) else array)
        text.view(pa.large_string()).validate(full=True)
        if (formulas := pc.match_substring_regex(text, f"^{FORMULA}")).true_count:
            text = pc.if_else(formulas, joined([b"'", text], len(text)), text)
        parts = _quoted([text if len(text) > 1 else text[0].as_py()])
    elif pa.types.is_nested(kind):
        parts = _quoted(parts_of_values(array, column, omitted))
    else:
        # These values hold no quote, so only those that JSON puts around a text must go.
        parts = _quoted([_replaced(each, b"") for each in parts_of_values(array, column)])
    return or_else(array, parts, b"")


def _quoted(parts: Parts) -> Parts:
    return [b'"', *(_replaced(part, b'""') for part in parts), b'"']


def _replaced(part: bytes | pa.Array, quote: bytes) -> bytes | pa.Array:
    if isinstance(part, bytes):
        return part.replace(b'"', quote)
    has_quote = (bytes_of(part) == ord('"')).any()
    return pc.replace_substring(part, b'"', quote) if has_quote else part
