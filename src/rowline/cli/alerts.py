"""`rowline alerts`."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from rowline._core.errors import RowlineError
from rowline._core.settings import DEFAULT_STATE
from rowline._core.text import counted, printable
from rowline._core.times import display_time
from rowline.cli import options
from rowline.cli.defaults import command_settings
from rowline.cli.output import print_notice, write_json
from rowline.cli.progress import spinner

if TYPE_CHECKING:
    from rowline.facets.alerts import Alert


def alerts(
    context: typer.Context,
    table: Annotated[
        str | None,
        Argument(
            metavar="[TABLE]",
            help="A name that the store knows, or a location.",
            show_default="all",
        ),
    ] = None,
    since: Annotated[
        str | None, Option(metavar="TIME", help="Only commits since then (UTC if no zone).")
    ] = None,
    rule: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A rule of yours, or a ready-made one.", show_default="yours"),
    ] = None,
    when: Annotated[
        str | None, Option(metavar="SQL", help="Try this condition on the view commits.")
    ] = None,
    branch: options.Branch = None,
    exit_code: Annotated[
        bool, Option("--exit-code", help="Exit with 1 if anything is listed, and 2 on an error.")
    ] = False,
    key: options.Key = None,
    allow_root: options.AllowRoot = None,
    state: options.State = DEFAULT_STATE,
    store: options.Store = None,
    server: options.Server = None,
    form: options.OutputFormat = options.Format.table,
) -> None:
    """List what the rules say of past commits, or of a branch. It notifies nobody.

    Example: rowline alerts --rule shrink --since 2026-03-01
    """
    from rowline.questions.asking import ask
    from rowline.questions.lineage import Alerts, alerts_of

    question = {"table": table, "since": since, "rule": rule, "when": when, "branch": branch}
    where = {"allow_root": allow_root, "state": state, "store": store, "server": server}
    try:
        with (
            spinner("Checking"),
            ask(
                Alerts, {**question, **where, "key": key}, settings=command_settings(context)
            ) as answer,
        ):
            found, notices = alerts_of(answer), answer.ending().notices
    except RowlineError as error:
        if not exit_code:
            raise
        print_notice(str(error))
        raise typer.Exit(2) from None
    if form is options.Format.jsonl:
        write_json(found)
    elif found:
        typer.echo("\n".join(map(printable, _lines(found))))
    else:
        typer.echo("No rule fired, and none was undecided.", err=True)
    for notice in notices:
        print_notice(notice)
    raise typer.Exit(int(exit_code and bool(found)))


def _lines(found: "list[Alert]") -> Iterator[str]:
    """A cause that leaves many commits undecided is shown once, so that it buries no alert."""
    causes = Counter((e.rule, e.table, e.message) for e in found if e.status == "undecided")
    for each in found:
        state = ""
        if each.status == "undecided":
            if not (count := causes.pop((each.rule, each.table, each.message), 0)):
                continue
            later = f", as for {counted(count - 1, 'later commit')}" if count > 1 else ""
            state = f"undecided{later}: "
        time = display_time(each.committed_at)
        yield f"{each.rule}  {each.table}  version {each.version}  {time}"
        yield f"    {state}{each.message}"
        if each.run:
            yield f"    by {each.job or 'a job'}, run {each.run}"
        if each.status == "fired":
            yield f"    next: {each.command}"
