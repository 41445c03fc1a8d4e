"""Events go to disk first, and from there to their sinks.

Each sink has a folder of its own, STATE/outbox/DIGEST, which is a collector's state folder. So
events only ever reach the sink that they were meant for, whatever a later run's settings are.
"""

import json
import os
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import msgspec

from rowline._core.address import Address
from rowline._core.errors import RowlineError, safe_message
from rowline._core.worker import Worker, log
from rowline._runs.settings import UNKNOWN_SINK, RunSettings
from rowline.collector.delivery.collector import Collector, SinkStatus
from rowline.collector.delivery.outboxes import fallback, outbox_folder, outbox_folders
from rowline.collector.delivery.state import FILE_NAME as DELIVERY_STATE_FILE
from rowline.collector.delivery.state import DeliveryState
from rowline.collector.queues.embedded import EmbeddedQueue
from rowline.facets.events import Json
from rowline.facets.masking import with_sql_masked

_MAX_BYTES = 10**9
_STUCK_SECONDS = 1.0
_DELIVERY_LOCKS: dict[Path, threading.Lock] = {}


def sink_name(url: str) -> str:
    try:
        return Address(url).name
    except RowlineError:
        # Events wait until the URL is corrected. It may hold a secret, so it is not used here.
        return UNKNOWN_SINK


class Outbox:
    """Nothing here raises, or waits past its deadline, which is a `time.monotonic()`."""

    def __init__(self, settings: RunSettings, worker: Worker) -> None:
        self._sinks = {sink_name(url): url for url in settings.sinks}
        if len(self._sinks) < len(set(settings.sinks)):
            log.warning("rowline: two sinks share a name, so only the last is used; add name=NAME")
        self._states = [settings.state]
        self._worker, self._mask_sql = worker, settings.mask_sql
        self._writer: threading.Thread | None = None
        self._lock = threading.Lock()

    def put(self, events: Sequence[Json], deadline: float) -> None:
        """Make the events durable, in order."""
        # If another process has locked the queue, the job goes on, and joins this thread at exit.
        with self._lock:
            writer = threading.Thread(target=self._write, args=[events, self._writer], daemon=False)
            writer.start()
            self._writer = writer
        writer.join(max(0, deadline - time.monotonic()))

    def _write(self, events: Sequence[Json], previous: threading.Thread | None) -> None:
        if previous:
            previous.join()
        try:
            encoded = list(map(_encode, events))
            encoded = list(map(with_sql_masked, encoded)) if self._mask_sql else encoded
            for name in self._sinks if encoded else ():
                self._store(name, encoded)
        except Exception as error:
            log.error("rowline: events could not be stored, and are lost: %s", safe_message(error))

    def _store(self, name: str, events: Sequence[bytes]) -> None:
        """Queue events in the state folder, else in its fallback, else in a new temporary one."""
        while True:
            try:
                return _enqueue(self._states[-1], name, events)
            except RowlineError as error:
                if len(self._states) > 2:
                    raise
                first_failure = len(self._states) == 1
                other = fallback(self._states[0], create=True) if first_failure else None
                self._states.append(other or Path(tempfile.mkdtemp(prefix="rowline-")))
                log.warning("rowline: %s; using %s instead", error, self._states[-1])

    def send_in_background(self) -> None:
        """Start to deliver the queued events, and return at once."""
        for name, url in self._sinks.items():
            self._worker.call(
                _deliver_unless_busy, outbox_folder(self._states[-1], name), url, self._mask_sql
            )

    def send(self, deadline: float) -> bool:
        """Deliver the queued events, earlier runs' too. Returns whether all were delivered."""
        if self._writer:
            self._writer.join(max(0, deadline - time.monotonic()))
            if self._writer.is_alive():
                log.warning(
                    "rowline: %s is busy; events wait there for the next run", self._states[-1]
                )
                return False
        other = fallback(self._states[0], create=False)
        states = dict.fromkeys(filter(None, [*self._states, other]))
        calls = [
            (
                name,
                state,
                self._worker.call(_deliver, outbox_folder(state, name), url, self._mask_sql),
            )
            for name, url in self._sinks.items()
            for state in states
            if os.path.isdir(outbox_folder(state, name))
        ]
        sent = True
        for name, state, call in calls:
            try:
                for warning in call.results(deadline):
                    log.warning("rowline: %s", warning)
            except RowlineError as error:
                sent = False
                log.warning(
                    "rowline: events for %s wait in %s for the next run, or `rowline flush`: %s",
                    *(name, state, error),
                )
        return sent


def _encode(event: Json) -> bytes:
    try:
        return msgspec.json.encode(event)
    except UnicodeEncodeError:  # a file's name that is not UTF-8
        return json.dumps(event).encode()


def _enqueue(state: Path, name: str, events: Sequence[bytes]) -> None:
    with closing(EmbeddedQueue(outbox_folder(state, name), _MAX_BYTES)) as queue:
        if not queue.sinks():
            queue.register([name])
        queue.put(events)


def _deliver_unless_busy(folder: Path, url: str, mask_sql: bool) -> Iterator[str]:
    lock = _DELIVERY_LOCKS.setdefault(folder, threading.Lock())
    if lock.acquire(blocking=False):
        try:
            yield from _deliver(folder, url, mask_sql)
        finally:
            lock.release()


def _deliver(folder: Path, url: str, mask_sql: bool) -> Iterator[str]:
    with Collector(folder, mask_sql=mask_sql) as collector:
        collector.forward([url], stuck_timeout=_STUCK_SECONDS)
    yield from dead_letter_warnings(folder)


def dead_letter_warnings(folder: Path) -> list[str]:
    if not (folder / DELIVERY_STATE_FILE).exists():
        return []
    with closing(DeliveryState(folder)) as delivery_state:
        return [
            f"{name} has refused {totals.dead_letters} events; "
            f"see `rowline dlq list --state {folder}`"
            for name, totals in delivery_state.totals().items()
            if totals.dead_letters
        ]


def outbox_statuses(state: Path) -> list[tuple[Path, SinkStatus]]:
    """Each sink's outbox, with its status, in a state folder and in its fallback."""
    statuses = []
    for folder in outbox_folders(state):
        with Collector(folder) as collector:
            statuses += [(folder, status) for status in collector.status()]
    return statuses
