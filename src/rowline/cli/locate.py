"""`rowline locate` and `rowline erase`."""

import sys
from contextlib import ExitStack
from enum import StrEnum
from typing import Annotated

import typer

from rowline._core.errors import RowlineError
from rowline._core.text import counted, printable
from rowline.audit.locate import api
from rowline.audit.locate.options import LocateOptions
from rowline.cli import options
from rowline.cli.audit import RowId
from rowline.cli.output import refuse_terminal
from rowline.cli.progress import spinner
from rowline.questions import options as questions

Where = Annotated[
    list[str] | None, typer.Option(metavar="COL=VALUE", help="A value that identifies the person.")
]


class PlaceFormat(StrEnum):
    table = "table"
    jsonl = "jsonl"
    csv = "csv"
    sql = "sql"
    html = "html"


def locate(
    table: options.Table,
    given: questions.LocateOptions,
    where: Where = None,
    format: Annotated[
        PlaceFormat, typer.Option(help="sql gives only the remedy, and html a receipt.")
    ] = PlaceFormat.table,
) -> None:
    """List each place that still holds a person's values, and the statements that clear them.

    The exit status is 0 only if nothing is left, and everything could be read.

    Example: rowline locate ./lake/customers --where customer_id=42 --downstream
    """
    from rowline.cli.rows import write_records
    from rowline.questions.asking import ask
    from rowline.questions.rows import Locate

    refuse_terminal(format)
    text = None if format in ("jsonl", "csv") else format.value
    with ExitStack() as stack:
        with spinner("Searching"):
            question = {**given, "table": table, "where": where, "text": text}
            answer = stack.enter_context(ask(Locate, question))
        places = (
            sum(map(len, answer.records.tables)) if text else write_records(answer.records, format)
        )
        ending = answer.ending()
    for line in ending.lines:
        typer.echo(printable(line) if format == "table" else line.encode(), nl=format != "html")
    sys.stdout.flush()
    for line in ending.notices:
        typer.echo(line, err=True)
    raise typer.Exit(int(bool(places)))


def erase(
    table: options.Table,
    given: LocateOptions,
    where: Where = None,
    row_id: RowId = None,
    exit_code: Annotated[
        bool, typer.Option("--exit-code", help="Exit with 1 if `locate` still finds anything.")
    ] = False,
) -> None:
    """Permanently erase a person's values from all that rowline keeps, not from the table.

    It ends with what `locate` still finds.

    Example: rowline erase ./lake/customers --where customer_id=42
    """
    from rowline.audit.locate.receipt import summary
    from rowline.audit.locate.text import listing

    with spinner("Erasing"):
        changes, events, problems, left = api.erase(table, where, row_id, given)
    also = f", and those in {counted(events, 'event')}" if events else ""
    typer.echo(f"Erased the values of {changes:,} captured changes{also}.", err=True)
    if left is None:
        typer.echo(
            "The table and the events were not searched: `rowline locate --where` does that."
        )
    else:
        for line in listing(left):
            typer.echo(printable(line))
        typer.echo(f"\nThe erasure is not finished. {summary(left)}" if left else summary(left))
    if problems:
        raise RowlineError(problems[0])
    raise typer.Exit(int(exit_code and left != []))
