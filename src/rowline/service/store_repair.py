"""Notices that the store has lost events, and resends them from the queue or the tables."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import dropwhile, takewhile
from pathlib import Path
from typing import TYPE_CHECKING

import structlog

from rowline._core.address import Address
from rowline._core.errors import RowlineError, safe_message
from rowline.collector.delivery.collector import Collector
from rowline.collector.queues.embedded import EmbeddedQueue
from rowline.facets.envelope import digest
from rowline.service.missing_events import MissingEvents
from rowline.store.contents import StoreContents, StoredEvent
from rowline.store.sink import StoreSink
from rowline.watch.refill import GapFiller

if TYPE_CHECKING:
    from rowline.watch.watcher import Watcher

PERIOD_SECONDS = 30.0
_FIRST_PAUSE_SECONDS = 0.5
_PAGE_DIGESTS = 5000

log = structlog.get_logger()


class StoreRepair:
    """Create it before delivery starts, since a new delivery would hide that events were lost."""

    def __init__(
        self, url: str, collector: Collector, watcher: "Watcher | None", state: Path
    ) -> None:
        address = Address(url)
        self._name, self._collector, self._watcher = address.name, collector, watcher
        self._store, self._sink = StoreContents(url), StoreSink(address)
        self._filler = GapFiller(self._store, self._sink.send_batch)
        self._missing = MissingEvents(state, self._name)
        self._last_delivered = collector.delivery_state.newest_digests(self._name, 1)
        self._newest: StoredEvent | None = None
        self._is_repairing = self._missing.count() > 0
        self._failure: str | None = None

    def check(self) -> None:
        """Look for a loss now, since a crash after the first new delivery would hide it."""
        with self._logging_failure():
            self._notice_loss()

    def close(self) -> None:
        self._store.close()
        self._sink.close()

    def run(self, stop: threading.Event) -> None:
        """Repair soon after the start, and then periodically, until `stop` is set."""
        pause = _FIRST_PAUSE_SECONDS
        while not stop.wait(pause):
            with self._logging_failure():
                try:
                    self._repair(stop, wait=True)
                except RowlineError:
                    # The queue and the cursors are closed soon after `stop` is set.
                    if not stop.is_set():
                        raise
            pause = min(2 * pause, PERIOD_SECONDS)

    def once(self, stop: threading.Event) -> None:
        """Repair now. If events still wait for the store, the tables are left for the next run."""
        with self._logging_failure():
            self._repair(stop, wait=False)

    @contextmanager
    def _logging_failure(self) -> Iterator[None]:
        try:
            yield
            self._failure = None
        except Exception as error:
            # Delivery reports a store that is down, so once is enough here.
            if self._failure != safe_message(error):
                self._failure = safe_message(error)
                unexpected = not isinstance(error, RowlineError)
                log.warning("store_not_checked", reason=self._failure, exc_info=unexpected)

    def _notice_loss(self) -> None:
        """If the store has gone back in time, save which events it lacks."""
        store, newest = self._store, self._store.newest_event()
        is_older = len(store.events(self._last_delivered)) < len(self._last_delivered)
        if is_older or (self._newest and store.has_gone_back(self._newest)):
            lost = list(self._lost_digests())
            self._missing.add(lost)
            self._filler.start_again()
            self._is_repairing = True
            log.warning("store_is_older", sink=self._name, events_missing=len(lost))
        self._last_delivered, self._newest = [], newest

    def _repair(self, stop: threading.Event, *, wait: bool) -> None:
        self._notice_loss()
        if self._is_repairing:
            self._resend_from_queue(stop)
        # The cursors are read first, so every event up to them is before the queue's end.
        tables = self._watcher.tables_to_check(self._filler.is_due) if self._watcher else []
        if tables and not self._collector.await_delivery(self._name, stop, wait=wait):
            return
        sent = sum(self._filler.fill(table, stop) for table in tables if not stop.is_set())
        if sent or self._is_repairing:
            self._missing.drop_returned(self._store)
        if self._is_repairing and not stop.is_set():
            self._is_repairing = False
            if problem := self._missing.problem():
                log.error("store_lacks_events", sink=self._name, reason=problem)
        self._notice_loss()

    def _lost_digests(self) -> Iterator[bytes]:
        checked = self._check_delivered()
        if self._store.pruned_before is not None:
            # Older events may have been pruned, so only the newest run of missing ones is certain.
            checked = takewhile(lambda each: not each[1], dropwhile(lambda each: each[1], checked))
        return (key for key, is_stored in checked if not is_stored)

    def _check_delivered(self) -> Iterator[tuple[bytes, bool]]:
        """Each remembered digest, newest first, and whether the store has its event."""
        digests = self._collector.delivery_state.newest_digests(self._name)
        for start in range(0, len(digests), _PAGE_DIGESTS):
            page = digests[start : start + _PAGE_DIGESTS]
            stored = self._store.events(page)
            yield from ((key, key in stored) for key in page)

    def _resend_from_queue(self, stop: threading.Event) -> None:
        """The embedded queue may still hold events that the store has taken, of any producer."""
        queue, count = self._collector.queue, 0
        if not isinstance(queue, EmbeddedQueue):
            return
        for events in takewhile(lambda _: not stop.is_set(), queue.taken_events(self._name)):
            by_digest = {digest(event): event for event in events}
            if missing := self._missing.among(by_digest):
                self._sink.send_batch([by_digest[key] for key in by_digest if key in missing])
                count += len(missing)
        if count:
            log.info("store_refilled_from_queue", sink=self._name, events=count)
