"""The store's answers on stdout, in each format."""

import sys
from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum
from typing import TYPE_CHECKING

from rowline._core.times import format_time
from rowline.cli.options import Format
from rowline.cli.output import print_records, write_json

if TYPE_CHECKING:
    from rowline.store.records import Graph, Record, Rows

_USUAL_VALUES: dict[str, tuple[object, ...]] = {"certain": (True,), "runState": (None, "COMPLETE")}
_USUAL_VALUES |= dict.fromkeys(("cycle", "masked", "ended"), (False,))
_USUAL_VALUES |= dict.fromkeys(
    ("sourceVersionBasis", "targetVersionBasis"), (None, "commit", "reported")
)


class RowFormat(StrEnum):
    table = "table"
    jsonl = "jsonl"
    json = "json"
    csv = "csv"


class GraphFormat(StrEnum):
    table = "table"
    jsonl = "jsonl"
    json = "json"
    csv = "csv"
    mermaid = "mermaid"
    dot = "dot"


def print_graph(graph: "Graph", form: GraphFormat, *, empty: str) -> None:
    from rowline.store import export
    from rowline.store.records import Edge

    if form in ("csv", "mermaid", "dot"):
        _write(export.graph_text(graph, form))
    elif form == "json":
        write_json([graph])
    else:
        print_answers(graph.edges, Edge, RowFormat(form), empty=empty)


def print_answers(
    records: Sequence["Record"], kind: type["Record"], form: RowFormat, *, empty: str
) -> None:
    from rowline.store import export

    if form in ("json", "jsonl"):
        write_json(records if form == "jsonl" else [records])
        return
    header, rows = export.as_table(records, kind)
    if form == "csv":
        _write(export.csv_text(header, rows))
        return
    # The table for people leaves out ids, and columns that hold only their usual value.
    shown = [
        i
        for i, name in enumerate(header)
        if not name.lower().endswith(("id", "namespace", "path", "format"))
        or name in ("namespace", "path", "format")
        if any(row[i] not in _USUAL_VALUES.get(name, (None, "")) for row in rows)
    ]
    print_records([{header[i]: row[i] for i in shown} for row in rows], Format.table, empty=empty)


def print_rows(result: "Rows", form: RowFormat) -> None:
    from rowline.store import export
    from rowline.store.records import unique_names

    header = unique_names(result.columns)
    rows = [[_json_value(value) for value in row] for row in result.rows]
    records = [dict(zip(header, row, strict=True)) for row in rows]
    if form == "csv":
        _write(export.csv_text(header, rows))
    elif form == "table":
        print_records(records, Format.table, empty="No rows.")
    else:
        write_json(records if form == "jsonl" else [records])


def _json_value(value: object) -> object:
    if isinstance(value, datetime):
        return format_time(value)
    return value.hex() if isinstance(value, bytes) else value


def _write(text: str) -> None:
    sys.stdout.buffer.write(text.encode())
