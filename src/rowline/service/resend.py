"""Delivering the store's events to a sink again."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import structlog

from rowline._core.errors import RowlineError, pruned_notice
from rowline._core.times import parse_time
from rowline.collector.delivery import resend as delivery
from rowline.facets.masking import with_sql_masked
from rowline.store.kept_events import kept_events
from rowline.store.store import Store


def resend(
    store: Store,
    sinks: Sequence[str],
    tables: Sequence[str | Path] = (),
    since: str | None = None,
    until: str | None = None,
    *,
    mask_sql: bool = False,
) -> None:
    """Raises if nothing was sent, so that a mistyped time does not pass for a repair."""
    if len(sinks) != 1:
        raise RowlineError("give the one sink that is to get the events, with --sink URL")
    first = None if since is None else parse_time(since)
    last = None if until is None else parse_time(until, end=True)
    if first and last and first > last:
        raise RowlineError("--since is later than --until")
    if (before := store.pruned_before()) and (first is None or first < before):
        structlog.get_logger().warning("only_some_events_left", reason=pruned_notice(before))
    table_ids = [store.describe(table).node.id for table in tables]
    with closing(kept_events(store.url, table_ids, first, last)) as events:
        totals = delivery.resend(map(with_sql_masked, events) if mask_sql else events, sinks[0])
    if totals.filtered and not totals.delivered:
        raise RowlineError(f"the sink's filter admits none of the {totals.filtered} events")
    if not totals.delivered:
        raise RowlineError("the store keeps no event of those tables and times")
    structlog.get_logger().info("resent", events=totals.delivered, filtered=totals.filtered)
