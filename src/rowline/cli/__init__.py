"""The `rowline` command. Each command imports what it needs when it runs."""

import gc
import os
import signal
import sys
from collections.abc import Callable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, get_type_hints

import typer

from rowline._core.errors import OUT_OF_MEMORY, RowlineError
from rowline._core.memory import address_limits
from rowline._version import __version__
from rowline.cli import (
    audit,
    check,
    collector,
    dbt,
    demo,
    imports,
    lineage,
    operations,
    tables,
    verbs,
)
from rowline.cli.alerts import alerts
from rowline.cli.backup import backup, restore
from rowline.cli.defaults import apply_settings
from rowline.cli.locate import erase, locate
from rowline.cli.mcp import mcp
from rowline.cli.options import group_options, with_option_groups
from rowline.cli.output import print_notice
from rowline.cli.prune import prune
from rowline.cli.why import why

app = typer.Typer(
    help="Say which run changed which rows of a Delta Lake or Iceberg table.",
    epilog="Options can also come from rowline.yml or ROWLINE_* variables. Try: rowline demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
_PANELS: dict[str, list[Callable[..., None]]] = {
    "Start here": [demo.demo, tables.doctor, tables.log, audit.trace, collector.serve, why],
    "Audit, compare and undo": [
        *(audit.changes, verbs.diff, verbs.blame, verbs.revert, audit.report, audit.verify),
    ],
    "Find and erase a person": [locate, erase],
    "Watch, collect and deliver": [
        *(tables.emit, collector.watch, collector.forward, collector.send),
        *(alerts, dbt.dbt, imports.import_),
    ],
    "Query the lineage store": [
        *(lineage.upstream, lineage.downstream, lineage.impact, lineage.tagged),
        *(lineage.migration_order, lineage.tables, lineage.graph, lineage.sql, mcp),
    ],
    "Operate and maintain": [
        *(check.check, operations.status, operations.flush, operations.resend),
        *(operations.forget, lineage.declare, lineage.rebuild),
        *(prune, backup, restore),
    ],
}
for panel, commands in _PANELS.items():
    for command in commands:
        name = command.__name__.strip("_").replace("_", "-")
        # dbt has a --state too, so everything from dbt's first argument on is passed to it.
        parsing = {"allow_interspersed_args": name != "dbt"}
        app.command(name, rich_help_panel=panel, context_settings=parsing)(
            with_option_groups(command)
        )
app.add_typer(operations.dlq, name="dlq", rich_help_panel="Operate and maintain")


class LogLevel(StrEnum):
    debug = "debug"
    info = "info"
    warning = "warning"
    error = "error"


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"rowline {__version__}")
        raise typer.Exit


@app.callback()
def _prepare(
    context: typer.Context,
    config: Annotated[
        Path | None,
        typer.Option(
            envvar="ROWLINE_CONFIG", help="The settings file.", show_default="rowline.yml"
        ),
    ] = None,
    log_level: Annotated[
        LogLevel | None,
        typer.Option(help="The lowest level to log.", show_default="info", case_sensitive=False),
    ] = None,
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    from rowline._core import logs

    try:
        defaults = apply_settings(context, config)
    except RowlineError as error:
        # Lineage must not stop the user's job. It goes on with the settings that are valid.
        if context.invoked_subcommand != "dbt":
            raise
        print_notice(str(error))
        defaults = {}
    logs.configure(log_level or defaults.get("log_level", LogLevel.info))


def parse_watch(arguments: Sequence[str], **defaults: object) -> dict[str, Any]:
    """Parse a command line into `collector.watch`'s arguments. `defaults` override settings."""
    root: Any = typer.main.get_command(app)
    context = root.context_class(root)
    context.invoked_subcommand = "watch"
    apply_settings(context, None)["watch"].update(defaults)
    try:
        parsed = root.commands["watch"].make_context("watch", list(arguments), context).params
    except Exception as error:
        message = getattr(error, "format_message", error.__str__)()
        raise RowlineError(f"rowline watch: {message}") from None
    # Some releases of typer make a Path only when they call the command.
    types = get_type_hints(with_option_groups(collector.watch))
    paths = (name for name, kind in types.items() if kind in (Path, Path | None))
    parsed |= {name: Path(parsed[name]) for name in paths if parsed[name]}
    return group_options(collector.watch, parsed)


def main() -> None:
    # By default, Python looks for cycles after every 700 new objects, and imports make very many.
    gc.set_threshold(20_000)
    if address_limits():
        # Arrow's own allocator reserves 1 GB at once, which would leave little for anything else.
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    try:
        try:
            app()
        finally:
            sys.stdout.flush()
    except RowlineError as error:
        _fail(str(error))
    except MemoryError:
        _fail(OUT_OF_MEMORY)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except OSError as error:
        # Python flushes stdout again as it exits, and would complain a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            sys.exit(1)
        _fail(str(error))


def _fail(message: str) -> None:
    print_notice(message)
    sys.exit(1)
