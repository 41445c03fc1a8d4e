"""The commands that look after queued events: status, flush, resend, forget and dlq."""

import sys
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rowline._core.errors import RowlineError
from rowline._core.settings import DEFAULT_STATE
from rowline.cli.collector import interrupt_on_sigterm
from rowline.cli.defaults import command_settings
from rowline.cli.lineage import StoreOptions, _path_or_name
from rowline.cli.options import Cursors, Format, MaskSql, OutputFormat, Queue, Sink, State, Store
from rowline.cli.output import print_records
from rowline.cli.progress import spinner
from rowline.service.options import DeliveryOptions

if TYPE_CHECKING:
    from rowline.collector.delivery.state import DeliveryState


dlq = typer.Typer(
    help="Look at, replay or drop the events that a sink would not take.",
    epilog="Example: rowline dlq list",
    no_args_is_help=True,
)


def _open_delivery_state(state: Path) -> "closing[DeliveryState]":
    from rowline.collector.delivery.state import FILE_NAME, DeliveryState

    if not (state / FILE_NAME).exists():
        raise RowlineError(f"no collector has run in {state}; give its folder with --state")
    return closing(DeliveryState(state))


def status(
    options: DeliveryOptions,
    cursors: Cursors = None,
    store: Store = None,
    form: OutputFormat = Format.table,
) -> None:
    """Show how far behind each sink and each watched table is, and what the store lacks.

    Example: rowline status --format jsonl
    """
    from rowline.service.status import existing_store, sink_statuses, table_statuses

    with existing_store(options.state, store) as contents:
        sinks, queued = sink_statuses(options, contents)
        tables = table_statuses(options.state, cursors, contents)
    print_records(sinks, form, empty=f"No sinks yet; {queued} events are queued.")
    if tables:
        if form is Format.table:
            print()
        print_records(tables, form, empty="")
    if any(each["lag"] is None for each in sinks):
        raise RowlineError("the queue cannot be reached, so the lag is unknown")


def flush(
    context: typer.Context,
    sink: Sink = None,
    state: State = DEFAULT_STATE,
    instead_of: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Send the events that wait for this other sink."),
    ] = None,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="How long to wait for a sink that is stuck.")
    ] = 30,
) -> None:
    """Send the events that Python, Airflow and dbt runs could not send.

    Example: rowline flush --sink http://localhost:5050
    """
    from rowline._runs.settings import run_settings
    from rowline.service.flush import flush

    settings = command_settings(context, sink=sink, state=state, timeout=timeout)
    flush(run_settings(settings), instead_of)


def resend(
    location: StoreOptions,
    tables: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[TABLE]...", help="Only runs that name these tables.", show_default="all"
        ),
    ] = None,
    sink: Annotated[
        list[str] | None, typer.Option(metavar="URL", help="The one sink that gets the events.")
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Only runs with an event since then (UTC if no zone)."),
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Only runs with an event up to then.")
    ] = None,
    mask_sql: MaskSql = False,
) -> None:
    """Send the store's events to a sink that lost them, or that was added later.

    Example: rowline resend --since 2026-03-01 --sink marquez+http://localhost:5000
    """
    from rowline.service.resend import resend

    interrupt_on_sigterm()
    with location.open() as store, spinner("Resending"):
        named = [_path_or_name(store, table) for table in tables or ()]
        resend(store, sink or [], named, since, until, mask_sql=mask_sql)


def forget(
    name: Annotated[str, typer.Argument(help="The sink's name in `rowline status`.")],
    state: State = DEFAULT_STATE,
    queue: Queue = None,
) -> None:
    """Stop keeping events for a sink that is gone for good.

    Example: rowline forget http://old-catalog:5000
    """
    from rowline.collector.delivery.collector import Collector
    from rowline.service.missing_events import MissingEvents

    with Collector.existing(state, queue) as collector:
        collector.forget(name)
    MissingEvents(state, name).clear()


@dlq.command("list", epilog="Example: rowline dlq list --format jsonl")
def list_letters(state: State = DEFAULT_STATE, form: OutputFormat = Format.table) -> None:
    """List the dead letters, oldest first."""
    with _open_delivery_state(state) as delivery:
        records = (letter._asdict() for letter in delivery.dead_letters())
        print_records(records, form, empty="No dead letters.")


@dlq.command(epilog="Example: rowline dlq show 3 > event.json")
def show(
    letter: Annotated[int, typer.Argument(metavar="ID")], state: State = DEFAULT_STATE
) -> None:
    """Print a dead letter's event as it was received."""
    with _open_delivery_state(state) as delivery:
        sys.stdout.buffer.write(delivery.dead_letter_event(letter) + b"\n")


@dlq.command(epilog="Example: rowline dlq replay --sink http://localhost:5000")
def replay(
    letters: Annotated[
        list[int] | None, typer.Argument(metavar="[ID]...", show_default="all")
    ] = None,
    sink: Sink = None,
    state: State = DEFAULT_STATE,
) -> None:
    """Send dead letters to their sinks again, and remove those that are taken."""
    import structlog

    from rowline.collector.delivery.replay import replay as replay_letters

    with _open_delivery_state(state) as delivery:
        count = replay_letters(delivery, sink or [], set(letters or ()))
    structlog.get_logger().info("replayed", events=count)


@dlq.command(epilog="Example: rowline dlq drop 3 4")
def drop(
    letters: Annotated[list[int], typer.Argument(metavar="ID...")], state: State = DEFAULT_STATE
) -> None:
    """Delete dead letters for good."""
    with _open_delivery_state(state) as delivery:
        # This raises for an unknown id, before anything is deleted.
        for letter in letters:
            delivery.dead_letter_event(letter)
        for letter in letters:
            delivery.drop_dead_letter(letter)
