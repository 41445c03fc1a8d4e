"""`rowline check`."""

import os
import sys
from collections.abc import Mapping, Sequence
from typing import Annotated

import typer

from rowline._core.settings import DEFAULT_STATE
from rowline._core.text import printable
from rowline.cli import options
from rowline.cli.defaults import settings_by_command
from rowline.cli.output import print_records
from rowline.cli.progress import spinner
from rowline.service.options import DeliveryOptions


def check(
    context: typer.Context,
    paths: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="PATH",
            help="Tables, folders or prefixes that hold them, or catalogs.",
            show_default="the watch setting",
        ),
    ] = None,
    *,
    _delivery: DeliveryOptions,
    store: options.Store = None,
    cursors: options.Cursors = None,
    evidence: options.Evidence = None,
    include: options.Include = None,
    exclude: options.Exclude = None,
    allow_root: options.AllowRoot = None,
    timeout: Annotated[
        float, typer.Option(min=0.1, max=3600, help="Seconds to wait for all the answers.")
    ] = 30.0,
    form: options.OutputFormat = options.Format.table,
) -> None:
    """Try each sink, queue, store and table root in the settings, and say what to fix.

    It sends no event. The exit status is 1 if anything has a fault.

    Example: rowline check s3://lake --sink marquez+http://localhost:5000
    """
    from rowline.service import check as service

    flags = {
        name.replace("_", "-"): value
        for name, value in context.params.items()
        if (source := context.get_parameter_source(name)) and source.name == "COMMANDLINE"
    }
    by_command = settings_by_command(context, service.SETTINGS)
    setups = [settings | flags for settings in by_command.values()]
    if paths:
        setups = [setup | {"watch": ()} for setup in setups]
        setups.append(by_command["watch"] | by_command["check"] | flags | {"watch": paths})
    if not any("state" in setup for setup in setups):
        setups.append({"state": DEFAULT_STATE})
    setups.append({"rules": context.obj, "rules-store": (by_command["serve"] | flags).get("store")})
    try:
        with spinner("Checking"):
            records, finished = service.check(setups, timeout)
    except KeyboardInterrupt:
        os._exit(130)
    _report(records, form)
    if not finished:
        # Python would wait for the thread pools of whatever still hangs.
        sys.stdout.flush()
        os._exit(1)
    raise typer.Exit(int(any(record["status"] == "fault" for record in records)))


def _report(records: Sequence[Mapping[str, str]], form: options.Format) -> None:
    if form is options.Format.jsonl:
        print_records(records, form, empty="")
        return
    for record in records:
        print(f"{record['status']:<8} {record['kind']} {printable(record['name'])}")
        print(f"{'':<8} {printable(record['detail'])}")
    if not any(record["kind"] in ("sink", "tables") for record in records):
        print("No sink or table root is set; give PATH or --sink, or --config.", file=sys.stderr)
