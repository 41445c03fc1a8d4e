"""git's verbs for rows."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated

import typer

from rowline._core.errors import RowlineError
from rowline._core.text import counted, printable
from rowline.audit import verbs
from rowline.cli import options
from rowline.cli.output import print_notice, refuse_terminal
from rowline.cli.progress import commit_progress, spinner
from rowline.questions.options import BlameOptions, DiffOptions

if TYPE_CHECKING:
    import pyarrow as pa

    from rowline.facets.events import Json

_FOR_PEOPLE = options.AuditFormat.table


def diff(
    table: options.Table,
    given: DiffOptions,
    other: Annotated[
        str | None, typer.Argument(metavar="OTHER", help="A second table, as the new side.")
    ] = None,
    summary: Annotated[bool, typer.Option("--summary", help="Only count the rows.")] = False,
    exit_code: Annotated[
        bool, typer.Option("--exit-code", help="Exit with 1 if they differ, and 2 on an error.")
    ] = False,
    format: options.RowFormat = _FOR_PEOPLE,
) -> None:
    """Show how two versions, a branch and its fork point, or two tables differ.

    Example: rowline diff ./lake/orders --head audit --summary
    """
    try:
        differs = _diff(table, other, given, format, summary=summary)
    except (RowlineError, MemoryError, OSError) as error:
        if not exit_code:
            raise
        print_notice(str(error))
        raise typer.Exit(2) from None
    if exit_code and differs:
        raise typer.Exit(1)


def _diff(table: str, other: str | None, given: DiffOptions, format: str, *, summary: bool) -> bool:
    from rowline.audit.formats import as_json
    from rowline.cli.rows import write_records
    from rowline.questions.asking import ask
    from rowline.questions.rows import Diff

    refuse_terminal(format)
    with ExitStack() as stack:
        with spinner("Comparing"):
            question = {**given, "table": table, "other": other, "summary": summary}
            answer = stack.enter_context(ask(Diff, question))
        for line in answer.lines if format == _FOR_PEOPLE else ():
            typer.echo(printable(line))
        if summary:
            [counts] = answer.records.tables
            [found] = as_json(counts, ())
            rows = found["inserted"] + found["updated"] + found["deleted"]
            if format == _FOR_PEOPLE:
                typer.echo("\n".join(map(printable, _summary(found))))
            else:
                write_records(answer.records._replace(tables=[counts]), format)
        else:
            rows = write_records(answer.records, format)
        [compared] = answer.ending().lines
    if format == _FOR_PEOPLE:
        _say(compared + ("" if rows else ": no row differs"))
    return bool(rows or answer.lines)


def _summary(found: "Json") -> Iterator[str]:
    kinds = ("inserted", "updated", "deleted", "unchanged")
    yield ", ".join(f"{'?' if found[k] is None else format(found[k], ',')} {k}" for k in kinds)
    width = max(map(len, found["columns"]), default=0)
    for name, count in found["columns"].items():
        yield f"    {name:<{width}}  {counted(count, 'row')}"


def blame(
    table: options.Table, given: BlameOptions, format: options.RowFormat = _FOR_PEOPLE
) -> None:
    """Show each row with the commit and the run that last changed it.

    Example: rowline blame ./lake/customers --where country=JP --column tier
    """
    from rowline.cli.rows import write_records
    from rowline.questions.asking import ask
    from rowline.questions.rows import Blame

    refuse_terminal(format)
    with ExitStack() as stack:
        with commit_progress() as progress:
            answer = stack.enter_context(ask(Blame, {**given, "table": table}, progress))
        count, ending = write_records(answer.records, format), answer.ending()
    if not count and format == _FOR_PEOPLE:
        _say("No row matches." if given.get("where") else "The table has no rows.")
    for gap in ending.gaps if format != _FOR_PEOPLE else ():
        print_notice(f"not known {gap}")
    for notice in ending.notices:
        print_notice(notice)


def revert(
    table: options.Table, given: verbs.RevertOptions, format: options.RowFormat = _FOR_PEOPLE
) -> None:
    """Show how to undo a run or a range, and keep the later changes. The table is only read.

    Example: rowline revert ./lake/customers --from 9 --to 9 --key id --out undo/
    """
    from rowline.cli.rows import write_records

    refuse_terminal(format)
    conflicts = 0

    def count(rows: "pa.Table") -> None:
        nonlocal conflicts
        conflicts += len(rows) - rows["conflict"].null_count

    with commit_progress(printing=True) as progress:
        rows = write_records(verbs.open_revert(table, given, progress), format, count)
    left_out = f", and {counted(conflicts, 'conflict')} left out" if conflicts else ""
    _say(f"{counted(rows - conflicts, 'row')} to put back{left_out}.")
    if out := given.get("out"):
        _say(f"The table is unchanged. The rows, and the scripts that put them back, are in {out}.")


def _say(text: str) -> None:
    typer.echo(printable(text), err=True)
