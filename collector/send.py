"""Events straight to sinks, with no queue between."""

import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from queue import Queue

from rowline.collector.envelope import EnvelopeError, read_envelope
from rowline.collector.routes import Route, open_routes
from rowline.collector.sinks import BatchSink, RejectedError, SinkError, UnavailableError
from rowline.collector.sinks.attempt import attempt, attempt_batch
from rowline.errors import RowlineError

RETRY_DELAYS = (0.1, 0.2, 0.5, 1.0, 2.0, 4.0)

_BUFFERED_EVENTS = 64
_MAX_RETRY_AFTER = 30.0
_LISTED_REJECTIONS = 10


def send(events: Iterable[bytes], sinks: Sequence[str]) -> int:
    """Send the events, in order, to each sink URL, and return how many there were.

    A sink goes on after an event that it rejects, and is given up when retries do not help. The
    other sinks still get everything, and then a `RowlineError` says what was not delivered.
    """
    if not sinks:
        raise RowlineError("no sink to send to; give one with --sink URL")
    count = 0
    with open_routes(sinks) as routes, ThreadPoolExecutor(len(routes)) as pool:
        senders = [_Sender(route) for route in routes]
        try:
            with ExitStack() as stack:
                for sender in senders:
                    stack.callback(pool.submit(sender.run).result)
                    stack.callback(sender.pending.put, None)
                for count, event in enumerate(events, 1):
                    _offer(count, event, senders)
                    if all(sender.gave_up for sender in senders):
                        break
        except RowlineError as error:
            if problems := _problems(senders):
                raise RowlineError(f"{error}; also {problems}") from error
            raise
    if problems := _problems(senders):
        raise RowlineError(problems)
    return count


def _offer(number: int, event: bytes, senders: list["_Sender"]) -> None:
    try:
        envelope = read_envelope(event)
    except EnvelopeError as error:
        raise EnvelopeError(f"event {number}: {error}") from None
    for sender in senders:
        if sender.route.filter.admits(envelope):
            sender.pending.put((number, event))


def _problems(senders: list["_Sender"]) -> str:
    return "; ".join(problem for sender in senders for problem in sender.problems())


class _Sender:
    """Feeds one sink from a thread of its own, so that a slow source holds no event back."""

    def __init__(self, route: Route) -> None:
        self.route = route
        self.pending: Queue[tuple[int, bytes] | None] = Queue(_BUFFERED_EVENTS)
        self.gave_up = ""
        self._rejected: list[int] = []
        self._first_rejection = ""

    def run(self) -> None:
        sink = self.route.sink
        while True:
            taken = [self.pending.get()]
            taken += [self.pending.get() for _ in range(self.pending.qsize())]
            batch = [item for item in taken if item is not None]
            if not self.gave_up and not (
                isinstance(sink, BatchSink) and attempt_batch(sink, [event for _, event in batch])
            ):
                for number, event in batch:
                    if not self.gave_up:
                        self._send(number, event)
            if taken[-1] is None:
                return

    def _send(self, number: int, event: bytes) -> None:
        failure = self._with_retries(event)
        if isinstance(failure, RejectedError):
            self._rejected.append(number)
            self._first_rejection = self._first_rejection or str(failure)
        elif failure:
            self.gave_up = f"did not get event {number} or any after it ({failure})"

    def _with_retries(self, event: bytes) -> SinkError | None:
        for delay in RETRY_DELAYS:
            failure = attempt(self.route.sink, event)
            if failure is None or isinstance(failure, RejectedError):
                return failure
            asked = failure.retry_after if isinstance(failure, UnavailableError) else 0
            time.sleep(max(delay, min(asked, _MAX_RETRY_AFTER)))
        return attempt(self.route.sink, event)

    def problems(self) -> list[str]:
        found = []
        if self._rejected:
            numbers = ", ".join(map(str, self._rejected[:_LISTED_REJECTIONS]))
            if (more := len(self._rejected) - _LISTED_REJECTIONS) > 0:
                numbers += f" and {more} more"
            found.append(f"rejected event {numbers} ({self._first_rejection})")
        if self.gave_up:
            found.append(self.gave_up)
        return [f"{self.route.name} {problem}" for problem in found]
