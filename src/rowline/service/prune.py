"""Removing old history from the store and the evidence folder, on request or every hour."""

import threading
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

import structlog

from rowline._core.errors import RowlineError, safe_message
from rowline._core.redaction import redact_url
from rowline._core.text import first_of
from rowline._core.times import DAY, from_millis, now_millis
from rowline.service.options import MAX_DAYS, StateOptions

PERIOD_SECONDS = 3600.0

log = structlog.get_logger()


@dataclass(frozen=True)
class Pruned:
    """What was removed. A count is None if there is no store, or no evidence folder."""

    before: datetime
    events: int | None = None
    events_kept: int | None = None
    """The events before that time which later answers still need."""
    evidence_records: int | None = None
    held: Sequence[str] = ()
    """A sentence for each table whose evidence stays, since --capture-days promises its values."""
    problems: Sequence[str] = ()


def prune(
    days: float,
    options: StateOptions,
    *,
    dry_run: bool = False,
    must_exist: bool = True,
    should_stop: Callable[[], bool] = lambda: False,
) -> Pruned:
    """With `must_exist`, a mistyped place is an error, and does not pass for nothing to remove."""
    from rowline.evidence import prune as evidence
    from rowline.evidence.folder import EvidenceFolder, evidence_location
    from rowline.store.pruning.prune import Pruning
    from rowline.store.store import store_location, store_url

    if not 0 <= days <= MAX_DAYS:
        raise RowlineError(f"give a number of days from 0 to {MAX_DAYS}, not {days}")
    before = now_millis() - round(days * DAY)
    folder = EvidenceFolder(evidence_location(options.evidence, options.state))
    store = None if options.store == "none" else store_location(options.store, options.state)
    if isinstance(store, Path) and not store.exists():
        store = None
    has_evidence = folder.exists()
    if must_exist and options.evidence and not has_evidence:
        raise RowlineError(f"there is no evidence in {redact_url(options.evidence)}")
    if must_exist and not (store or has_evidence):
        raise RowlineError(
            f"{options.state} has no store and no evidence; "
            "name them with --state, --store or --evidence"
        )
    done = Pruned(from_millis(before))
    if store:
        landmarks = _last_delivered(options.state)
        events = Pruning(store_url(store), dry_run, should_stop, landmarks).run(before)
        done = replace(done, events=events.events, events_kept=events.kept)
    if has_evidence and not should_stop():
        found = evidence.prune(folder, before, dry_run=dry_run)
        done = replace(done, evidence_records=found.records, held=found.held)
        done = replace(done, problems=found.problems)
    return done


def _last_delivered(state: Path) -> list[str]:
    from rowline.collector.delivery.state import FILE_NAME, DeliveryState

    if not (state / FILE_NAME).exists():
        return []
    with closing(DeliveryState(state)) as delivery:
        return [key.hex() for sink in delivery.totals() for key in delivery.newest_digests(sink, 1)]


@dataclass(frozen=True)
class Retention:
    days: float
    options: StateOptions

    def run(self, stop: threading.Event) -> None:
        """Prune now and then every hour, until `stop` is set."""
        while not stop.is_set():
            try:
                self.once(stop)
            except Exception as error:
                unexpected = not isinstance(error, RowlineError)
                log.error("not_pruned", reason=safe_message(error), exc_info=unexpected)
            stop.wait(PERIOD_SECONDS)

    def once(self, stop: threading.Event) -> None:
        done = prune(self.days, self.options, must_exist=False, should_stop=stop.is_set)
        if done.events or done.evidence_records:
            log.info("pruned", events=done.events, evidence_records=done.evidence_records)
        for reason in done.held:
            log.info("evidence_held", reason=reason)
        if done.problems:
            raise RowlineError(first_of(done.problems))
