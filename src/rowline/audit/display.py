"""Formats audit records as text, for the terminal and for the report."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa

from rowline._api.authors import Author
from rowline.audit.formats import as_json
from rowline.audit.history import History
from rowline.audit.records import PRESENT
from rowline.emitters.diff.unified_schema import ColumnPath, ReadSchema, column_at
from rowline.facets.events import Json
from rowline.rows.json_values import json_pieces

EQUAL_VALUES = "rewritten with equal values"
MAX_CHARACTERS = 2000


class Cell(NamedTuple):
    """A column's values as text. An insert has no `before`, and a delete has no `after`."""

    column: str
    before: str | None
    after: str | None


def for_display(
    table: pa.Table, columns: ReadSchema, key: Sequence[ColumnPath] = ()
) -> Iterator[Json]:
    """Yield the records with `cells` in place of their rows, which can be of any size.

    An update's cells are only the changed ones, so its `key` says which row it is.
    """

    def with_cells(record: Json) -> Json:
        is_update = record["change"] == "update" and "before" in record
        shown = ", ".join(_key_values(record["after"], columns, key)) if is_update else ""
        cells = _cells(record, columns)
        return record | {"before": None, "after": None, "cells": cells, "key": shown or None}

    return map(with_cells, as_json(table, columns))


def _key_values(row: Json | None, columns: ReadSchema, key: Sequence[ColumnPath]) -> Iterator[str]:
    for path in key:
        if row and path[0] in row:
            value: Any = row
            for name in path:
                value = value and value.get(name)
            yield f"{'.'.join(path)}={_format_value(value, column_at(columns, path).value_type)}"


def _cells(record: Json, columns: ReadSchema) -> list[Cell]:
    """Return the changed columns of an update, or the whole row of any other record."""
    before, after, changed = record.get("before"), record["after"], record["changed"]
    kinds = {column.name: column.value_type for column in columns}

    def text(row: Json | None, name: str) -> str:
        return _format_value(row[name], kinds[name]) if row and name in row else "?"

    if record["change"] in ("insert", PRESENT) or "before" not in record:
        return [Cell(name, None, text(after, name)) for name in after or ()]
    if record["change"] == "delete":
        return [Cell(name, text(before, name), None) for name in before or ()]
    if changed is None:
        changed = [name for name in after or () if not before or before[name] != after[name]]
    return [Cell(name, text(before, name), text(after, name)) for name in changed if name in kinds]


def _format_value(value: Any, value_type: str) -> str:
    """Text is quoted, so that it differs from null and shows its spaces. A long value is cut."""
    if isinstance(value, str):
        shown, length = value[:MAX_CHARACTERS], len(value)
        if value_type == "string":
            shown = msgspec.json.encode(shown).decode()
    else:
        shown, length = "", 0
        for piece in map(bytes.decode, json_pieces(value)):
            shown += piece[: MAX_CHARACTERS - len(shown)]
            length += len(piece)
    return shown + (f"… ({length:,} characters in all)" if length > MAX_CHARACTERS else "")


def author(record: Json) -> str | None:
    run = Author(record["run"], record["job"], record["evidence"]).describe()
    user = record["user"] and f"user {record['user']}"
    return ", ".join(filter(None, (run, user))) or None


def commit_time(record: Json) -> str:
    return f"{record['committedAt'][:19].replace('T', ' ')} UTC" if record["committedAt"] else ""


def row_title(records: Sequence[Json]) -> str:
    ids = list(dict.fromkeys(each["rowId"] for each in records if each["rowId"] is not None))
    return f"Row {', then '.join(map(str, ids))}" if ids else "A row that has no row id"


def schema_notes(history: History) -> Iterator[str]:
    """Describe each column that was renamed, dropped or retyped, which the records do not show."""
    for step in history.steps:
        version, is_between, _ = step.commit.version.partition("+")
        when = f"{'after' if is_between else 'at'} version {version}"
        for change in step.commit.schema_changes:
            if change.change == "rename":
                yield f"{change.before} was renamed to {change.after} {when}"
            elif change.change == "drop":
                yield f"{change.column} was dropped {when}"
            elif change.change == "type":
                yield f"{change.column} changed from {change.before} to {change.after} {when}"
