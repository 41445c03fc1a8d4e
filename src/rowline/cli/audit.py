"""The row audit's commands."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from rowline._core.errors import RowlineError
from rowline._core.text import first_of, printable
from rowline.audit import api
from rowline.cli import options
from rowline.cli.output import print_notice, refuse_terminal, sync_output, write_json
from rowline.cli.progress import commit_progress
from rowline.questions.options import ChangesOptions, TraceOptions

if TYPE_CHECKING:
    from rowline.evidence.verify import Verification


Where = Annotated[
    list[str] | None,
    typer.Option(metavar="COL=VALUE", help="A value that the row had at some time."),
]
RowId = Annotated[list[int] | None, typer.Option(metavar="N", help="The row's id.")]


def trace(
    table: options.Table,
    given: TraceOptions,
    where: Where = None,
    row_id: RowId = None,
    format: options.RowFormat = options.AuditFormat.table,
) -> None:
    """Show a row's whole history: who changed it, when, and from what to what.

    Example: rowline trace ./lake/customers --where customer_id=42
    """
    from rowline.cli.rows import show_trace, write_records
    from rowline.questions.asking import ask
    from rowline.questions.rows import Trace

    refuse_terminal(format)
    question = {**given, "table": table, "where": where, "row_id": row_id}
    with commit_progress() as progress, ask(Trace, question, progress) as answer:
        records = answer.records._replace(tables=list(answer.records.tables))
        ending = answer.ending()
    if format is not options.AuditFormat.table:
        write_records(records, format)
        if ending.gaps:
            print_notice(f"not known, {first_of(ending.gaps)}")
    elif not show_trace(records, ending.lines):
        typer.echo(f"No such row in {'the rest of ' if ending.gaps else ''}the history.", err=True)
    for notice in ending.notices:
        print_notice(notice)


def changes(
    table: options.Table,
    given: ChangesOptions,
    format: options.RowFormat = options.AuditFormat.table,
) -> None:
    """Show the rows that a range of commits, or one run, inserted, updated and deleted.

    Example: rowline changes ./lake/orders --from 2026-03-01 --net --format csv > changes.csv
    """
    from rowline.cli.rows import write_records
    from rowline.questions.asking import ask_changes

    refuse_terminal(format)
    with (
        commit_progress(printing=True) as progress,
        ask_changes({**given, "table": table}, progress) as (answer, move_cursor),
    ):
        count, ending = write_records(answer.records, format), answer.ending()
    if ending.gaps:
        stays = "; the cursor has not moved" if given.get("cursor") else ""
        raise RowlineError(f"the changes are incomplete: {first_of(ending.gaps)}{stays}")
    if given.get("cursor"):
        sync_output()
        move_cursor(ending.position)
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
