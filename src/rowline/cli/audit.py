"""The row audit's commands."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from rowline._core.errors import RowlineError
from rowline._core.text import first_of, printable
from rowline.audit import api
from rowline.cli import options
from rowline.cli.output import refuse_terminal, sync_output, write_json
from rowline.cli.progress import commit_progress

if TYPE_CHECKING:
    from rowline.evidence.verify import Verification


Where = Annotated[
    list[str] | None,
    typer.Option(metavar="COL=VALUE", help="A value that the row had at some time."),
]
RowId = Annotated[list[int] | None, typer.Option(metavar="N", help="The row's id.")]


def trace(
    table: options.Table,
    given: api.AuditOptions,
    where: Where = None,
    row_id: RowId = None,
    format: options.RowFormat = options.AuditFormat.table,
) -> None:
    """Show a row's whole history: who changed it, when, and from what to what.

    Example: rowline trace ./lake/customers --where customer_id=42
    """
    from rowline.audit.stream import RecordStream
    from rowline.cli.rows import gap_reasons, show_trace, write_records

    refuse_terminal(format)
    history = api.open_history(table, given, statistics=True)
    with (
        commit_progress() as progress,
        api.open_tracer(history, where, row_id, given, progress) as tracer,
    ):
        records = tracer.run()
    gaps = gap_reasons(records)
    if format is options.AuditFormat.table:
        show_trace(records, history, history.shown_key(given.get("key") or ()))
        if len(records) == len(gaps):
            typer.echo(f"No such row in {'the rest of ' if gaps else ''}the history.", err=True)
    else:
        write_records(RecordStream(records.schema, [records], history.columns.all), format)
        if gaps:
            typer.echo(printable(f"rowline: not known, {first_of(gaps)}"), err=True)
    if notice := tracer.authors.notice():
        typer.echo(printable(f"rowline: {notice}"), err=True)


def changes(
    table: options.Table,
    given: api.ChangesOptions,
    format: options.RowFormat = options.AuditFormat.table,
) -> None:
    """Show the rows that a range of commits, or one run, inserted, updated and deleted.

    Example: rowline changes ./lake/orders --from 2026-03-01 --net --format csv > changes.csv
    """
    from rowline.cli.rows import gap_reasons, write_records

    refuse_terminal(format)
    gaps: list[str] = []
    with commit_progress(printing=True) as progress:
        feed = api.open_changes(table, given, progress)
        count = write_records(feed.records, format, lambda each: gaps.extend(gap_reasons(each)))
    if gaps:
        stays = "; the cursor has not moved" if given.get("cursor") else ""
        raise RowlineError(f"the changes are incomplete: {first_of(gaps)}{stays}")
    if given.get("cursor"):
        sync_output()
        feed.move_cursor()
    if not count and format is options.AuditFormat.table:
        typer.echo("No row changed.", err=True)


def report(
    table: options.Table, given: api.RangeOptions, where: Where = None, row_id: RowId = None
) -> None:
    """Write one HTML file for an auditor, on a row, a range or a run: changes, runs, lineage, gaps.

    Example: rowline report ./lake/customers --where customer_id=42 > report.html
    """
    from rowline.audit.report import report

    refuse_terminal("html")
    with commit_progress() as progress:
        sys.stdout.buffer.write(report(table, where or (), row_id or (), given, progress).encode())


def verify(
    table: options.Table,
    given: api.SourceOptions,
    anchor: Annotated[
        list[str] | None, typer.Option(metavar="HASH", help="A head that verify printed earlier.")
    ] = None,
    cursors: options.Cursors = None,
    format: options.OutputFormat = options.Format.table,
) -> None:
    """Check that a table's evidence is complete, unaltered, and matches the files that remain.

    Example: rowline verify ./lake/customers
    """
    from rowline.service.verify import verify_evidence

    with commit_progress() as progress:
        result = verify_evidence(table, given, anchor or (), cursors, progress)
    if format == "jsonl":
        write_json([result])
    else:
        typer.echo("\n".join(map(printable, result.problems or _summary(result))))
    if result.problems:
        raise RowlineError("the evidence does not verify; restore it from a copy")
    if result.unchecked_anchors:
        raise RowlineError(
            f"the anchor {result.unchecked_anchors[0]} cannot be checked: no kept record has that "
            f"hash, as is expected if its commit was before {result.pruned_before}. Give a newer "
            "anchor; if this one is newer, the chain was cut short or rewritten"
        )


def _summary(result: "Verification") -> list[str]:
    lines = [
        f"The chain of {result.commits:,} records is intact. Its head is {result.head}",
        f"The table still has the files of {result.compared:,} of them, and they match.",
        *result.pruned_summary,
    ]
    notes = {
        "Captured changes": result.captured_rows,
        "Erased among them": result.erased_rows,
        "Commits whose captured values have expired": result.expired_commits,
        "Newer commits with no record yet": result.not_yet_recorded,
    }
    return lines + [f"{label}: {count:,}" for label, count in notes.items() if count]
