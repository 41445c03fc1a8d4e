"""How far behind each sink and each watched table is."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import structlog

from rowline._core.address import Address
from rowline._core.errors import RowlineError
from rowline._core.text import first_of
from rowline._core.times import now_millis
from rowline._runs.outbox import outbox_statuses
from rowline.collector.delivery.collector import Collector, SinkStatus
from rowline.facets.events import Json
from rowline.service.missing_events import MissingEvents
from rowline.service.options import DeliveryOptions
from rowline.store.contents import StoreContents
from rowline.store.records import Gap, Node
from rowline.store.store import FILE_NAME as STORE_FILE
from rowline.store.store import store_location, store_url
from rowline.watch.cursors import existing_cursors

_UNSERVED = (
    "nothing delivers to this sink; start a collector with it, "
    "or run `rowline forget` if it is gone for good"
)
_OLDER_STORE = (
    "the store lacks the last event that it took, so it was replaced by an older or an empty one; "
    "`rowline serve` and `rowline watch` refill it from the queue and the tables"
)


@contextmanager
def existing_store(state: Path, url: str | None) -> Iterator[StoreContents | None]:
    """Gives None if there is no store, or with a warning if it cannot be reached."""
    if url == "none" or not (url or (state / STORE_FILE).exists()):
        yield None
        return
    with closing(StoreContents(store_url(store_location(url, state)))) as store:
        try:
            store.newest_event()
            is_reachable = True
        except RowlineError as error:
            structlog.get_logger().warning("gaps_unknown", reason=str(error))
            is_reachable = False
        yield store if is_reachable else None


def sink_statuses(
    options: DeliveryOptions, store: StoreContents | None = None
) -> tuple[list[Json], int]:
    """A record for each sink of the queue, and for each outbox that holds events.

    The number is how many events the queue holds if it has no sink yet, and otherwise 0.
    """
    outboxes = [status for _, status in outbox_statuses(options.state)]
    records = [_record(s, "outbox") for s in outboxes if s.lag or s.totals.dead_letters]
    if outboxes and not Collector.exists(options.state, options.queue):
        return records, 0
    with Collector.existing(options.state, options.queue) as collector:
        configured = [Address(url).name for url in options.sink]
        statuses = _note_unserved(collector, collector.status(configured), configured)
        statuses = [_note_missing(each, collector, options.state, store) for each in statuses]
        backlog = 0 if statuses else collector.queued_count()
    return [_record(s, "queue") for s in statuses] + records, backlog


def _note_unserved(
    collector: Collector, statuses: list[SinkStatus], configured: Collection[str]
) -> list[SinkStatus]:
    """Give a problem to each sink that the collector runs without, or that left the settings.

    Between two runs with `--once` no sink has a reader, and that alone is no problem.
    """
    if any(each.lag is None for each in statuses):
        return statuses
    try:
        served = {each.sink for each in statuses if collector.queue.has_reader(each.sink)}
    except RowlineError as error:
        structlog.get_logger().warning("forwarders_unknown", reason=str(error))
        return statuses

    def noted(status: SinkStatus) -> SinkStatus:
        has_left = status.lag and status.sink not in configured
        if status.sink in served or not (served or has_left):
            return status
        last = f"; its last problem was: {status.totals.problem}" if status.totals.problem else ""
        return status._replace(totals=status.totals._replace(problem=_UNSERVED + last))

    return list(map(noted, statuses))


def _note_missing(
    status: SinkStatus, collector: Collector, state: Path, store: StoreContents | None
) -> SinkStatus:
    """Give a problem to a store that no longer has the events that it took."""
    missing = MissingEvents(state, status.sink)
    if store:
        missing.drop_returned(store)
    problem = missing.problem()
    if store and status.sink == "store" and not problem:
        last = collector.delivery_state.newest_digests(status.sink, 1)
        problem = _OLDER_STORE if last and not store.events(last) else None
    problem = _joined(status.totals.problem, problem)
    return status._replace(totals=status.totals._replace(problem=problem))


def _record(status: SinkStatus, source: str) -> Json:
    counts = ("delivered", "duplicates", "filtered")
    return {
        "sink": status.sink,
        "source": source,
        "lag": status.lag,
        **{name: getattr(status.totals, name) for name in counts},
        "deadLetters": status.totals.dead_letters,
        "lost": status.totals.lost,
        "problem": status.totals.problem,
    }


def table_statuses(state: Path, url: str | None, store: StoreContents | None = None) -> list[Json]:
    """A record for each watched table, and for each other table that has gaps in the store."""
    with existing_cursors(state, url) as cursors:
        statuses = cursors.statuses() if cursors else []
        watched = cursors.load() if cursors and store else []
    gaps: dict[Node | None, list[Gap]] = defaultdict(list)
    for gap in store.all_gaps() if store else ():
        gaps[gap.table].append(gap)
    nodes = {
        each.key: store.table(each.root, each.cursor.table_id)
        for each in watched
        if store and gaps and each.cursor
    }
    records: list[Json] = [
        {
            "table": each.label,
            "version": each.version,
            "lagSeconds": max(now_millis() - each.caught_up_ms, 0) // 1000,
            "problem": _joined(each.error, _gap_problem(gaps.pop(nodes.get(each.key), []))),
        }
        for each in statuses
        if each.error or not each.is_source
    ]
    for own in gaps.values():
        label = own[0].table.path or own[0].table.name
        records.append(
            {"table": label, "version": None, "lagSeconds": None, "problem": _gap_problem(own)}
        )
    return records


def _gap_problem(gaps: Sequence[Gap]) -> str | None:
    places = [f"between versions {gap.after_version} and {gap.before_version}" for gap in gaps]
    return f"gap in the store: it lacks the commits {first_of(places)}" if gaps else None


def _joined(*problems: str | None) -> str | None:
    return "; ".join(filter(None, problems)) or None
