"""Reading the queue for one sink, delivering its events, and committing its cursor."""

import threading
import time
from collections.abc import Collection, Hashable, Sequence
from contextlib import closing, suppress
from pathlib import Path

import structlog

from rowline._core.errors import RowlineError, SinkError
from rowline._core.text import storable
from rowline.collector.delivery.buffer import BufferedEvent, OrderedBuffer
from rowline.collector.delivery.retry import Backoff, RetrySender, StoppedError
from rowline.collector.delivery.routes import Route
from rowline.collector.delivery.state import DeliveryState, Outcomes
from rowline.collector.queues import READ_EVENTS, Queue, QueueReader, QueueRecord, ReassignedError
from rowline.collector.sinks import BatchSink, DeduplicatingSink, SelectiveSink
from rowline.facets.envelope import EnvelopeError, digest, read_envelope

# There are more workers than concurrent sends, so that those waiting to retry hold up no others.
_WORKERS = 32
_CHECKPOINT_SECONDS = 0.1
_REFRESH_PROBLEM_SECONDS = 2.0
_DRAIN_SECONDS = 5.0
_IN_FLIGHT_SECONDS = 10.0
# One send can be many requests, or a large transaction, so it may outlast the sink's timeout.
_TIMEOUTS_PER_SEND = 10

log = structlog.get_logger()


class Forwarder:
    """Delivers to one sink in a thread until drained. After a failure it restarts at the cursor."""

    def __init__(self, route: Route, queue: Queue, folder: Path, backoff: Backoff) -> None:
        self.route = route
        self._queue = queue
        self._folder = folder
        self._backoff = backoff
        self._draining = threading.Event()
        self._loop: _DeliveryLoop | None = None
        self._failure: str | None = None
        self._thread = threading.Thread(target=self._run, name="delivery", daemon=True)
        self._thread.start()

    @property
    def problem(self) -> str | None:
        """Why nothing is being delivered, or None if delivery works."""
        current = self._loop
        return current.problem if current and current.has_read else self._failure

    @property
    def may_be_working(self) -> bool:
        """Whether a send that is overdue has not failed, and may yet succeed."""
        current = self._loop
        return bool(current and current.has_read and current.may_be_working)

    def drain(self) -> None:
        self._draining.set()

    def join(self) -> None:
        self._thread.join(_DRAIN_SECONDS + _IN_FLIGHT_SECONDS + 10)

    def _run(self) -> None:
        failures = 0
        while not self._draining.is_set():
            started = time.monotonic()
            try:
                with (
                    closing(DeliveryState(self._folder)) as state,
                    closing(self._queue.reader(self.route.name)) as reader,
                ):
                    while not self._draining.is_set():
                        self._loop = _DeliveryLoop(self.route, reader, state, self._backoff)
                        with suppress(ReassignedError):
                            self._loop.run(self._draining)
                        self._failure = None
            except Exception as error:
                self._report_failure(error)
                failures = failures + 1 if time.monotonic() - started < 60 else 1
                delay = self._backoff.delay(failures + 2, self._backoff.longest_pause / 2)
                self._draining.wait(delay)

    def _report_failure(self, error: Exception) -> None:
        expected = isinstance(error, RowlineError)
        failure = str(error) if expected else f"delivery raised {type(error).__name__}"
        self._loop, self._failure = None, failure
        log.error("delivery_failed", sink=self.route.name, reason=failure, exc_info=not expected)
        with suppress(RowlineError), closing(DeliveryState(self._folder)) as state:
            state.record(self.route.name, Outcomes(), failure)


