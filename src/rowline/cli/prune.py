"""`rowline prune`."""

from typing import TYPE_CHECKING, Annotated

import typer

from rowline._core.errors import RowlineError
from rowline._core.text import counted, first_of
from rowline._core.times import display_time, format_time
from rowline.cli.collector import interrupt_on_sigterm
from rowline.cli.options import Format, OutputFormat
from rowline.cli.output import print_notice, write_json
from rowline.cli.progress import spinner
from rowline.service.options import StateOptions

if TYPE_CHECKING:
    from rowline.service.prune import Pruned


def prune(
    older_than: Annotated[
        float, typer.Option(metavar="DAYS", help="Remove the history that is older than this.")
    ],
    options: StateOptions,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count what would go.")] = False,
    form: OutputFormat = Format.table,
) -> None:
    """Remove old events and evidence for good. Today's lineage and the chains stay valid.

    Example: rowline prune --older-than 400 --dry-run
    """
    from rowline.service.prune import prune

    interrupt_on_sigterm()
    with spinner("Counting" if dry_run else "Pruning"):
        done = prune(older_than, options, dry_run=dry_run)
    if form is Format.jsonl:
        counts = {"events": done.events, "eventsKept": done.events_kept}
        counts["evidenceRecords"] = done.evidence_records
        write_json([{"before": format_time(done.before), "dryRun": dry_run, **counts}])
    else:
        _describe(done, "Would remove" if dry_run else "Removed")
    for reason in done.held:
        print_notice(reason)
    if done.problems:
        raise RowlineError(first_of(done.problems))


def _describe(done: "Pruned", verb: str) -> None:
    print(f"Before {display_time(done.before)}:")
    if done.events is not None:
        print(f"{verb} {counted(done.events, 'event')} from the store.")
    if done.events_kept:
        print(f"Today's lineage still needs {counted(done.events_kept, 'event')} of that time.")
    if done.evidence_records is not None:
        print(f"{verb} {counted(done.evidence_records, 'record')} from the evidence folder.")
