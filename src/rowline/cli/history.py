"""A table's history as a person reads it."""

from collections.abc import Iterable, Iterator

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from rowline._api.authors import Author
from rowline._core.text import printable
from rowline._core.times import display_time
from rowline.facets.commit import Writer
from rowline.facets.commit_record import CommitRecord
from rowline.facets.events import Json
from rowline.facets.schema import describe_schema_change

_COLOURS = {"inserted": "green", "updated": "yellow", "deleted": "red"}
_SHOWN_RANGES = 8
_BASIS_LABELS = {
    "key": "by key",
    "files": "by files",
    "change-feed": "by the change feed",
    "writer": "by the writer's word",
}
_KIND_LABELS = {
    "rollback": "rollback",
    "metadata": "schema change",
    "gap": "missing history",
    "data": "emptied",
}


def show_history(records: Iterable[CommitRecord]) -> int:
    """Print the commits with the runs that stamped them, and return how many there were."""
    return show_commits((each, Author.from_stamp(each.writer)) for each in records)


def show_commits(commits: Iterable[tuple[CommitRecord, Author]]) -> int:
    """Print each commit with its author, and return how many there were."""
    console, count, tracking = Console(soft_wrap=True), 0, None
    for count, (record, author) in enumerate(commits, 1):  # noqa: B007
        console.print(_headline(record))
        for line in _details(record, author, tracking):
            console.print(Padding(line, (0, 0, 0, 4), expand=False), soft_wrap=False)
        tracking = record.row_tracking or tracking
    return count


def _headline(record: CommitRecord) -> Text:
    version, _, suffix = record.version.partition("+")
    operation = record.operation or (
        _KIND_LABELS.get(record.kind or "", "") if suffix else "(no operation)"
    )
    time = display_time(record.committed_at)
    line = Text.assemble((version, "bold cyan"), "  ", (time, "dim"), "  ")
    line.append(printable(operation), "bold")
    if table := record.source_table:
        at_version = f" at version {table.version}" if table.version else ""
        line.append(printable(f" of {table.name}{at_version}"))
    elif source := record.source_version:
        line.append(f" of {printable(source)}")
    return line


def _details(record: CommitRecord, author: Author, tracking_before: str | None) -> Iterator[Text]:
    if record.kind != "gap":
        yield from _rows(record)
    if reason := record.reason:
        yield Text(printable(reason), "bold red" if record.renumbered else "magenta")
    for change in record.schema_changes:
        yield Text(printable(describe_schema_change(change)), "blue")
    tracking = record.row_tracking
    if tracking and tracking != (tracking_before or "off"):
        yield Text(f"row tracking is {tracking}", "blue")
    if who := _describe_writer(record.writer, author):
        yield Text(printable(f"by {who}"), "dim")


def _rows(record: CommitRecord) -> Iterator[Text]:
    counts = {change: getattr(record, change) for change in _COLOURS}
    copied = f"{record.copied:,} copied" if record.copied else ""
    if set(counts.values()) == {0}:
        if copied or record.kind != "metadata":
            summary = "no row changed"
            if record.kind == "backfill":
                summary = f"row ids given or taken; {summary}"
            yield Text(", ".join(filter(None, (summary, copied))), "dim")
        return
    if record.row_ids:
        for change, style in _COLOURS.items():
            if counts[change]:
                ids = _ids(record.row_ids[change], counts[change])
                yield Text.assemble((f"{counts[change]:,} {change}", style), ids)
        if copied:
            yield Text(copied, "dim")
        return
    parts = [
        Text(f"{counts[change]:,} {change}" if counts[change] is not None else f"? {change}", style)
        for change, style in _COLOURS.items()
        if counts[change] != 0
    ]
    if copied:
        parts.append(Text(copied, "dim"))
    if record.net_rows is not None and None in (record.inserted, record.deleted):
        parts.append(Text(f"net {record.net_rows:+,}"))
    basis = _BASIS_LABELS.get(record.basis)
    yield Text(", ").join(parts).append(f" ({basis})" if basis else "", "dim")


def _ids(ids: Json, count: int) -> str:
    if "ranges" not in ids:
        return ": rows too scattered to list"
    shown = [str(a) if a == b else f"{a}-{b}" for a, b in ids["ranges"][:_SHOWN_RANGES]]
    more = ", ..." if len(ids["ranges"]) > _SHOWN_RANGES else ""
    return f": {'row' if count == 1 else 'rows'} {', '.join(shown)}{more}"


def _describe_writer(writer: Writer, author: Author) -> str:
    parts = [run] if (run := author.describe()) else []
    if job := writer.job_name or writer.job:
        parts.append(f"job {job}" + (f", run {writer.job_run}" if writer.job_run else ""))
    others = {"user": writer.user, "notebook": writer.notebook, "query": writer.query}
    return ", ".join([*parts, *(f"{name} {value}" for name, value in others.items() if value)])
