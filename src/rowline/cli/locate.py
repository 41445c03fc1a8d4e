"""`rowline locate` and `rowline erase`."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from rowline._core.errors import RowlineError
from rowline._core.text import counted, printable
from rowline.audit.locate import api
from rowline.audit.locate.options import LocateOptions
from rowline.cli import options
from rowline.cli.audit import RowId
from rowline.cli.output import refuse_terminal
from rowline.cli.progress import spinner

if TYPE_CHECKING:
    from rowline.audit.locate.places import Place

_FILES_SHOWN = 3

Where = Annotated[
    list[str] | None, typer.Option(metavar="COL=VALUE", help="A value that is the person's.")
]


class PlaceFormat(StrEnum):
    table = "table"
    jsonl = "jsonl"
    csv = "csv"
    sql = "sql"
    html = "html"


def locate(
    table: options.Table,
    given: LocateOptions,
    where: Where = None,
    format: Annotated[
        PlaceFormat, typer.Option(help="sql gives only the remedy, and html a receipt.")
    ] = PlaceFormat.table,
) -> None:
    """List each place that still holds a person's values, and the statements that clear them.

    The exit status is 0 only if nothing is left, and everything could be read.

    Example: rowline locate ./lake/customers --where customer_id=42 --downstream
    """
    from rowline.audit.locate import receipt, records, remedies
    from rowline.audit.stream import RecordStream
    from rowline.cli.rows import write_records

    refuse_terminal(format)
    with spinner("Searching"), api.open_search(table, where, given) as search:
        places = [*search.in_tables(), *search.in_own_state()]
        page = receipt.receipt(search, places) if format == "html" else ""
    if format == "table":
        _show(places)
    elif format in ("html", "sql"):
        lines = [page] if page else [f"{each}\n" for each in remedies.script(places)]
        sys.stdout.buffer.write("".join(lines).encode(errors="backslashreplace"))
    else:
        write_records(RecordStream(records.SCHEMA, [records.as_table(places)]), format)
    sys.stdout.flush()
    for line in (*search.notes, receipt.summary(places)):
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

    with spinner("Erasing"):
        changes, events, problems, left = api.erase(table, where, row_id, given)
    also = f", and those in {counted(events, 'event')}" if events else ""
    typer.echo(f"Erased the values of {changes:,} captured changes{also}.", err=True)
    if left is None:
        typer.echo(
            "The table and the events were not searched: `rowline locate --where` does that."
        )
    else:
        _show(left)
        typer.echo(f"\nThe erasure is not finished. {summary(left)}" if left else summary(left))
    if problems:
        raise RowlineError(problems[0])
    raise typer.Exit(int(exit_code and left != []))


def _show(places: Sequence["Place"]) -> None:
    from rowline.audit.locate.remedies import script

    by_table: dict[str, dict[tuple[str, str | None], list[Place]]] = defaultdict(dict)
    for place in places:
        is_own = place.kind in ("store", "queue", "sink")
        owners = f" (owned by {', '.join(place.table.owners)})" if place.table.owners else ""
        heading = "What rowline keeps, or has sent" if is_own else place.table.name + owners
        by_table[heading].setdefault((place.kind, place.reason), []).append(place)
    for heading, groups in by_table.items():
        typer.echo(printable(heading))
        for (kind, reason), own in groups.items():
            typer.echo(printable(f"  {kind}: {_amount(own, reason)}"))
            files = [x.file.removeprefix(f"{x.table.path}/") for x in own if x.file]
            more = [f"and {len(files) - _FILES_SHOWN:,} more"] * (len(files) > _FILES_SHOWN)
            for line in (*files[:_FILES_SHOWN], *more):
                typer.echo(printable(f"    {line}"))
    if places:
        typer.echo("\n".join(["", "Remedy, in Spark SQL:", *script(places)]))


def _amount(places: Sequence["Place"], reason: str | None) -> str:
    rows, files = sum(each.rows or 0 for each in places), sum(bool(each.file) for each in places)
    unit = "event" if places[0].kind in ("store", "queue", "sink") else "row"
    counts = [counted(*each) for each in ((rows, unit), (files, "file")) if each[0]]
    return ", ".join(filter(None, [" in ".join(counts), reason]))
