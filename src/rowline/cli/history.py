"""A table's history as a person reads it."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from rowline.cli.output import printable

Record = Mapping[str, Any]

_CHANGES = {"inserted": "green", "updated": "yellow", "deleted": "red"}
_SHOWN_RANGES = 8
_BASES = {
    "key": "by key",
    "files": "by files",
    "change-feed": "by the change feed",
    "writer": "by the writer's word",
}
_UNVERSIONED = {
    "rollback": "rollback",
    "metadata": "schema change",
    "gap": "missing history",
    "data": "emptied",
}
_QUIET_KINDS = {
    "maintenance": "no row changed",
    "backfill": "row ids given or taken; no row changed",
    "metadata": "no row changed",
}


def show_history(console: Console, records: Iterable[Record]) -> int:
    """Takes the records of `rowline log --format jsonl`, and returns how many there were."""
    count, tracking = 0, None
    for count, record in enumerate(records, 1):  # noqa: B007
        console.print(_headline(record))
        for line in _details(record, tracking):
            console.print(Padding(line, (0, 0, 0, 4), expand=False), soft_wrap=False)
        tracking = record.get("rowTracking", tracking)
    return count


def _headline(record: Record) -> Text:
    version, _, step = record["version"].partition("+")
    operation = record.get("operation") or (
        _UNVERSIONED.get(record["kind"], "") if step else "(no operation)"
    )
    time = record["committedAt"][:19].replace("T", " ")
    line = Text.assemble((version, "bold cyan"), "  ", (f"{time} UTC", "dim"), "  ")
    line.append(printable(operation), "bold")
    if source := record.get("sourceVersion"):
        line.append(f" of {printable(source)}")
    return line


def _details(record: Record, tracking_before: str | None) -> Iterator[Text]:
    if record["kind"] != "gap":
        yield from _rows(record)
    if reason := record.get("reason"):
        yield Text(printable(reason), "bold red" if record.get("renumbered") else "magenta")
    for change in record.get("schemaChanges", ()):
        yield Text(printable(_schema_change(change)), "blue")
    tracking = record.get("rowTracking")
    if tracking and tracking != (tracking_before or "off"):
        yield Text(f"row tracking is {tracking}", "blue")
    if who := _who(record.get("writer", {})):
        yield Text(printable(f"by {who}"), "dim")


def _rows(record: Record) -> Iterator[Text]:
    copied = f"{record['copied']:,} copied" if record.get("copied") else ""
    if all(record.get(change) == 0 for change in _CHANGES):
        if copied or record["kind"] != "metadata":
            words = _QUIET_KINDS.get(record["kind"], "no row changed")
            yield Text(", ".join(filter(None, (words, copied))), "dim")
        return
    if "rowIds" in record:
        for change, style in _CHANGES.items():
            if record[change]:
                ids = _ids(record["rowIds"][change], record[change])
                yield Text.assemble((f"{record[change]:,} {change}", style), ids)
        if copied:
            yield Text(copied, "dim")
        return
    parts = [
        Text(f"{record[change]:,} {change}" if change in record else f"? {change}", style)
        for change, style in _CHANGES.items()
        if record.get(change) != 0
    ]
    if copied:
        parts.append(Text(copied, "dim"))
    if "netRows" in record and not ("inserted" in record and "deleted" in record):
        parts.append(Text(f"{record['netRows']:+,} in all"))
    basis = _BASES.get(record["basis"])
    yield Text(", ").join(parts).append(f" ({basis})" if basis else "", "dim")


def _ids(ids: Record, count: int) -> str:
    if "ranges" not in ids:
        return ": rows too scattered to list"
    shown = [str(a) if a == b else f"{a}-{b}" for a, b in ids["ranges"][:_SHOWN_RANGES]]
    more = ", ..." if len(ids["ranges"]) > _SHOWN_RANGES else ""
    return f": {'row' if count == 1 else 'rows'} {', '.join(shown)}{more}"


def _schema_change(change: Record) -> str:
    column, before, after = change["column"], change.get("before"), change.get("after")
    if change["change"] == "add":
        return f"column {column} added ({after})"
    if change["change"] == "drop":
        return f"column {column} dropped"
    if change["change"] == "rename":
        return f"column {column} renamed from {before}"
    return f"column {column} changed from {before} to {after}"


def _who(writer: Record) -> str:
    parts = []
    if stamp := writer.get("stamp"):
        parts.append(f"{stamp.get('jobName', 'a job')}, run {stamp['runId']}")
    if job := writer.get("jobName") or writer.get("job"):
        parts.append(f"job {job}" + (f", run {writer['jobRun']}" if "jobRun" in writer else ""))
    parts += [f"{name} {writer[name]}" for name in ("user", "notebook", "query") if name in writer]
    return ", ".join(parts)
