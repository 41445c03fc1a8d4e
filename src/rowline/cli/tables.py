"""The commands that read a table's log."""

from collections.abc import Sequence

import typer

from rowline import _api
from rowline._core.errors import NoSuchTableError, RowlineError
from rowline._core.settings import DEFAULT_STATE
from rowline._core.text import counted
from rowline.cli import options
from rowline.cli.output import print_notice, print_records, write_json
from rowline.cli.progress import track


def log(
    table: options.Table,
    given: _api.HistoryOptions,
    format: options.OutputFormat = options.Format.table,
) -> None:
    """Show what each commit did to which rows, and which run made it.

    Example: rowline log s3://lake/orders --from 2026-03-01
    """
    from rowline._api.authors import open_authors
    from rowline.cli.history import show_commits
    from rowline.facets.commit_events import commit_record
    from rowline.facets.commit_record import parse_record

    opened, commits = _api.open_history(table, given)
    with (
        open_authors(given.get("store"), given.get("state"), optional=True) as authors,
        track(commits, "commits", opened.planned, printing=True) as tracked,
    ):
        records = ((commit_record(each), authors.of(each)) for each in tracked)
        is_empty = False
        if format == "jsonl":
            write_json(record | author.known_fields() for record, author in records)
        else:
            is_empty = not show_commits((parse_record(each), author) for each, author in records)
    if notice := authors.notice():
        print_notice(notice)
    if is_empty:
        is_range = given.get("from_") or given.get("to")
        typer.echo("No commits" + (" in that range." if is_range else " yet."), err=True)


def emit(table: options.Table, given: _api.EventOptions, sink: options.Sink = None) -> None:
    """Turn a table's commits into OpenLineage events, and print them or send them to sinks.

    Example: rowline emit ./lake/orders --sink marquez+http://localhost:5000
    """
    opened, events = _api.open_events(table, given)

    def planned() -> int | None:
        commits = opened.planned()
        return commits and 2 * commits

    with track(events, "events", planned, printing=not sink) as tracked:
        if not sink:
            write_json(tracked)
            return
        sent = _api.send(tracked, sink)
    typer.echo(f"Sent {sent:,} events.", err=True)


def doctor(
    table: options.Table,
    allow_root: options.AllowRoot = None,
    state: options.State = DEFAULT_STATE,
    store: options.Store = None,
    format: options.OutputFormat = options.Format.table,
) -> None:
    """Say whether row lineage is on, what it costs, how far back it goes, and what to run next.

    TABLE may also be a folder of tables or a catalog, and each table then gets one line.

    Example: rowline doctor ./lake/orders
    """
    from rowline.cli.diagnosis import describe
    from rowline.emitters.tables.doctor import diagnose

    try:
        diagnosis = diagnose(
            _api.open_table(table, {"allow_root": allow_root, "state": state, "store": store})
        )
    except NoSuchTableError:
        if not _doctor_all(table, allow_root or (), format):
            raise
        return
    if format == "jsonl":
        write_json([diagnosis])
    else:
        typer.echo("\n".join(describe(diagnosis)))


def _doctor_all(source: str, allow_root: Sequence[str], format: options.Format) -> bool:
    """Return whether there are any tables."""
    from rowline.cli.diagnosis import in_one_line
    from rowline.service.doctor import diagnose_all

    with track(diagnose_all(source, allow_root), "tables") as tracked:
        found = list(tracked)
    if format == "jsonl":
        write_json(found)
    elif found:
        print_records(map(in_one_line, found), format, empty="")
    if failed := sum(each.error is not None for each in found):
        raise RowlineError(f"{failed:,} of {counted(len(found), 'table')} could not be read")
    return bool(found)
