"""A collector with its sinks, and the store and the watcher that may run beside it."""

import platform
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import structlog

from rowline._core.errors import RowlineError
from rowline._core.text import hash_key
from rowline.collector.delivery.collector import DEFAULT_MAX_QUEUE_BYTES, Collector
from rowline.rules.rule import RuleSet
from rowline.service.options import CollectorOptions, StateOptions
from rowline.service.prune import Retention
from rowline.watch.options import WatchOptions

if TYPE_CHECKING:
    from rowline.service.alerting import Alerting
    from rowline.service.store_repair import StoreRepair
    from rowline.store.store import Store
    from rowline.watch.cursors import WatchStatus
    from rowline.watch.watcher import Watcher

log = structlog.get_logger()


class Pipeline(NamedTuple):
    collector: Collector
    sinks: Sequence[str]
    store: "Store | None" = None
    watcher: "Watcher | None" = None
    repair: "StoreRepair | None" = None
    retention: Retention | None = None
    alerting: "Alerting | None" = None
    watch_statuses: "Callable[[str | None], Sequence[WatchStatus]]" = lambda _: []
    """Of the table at a location, or of all. Other processes with the same cursors count too."""

    @contextmanager
    def running(self, stop: threading.Event) -> Iterator[list[str]]:
        """Deliver and watch in the background, and yield the sinks' names.

        If the watcher cannot go on, it sets `stop`, and its error is raised on leaving the block.
        """
        with self.collector.forwarding(self.sinks) as forwarders, ThreadPoolExecutor(1) as pool:
            watching = self.watcher and pool.submit(self.watcher.run, stop)
            if watching:
                watching.add_done_callback(lambda _: stop.set())
            for chore in [e.run for e in (self.repair, self.retention, self.alerting) if e]:
                # A daemon, so that a store or a table that hangs cannot keep us from stopping.
                threading.Thread(target=chore, args=[stop], daemon=True).start()
            try:
                yield [each.route.name for each in forwarders]
            finally:
                stop.set()
            if watching:
                watching.result()


@contextmanager
def open_pipeline(
    options: CollectorOptions,
    paths: Sequence[str],
    watching: WatchOptions,
    max_queue_bytes: int = DEFAULT_MAX_QUEUE_BYTES,
    rules: RuleSet | None = None,
) -> Iterator[Pipeline]:
    """There is a watcher if there are `paths`, and a store unless that is set to "none"."""
    with ExitStack() as stack:
        store = watcher = repair = alerting = None
        if options.store != "none":
            from rowline.store.store import Store, store_location

            store = stack.enter_context(Store(store_location(options.store, options.state)))
        collector = Collector(
            options.state, options.queue, max_queue_bytes=max_queue_bytes, mask_sql=options.mask_sql
        )
        stack.enter_context(collector)
        if paths:
            from rowline.watch.setup import open_watcher

            watcher = stack.enter_context(
                open_watcher(paths, watching, collector.put, options.state)
            )
        store_sink = [_store_sink(store, shared_queue=bool(options.queue))] if store else []
        for url in store_sink:
            from rowline.service.store_repair import StoreRepair

            repair = StoreRepair(url, collector, watcher, options.state)
            stack.callback(repair.close)
            repair.check()
        places = StateOptions(options.state, options.store, watching.evidence)
        retention = Retention(options.keep_days, places) if options.keep_days else None
        sinks = [*options.sink, *store_sink]
        if rules and store and (rules.rules or rules.destinations):
            from rowline.service.alerting import Alerting, refuse_bad_destination

            for destination in rules.destinations:
                refuse_bad_destination(destination)
                sinks.append(destination.sink)
            if rules.rules:
                alerting = Alerting(store_sink[0], rules.rules, options, collector, watcher)
                stack.callback(alerting.close)
        elif rules and rules.rules:
            log.warning("rules_not_checked", reason="they need a store, and this process has none")
        statuses = partial(_watch_statuses, options.state, watching.cursors)
        yield Pipeline(collector, sinks, store, watcher, repair, retention, alerting, statuses)


def _watch_statuses(state: Path, url: str | None, root: str | None) -> "list[WatchStatus]":
    from rowline.watch.cursors import existing_cursors

    with existing_cursors(state, url) as cursors:
        keys = (
            {each.key for each in cursors.load() if each.root == root} if cursors and root else ()
        )
        return [x for x in (cursors.statuses() if cursors else ()) if not root or x.key in keys]


def _store_sink(store: "Store", *, shared_queue: bool) -> str:
    """Create the store's tables, and return the URL under which a collector delivers to it."""
    from rowline.store.database import NewerStoreError

    try:
        store.create()
    except NewerStoreError:
        raise
    except RowlineError as error:
        # Events must be accepted all the same. They wait in the queue.
        log.warning("store_unavailable", reason=str(error))
    name = "store"
    if shared_queue and store.url.startswith("sqlite:"):
        # Servers with one sink name share a Kafka topic, so each file would get only some events.
        name += "-" + hash_key(platform.node(), store.url)[:8]
    return f"{store.url}{'&' if '?' in store.url else '?'}name={name}"
