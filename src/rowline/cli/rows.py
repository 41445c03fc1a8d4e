"""Prints the records of the commands on rows, in each of their formats."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from operator import itemgetter

import pyarrow as pa
from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from rowline._core.text import printable
from rowline.audit import display, formats
from rowline.audit.stream import RecordStream
from rowline.facets.events import Json

_STYLES = {"insert": "green", "update": "yellow", "delete": "red", "present": "blue"}


def write_records(
    records: RecordStream, format: str, inspect: Callable[[pa.Table], object] = len
) -> int:
    """Return how many there were. `inspect` sees each batch before it is written."""
    count = 0

    def tables() -> Iterator[pa.Table]:
        nonlocal count
        for table in records.tables:
            count += len(table)
            inspect(table)
            yield table

    schema, _, columns, key = records
    if format == "jsonl":
        formats.write_jsonl(tables(), columns, sys.stdout.buffer)
    elif format == "csv":
        formats.write_csv(tables(), schema, columns, sys.stdout.buffer)
    elif format == "parquet":
        formats.write_parquet(tables(), schema, sys.stdout.buffer)
    else:
        shown = (
            record for table in tables() for record in display.for_display(table, columns, key)
        )
        (_show_changes if "version" in schema.names else _show_rows)(Console(soft_wrap=True), shown)
    return count


def show_trace(traced: RecordStream, notes: Iterable[str]) -> bool:
    """Print each row's changes, with the gaps in order among them. Returns whether any has some."""
    console, (_, tables, columns, key) = Console(soft_wrap=True), traced
    records = [record for table in tables for record in display.for_display(table, columns, key)]
    positions = defaultdict(list)
    for position, record in enumerate(records):
        positions[record["row"]].append(position)
    gaps = positions.pop(None, [])
    rows = list(positions) or [None]
    for row in rows:
        of_row = [records[position] for position in sorted([*gaps, *positions[row]])]
        if row:
            separator = "" if row == rows[0] else "\n"
            console.print(Text(separator + display.row_title(of_row), "bold underline"))
        for record in of_row:
            if record["change"] == "gap":
                _print_gap(console, record)
                continue
            console.print(_headline(record))
            _print_indented(console, _change_line(record, with_id=False))
            _print_notes(console, record)
    has_changes = len(records) > len(gaps)
    for note in notes if has_changes else ():
        console.print(Text(printable(f"({note})"), "dim"))
    return has_changes


def _show_changes(console: Console, records: Iterable[Json]) -> None:
    for _, group in groupby(records, itemgetter("version", "reason")):
        for position, record in enumerate(group):
            if record["change"] == "gap":
                _print_gap(console, record)
                continue
            if not position:
                console.print(_headline(record))
                _print_notes(console, record)
            _print_indented(console, _change_line(record, with_id=True))


def _show_rows(console: Console, records: Iterable[Json]) -> None:
    """For records that belong to no commit."""
    for record in records:
        line = _change_line(record, with_id=True)
        if conflict := record.get("conflict"):
            line.append(f"  (left out: conflicts with version {conflict})", "bold magenta")
        if console.is_terminal:
            console.print(line, soft_wrap=False)
        else:
            console.file.write(f"{line.plain}\n")


def _headline(record: Json) -> Text:
    version = (record["version"] or "?").partition("+")[0]
    operation = printable(record["operation"] or "")
    parts = (version, "bold cyan"), (display.commit_time(record), "dim"), (operation, "bold")
    return Text("  ").join(Text(*part) for part in parts if part[0])


def _change_line(record: Json, *, with_id: bool) -> Text:
    change, row_id = record["change"], record["rowId"]
    line = Text(change + (f" row {row_id}" if with_id and row_id is not None else ""))
    line.stylize(_STYLES[change])
    line.append(printable(f" ({record['key']})") if record["key"] else "")
    parts = [
        f"{cell.column}={cell.after if cell.before is None else cell.before}"
        if cell.before is None or cell.after is None
        else f"{cell.column}: {cell.before} -> {cell.after}"
        for cell in record["cells"]
    ]
    if not parts and record["changed"] is not None:
        parts = ["in other columns" if record["changed"] else display.EQUAL_VALUES]
    return line.append("  " + printable(", ".join(parts)) if parts else "")


def _print_notes(console: Console, record: Json) -> None:
    if who := display.author(record):
        _print_indented(console, Text(printable(f"by {who}"), "dim"))
    if record["reason"] or record["basis"] == "key":
        _print_indented(console, Text(printable(record["reason"] or "by key"), "magenta"))


def _print_gap(console: Console, record: Json) -> None:
    line = Text(printable(f"Not known, {record['reason']}"), "bold magenta")
    console.print(line, soft_wrap=not console.is_terminal)


def _print_indented(console: Console, line: Text) -> None:
    if console.is_terminal:
        console.print(Padding(line, (0, 0, 0, 4), expand=False), soft_wrap=False)
    else:
        console.file.write(f"    {line.plain}\n")
