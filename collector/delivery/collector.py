"""A queue with its delivery state. Events are put in, and forwarded from there to sinks."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple, Self

import structlog

from rowline._core.address import Address
from rowline._core.errors import RowlineError
from rowline.collector.delivery.forwarder import Forwarder
from rowline.collector.delivery.retry import Backoff
from rowline.collector.delivery.routes import open_routes
from rowline.collector.delivery.state import DeliveryState, Outcomes, SinkTotals
from rowline.collector.queues import READ_BYTES, READ_EVENTS, Queue, lag_of
from rowline.collector.queues.embedded import FILE_NAME, EmbeddedQueue
from rowline.facets.envelope import read_envelope
from rowline.facets.masking import with_sql_masked

DEFAULT_MAX_QUEUE_BYTES = 10 * 10**9
STUCK_SECONDS = 30.0

log = structlog.get_logger()


class SinkStatus(NamedTuple):
    sink: str
    lag: int | None
    """None while the queue cannot be reached."""
    totals: SinkTotals


class StuckSink(NamedTuple):
    sink: str
    problem: str
    lag: int


class Collector:
    """The queue in a state folder, or the Kafka topic that `queue` names."""

    def __init__(
        self,
        state: str | Path,
        queue: str | None = None,
        *,
        max_queue_bytes: int = DEFAULT_MAX_QUEUE_BYTES,
        backoff: Backoff | None = None,
        mask_sql: bool = False,
    ) -> None:
        self._mask_sql = mask_sql
        self._folder = Path(state)
        self._backoff = backoff or Backoff()
        with ExitStack() as stack:
            self.queue = stack.enter_context(closing(self._open_queue(queue, max_queue_bytes)))
            self.delivery_state = stack.enter_context(closing(DeliveryState(self._folder)))
            self._resources = stack.pop_all()

    @staticmethod
    def exists(state: Path, queue: str | None) -> bool:
        return bool(queue) or (state / FILE_NAME).exists()

    @classmethod
    def existing(cls, state: Path, queue: str | None, *, mask_sql: bool = False) -> Self:
        """Open a queue that exists already, so that a mistyped folder gets no empty queue."""
        if not cls.exists(state, queue):
            raise RowlineError(f"{state} holds no queue; give the collector's --state or --queue")
        return cls(state, queue, mask_sql=mask_sql)

    def _open_queue(self, url: str | None, max_bytes: int) -> Queue:
        if not url:
            return EmbeddedQueue(self._folder, max_bytes)
        address = Address(url)
        if address.scheme != "kafka":
            raise address.error(
                "a queue URL is kafka://HOST:PORT/TOPIC; leave it out for the embedded queue"
            )
        from rowline.collector.queues.kafka.queue import KafkaQueue

        return KafkaQueue(address, self._folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def put(self, events: Iterable[bytes]) -> int:
        """Queue the events in order, and return how many once all are durable.

        If the iterable raises, or yields an invalid event, the earlier events are still queued.
        """
        batch: list[bytes] = []
        count = size = 0
        try:
            for event in events:
                read_envelope(event)
                batch.append(event)
                count, size = count + 1, size + len(event)
                if len(batch) >= READ_EVENTS or size >= READ_BYTES:
                    full, batch, size = batch, [], 0
                    self.put_checked(full)
        finally:
            if batch:
                self.put_checked(batch)
        return count

    def put_checked(self, events: Sequence[bytes]) -> None:
        """Queue events whose envelopes have been read, all or none."""
        self.queue.put(list(map(with_sql_masked, events)) if self._mask_sql else events)

    @contextmanager
    def forwarding(self, sinks: Sequence[str]) -> Iterator[list[Forwarder]]:
        """Deliver to the sink URLs in the background, and drain at the end."""
        with open_routes(sinks, mask_sql=self._mask_sql) as routes:
            names = [route.name for route in routes]
            # Register them together, or the first could trim events that the second has not read.
            self.queue.register(names)
            for name in names:
                self.delivery_state.record(name, Outcomes(), None)
            for name in set(self.queue.sinks()).difference(names) if names else ():
                log.warning(
                    "events_kept_for_another_sink",
                    sink=name,
                    remedy="if that sink is gone for good, run `rowline forget` with its name",
                )
            forwarders = [
                Forwarder(route, self.queue, self._folder, self._backoff) for route in routes
            ]
            try:
                yield forwarders
            finally:
                for forwarder in forwarders:
                    forwarder.drain()
                for forwarder in forwarders:
                    forwarder.join()

    def forward(self, sinks: Sequence[str], *, stuck_timeout: float = STUCK_SECONDS) -> None:
        """Deliver what the queue holds now, to the sinks or to their dead letters.

        Raises, once the others are done, if a sink has been stuck for `stuck_timeout` seconds or if
        Kafka deleted events that a sink had not read.
        """
        lost_before = {name: totals.lost for name, totals in self.delivery_state.totals().items()}
        end = self.queue.end()
        with self.forwarding(sinks) as forwarders:
            stuck = self.catch_up(forwarders, end, stuck_timeout)
        problems = [
            f"{name} is stuck ({why}); {lag} events stay queued" for name, why, lag in stuck
        ]
        totals = self.delivery_state.totals()
        for name in (forwarder.route.name for forwarder in forwarders):
            if lost := totals[name].lost - lost_before.get(name, 0):
                problems.append(f"Kafka deleted {lost} records before {name} read them")
        if problems:
            raise RowlineError("; ".join(problems))

    def catch_up(
        self, forwarders: list[Forwarder], end: dict[int, int], stuck_timeout: float
    ) -> list[StuckSink]:
        """Wait until each sink reaches `end` or is stuck, and return those that are stuck."""
        progress = dict.fromkeys(forwarders, ((0, 0), time.monotonic()))
        stuck = []
        while progress:
            time.sleep(0.05)
            totals = self.delivery_state.totals()
            for forwarder, (last_seen, since) in list(progress.items()):
                name = forwarder.route.name
                try:
                    lag = lag_of(self.queue.cursor(name), end)
                except RowlineError:
                    # A new Kafka cluster takes a moment to elect its first group coordinator.
                    if time.monotonic() - since > stuck_timeout:
                        raise
                    continue
                problem = forwarder.problem or totals[name].problem
                if not lag:
                    del progress[forwarder]
                elif (lag, totals[name].delivered) != last_seen:
                    progress[forwarder] = ((lag, totals[name].delivered), time.monotonic())
                elif forwarder.may_be_working:
                    continue
                elif problem and time.monotonic() - since > stuck_timeout:
                    stuck.append(StuckSink(name, problem, lag))
                    del progress[forwarder]
        return stuck

    def await_delivery(self, sink: str, stop: threading.Event, *, wait: bool) -> bool:
        """Whether the sink has taken all that is queued now. With `wait`, False only at `stop`."""
        end, pause = self.queue.end(), 0.05
        while lag_of(self.queue.cursor(sink), end):
            if not wait or stop.wait(pause := min(2 * pause, 2)):
                return False
        return True

    def queued_count(self) -> int:
        """How many records the queue holds, all of which a new sink would get."""
        return lag_of(self.queue.cursor(""), self.queue.end())

    def status(self, sinks: Sequence[str] = ()) -> list[SinkStatus]:
        """The status of the named sinks, and of every sink that this state folder knows."""
        totals = defaultdict(SinkTotals, self.delivery_state.totals())
        names = sorted({*sinks, *totals, *self.queue.sinks()})
        try:
            cursors = {name: self.queue.cursor(name) for name in names}
            end = self.queue.end()
        except RowlineError as error:
            return [SinkStatus(n, None, totals[n]._replace(problem=str(error))) for n in names]
        return [SinkStatus(n, lag_of(cursors[n], end), totals[n]) for n in names]

    def forget(self, sink: str) -> None:
        """Drop a sink's cursor and digests, so that the queue keeps nothing more for it."""
        totals = self.delivery_state.totals()
        if sink not in totals and sink not in self.queue.sinks():
            raise RowlineError("no sink has that name; `rowline status` lists the names")
        if sink in totals and totals[sink].dead_letters:
            raise RowlineError(f"{sink} has dead letters; replay or drop them first")
        self.queue.forget(sink)
        self.delivery_state.forget(sink)