class _DeliveryLoop:
    """Delivers from the committed cursor, until drained or the partitions are reassigned."""

    def __init__(
        self, route: Route, reader: QueueReader, state: DeliveryState, backoff: Backoff
    ) -> None:
        self._route = route
        self._reader = reader
        self._state = state
        self._batched = isinstance(route.sink, BatchSink)
        self._gets_repeats = isinstance(route.sink, DeduplicatingSink)
        self._wants = route.sink.wants if isinstance(route.sink, SelectiveSink) else None
        self._repeats: set[bytes] = set()  # sent again, and already counted as duplicates
        self._buffer = OrderedBuffer()
        self._lock = threading.Lock()
        self._outcomes = Outcomes()
        self._unsaved_digests: set[bytes] = set()
        self._saved_problem: str | None = None
        self._refresh_at = time.monotonic() + _REFRESH_PROBLEM_SECONDS
        self._refreshed = False
        self._outcomes_saved = True
        self._worker_error: Exception | None = None
        self._overdue_after = route.timeout + backoff.canary_wait
        self._progressed_at = time.monotonic()
        self._sender = RetrySender(route, backoff)
        self.has_read = False

    @property
    def problem(self) -> str | None:
        """Why the sink is paused, or that it hangs. A hung send raises nothing to pause it."""
        if self._sender.problem or not self._is_overdue():
            return self._sender.problem
        return f"no reply for more than {self._route.timeout:g} s"

    @property
    def may_be_working(self) -> bool:
        failed = self._sender.problem or self._sender.has_timed_out
        return not failed and self._silent_seconds() < _TIMEOUTS_PER_SEND * self._overdue_after

    def _is_overdue(self) -> bool:
        return self._silent_seconds() > self._overdue_after

    def _silent_seconds(self) -> float:
        """For how long events have waited without the sink taking or refusing any."""
        if not self._buffer.waiting:
            return 0
        return time.monotonic() - max(self._progressed_at, self._sender.accepted_at)

    def run(self, draining: threading.Event) -> None:
        self._reader.rewind()
        workers = [
            threading.Thread(target=self._send_ready_events, name="sink", daemon=True)
            for _ in range(1 if self._batched else _WORKERS)
        ]
        for worker in workers:
            worker.start()
        try:
            self._read_queue(draining)
        finally:
            self._buffer.close()
            self._sender.stop()
            hung = draining.is_set() and self._is_overdue()
            deadline = time.monotonic() + (0 if hung else _IN_FLIGHT_SECONDS)
            for worker in workers:
                worker.join(max(0, deadline - time.monotonic()))
            self._checkpoint()

    def _read_queue(self, draining: threading.Event) -> None:
        checkpoint_at, stop_at = 0.0, None
        while True:
            if self._worker_error:
                raise self._worker_error
            drained = draining.is_set() and not self._buffer.waiting
            wanted = self._buffer.has_room()
            records = self._reader.read(wanted=wanted)
            if records:
                self._add_to_buffer(records)
                self.has_read = True
            elif not wanted:
                time.sleep(_CHECKPOINT_SECONDS / 5)
            now = time.monotonic()
            if now >= checkpoint_at:
                self._checkpoint()
                # On a slow disk, fewer and larger checkpoints leave most of the time for reading.
                took = time.monotonic() - now
                checkpoint_at = now + took + min(max(_CHECKPOINT_SECONDS, 5 * took), 1)
            if draining.is_set():
                stop_at = stop_at or now + _DRAIN_SECONDS
                if (drained and wanted and not records) or self.problem or now > stop_at:
                    return

    def _add_to_buffer(self, records: list[QueueRecord]) -> None:
        if self._route.mask_sql:  # for what was queued earlier, or by another process
            records = [x._replace(event=x.event and self._route.as_sent(x.event)) for x in records]
        digests = [digest(record.event or b"") for record in records]
        seen = self._state.seen(self._route.name, digests)
        entries = []
        for record, key in zip(records, digests, strict=True):
            subjects = self._subjects_or_skip(record, key, seen)
            if subjects is None:
                record, subjects = record._replace(event=None), ()
            entries.append((record, key, subjects))
        if not self._buffer.waiting:
            self._progressed_at = time.monotonic()
        self._buffer.add(entries)

    def _subjects_or_skip(
        self, record: QueueRecord, key: bytes, seen: set[bytes]
    ) -> Collection[Hashable] | None:
        """The subjects that order the event. If it is to be skipped, count why and return None."""
        self._outcomes.lost += record.lost
        if record.event is None:
            return None
        if key in seen or key in self._unsaved_digests:
            self._outcomes.duplicates += 1
            if not self._gets_repeats or key in self._unsaved_digests or key in self._repeats:
                return None
            self._repeats.add(key)
            return ()
        if self._wants and not self._wants(record.event):
            self._outcomes.filtered += 1
            return None
        try:
            envelope = read_envelope(record.event)
        except EnvelopeError as error:
            # Intake checks events, so another producer must have written this to the topic.
            self._unsaved_digests.add(key)
            self._add_dead_letter(record.event, key, str(error))
            return None
        if not self._route.filter.admits(envelope):
            self._outcomes.filtered += 1
            return None
        self._unsaved_digests.add(key)
        return () if self._batched else tuple(envelope.subjects)

    def _send_ready_events(self) -> None:
        try:
            while entries := self._buffer.take(READ_EVENTS if self._batched else 1):
                for sent, failure in self._sender.deliver(entries, [e.event for e in entries]):
                    self._finish(sent, failure)
        except StoppedError:
            pass
        except Exception as error:
            # This worker's event would never be marked done, so the loop has to restart.
            self._worker_error = error

    def _finish(self, entries: Sequence[BufferedEvent], failure: SinkError | None) -> None:
        if failure:
            self._add_dead_letter(entries[0].event, entries[0].digest, str(failure))
        else:
            digests = [entry.digest for entry in entries if entry.digest not in self._repeats]
            with self._lock:
                self._outcomes.delivered += digests
        self._repeats.difference_update([entry.digest for entry in entries])
        self._progressed_at = time.monotonic()
        self._buffer.mark_done(*entries)

    def _add_dead_letter(self, event: bytes, key: bytes, reason: str) -> None:
        # SQLite cannot store a lone surrogate, and a sink's message may quote one.
        reason = storable(reason)
        log.warning("dead_letter", sink=self._route.name, reason=reason)
        with self._lock:
            self._outcomes.dead_letters.append((key, reason, event))

    def _checkpoint(self) -> None:
        # Take the cursor first, so that the outcomes include every event that it has passed.
        cursor = self._buffer.advance()
        with self._lock:
            outcomes, self._outcomes = self._outcomes, Outcomes()
        problem = self.problem
        if problem and not (self._sender.problem or self._saved_problem):
            log.warning("sink_not_answering", sink=self._route.name, reason=problem)
        if time.monotonic() > self._refresh_at and (problem or not self._refreshed):
            # Force a write, since an earlier loop or another process may have saved its problem.
            self._refresh_at = time.monotonic() + _REFRESH_PROBLEM_SECONDS
            self._refreshed, self._saved_problem = True, ""
        if outcomes != Outcomes() or problem != self._saved_problem:
            # If this fails, no later checkpoint may move the cursor past the unsaved dead letters.
            all_saved, self._outcomes_saved = self._outcomes_saved, False
            self._state.record(self._route.name, outcomes, problem)
            self._outcomes_saved, self._saved_problem = all_saved, problem
            self._unsaved_digests.difference_update(outcomes.digests())
        if cursor and self._outcomes_saved:
            self._reader.commit(cursor)
