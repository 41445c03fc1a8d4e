"""Sending events straight to sinks, with no queue in between."""

import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from queue import Full, Queue

from rowline._core.address import Address
from rowline._core.errors import RejectedError, RowlineError, SinkError
from rowline.collector.delivery.routes import Route, open_routes
from rowline.collector.delivery.sender import Sender
from rowline.collector.intake.event_files import read_events
from rowline.collector.sinks.file import sink_path
from rowline.facets.envelope import EnvelopeError, read_envelope

_BUFFERED_EVENTS = 64
_LISTED_REJECTIONS = 10


def send(events: Iterable[bytes], sinks: Sequence[str], *, mask_sql: bool = False) -> int:
    """Send the events, in order, to each sink URL, and return how many there were.

    A sink goes on after an event that it rejects, and is given up when retries do not help. The
    other sinks still get everything, and then a `RowlineError` says what was not delivered.
    """
    if not sinks:
        raise RowlineError("no sink to send to; give one with --sink URL")
    count = 0
    with open_routes(sinks, mask_sql=mask_sql) as routes:
        threads = [_SinkThread(route) for route in routes]
        try:
            for count, event in enumerate(events, 1):
                _dispatch(count, event, threads)
                if all(thread.gave_up for thread in threads):
                    break
        except Exception as error:
            problems = _finish(threads)
            if problems and isinstance(error, RowlineError):
                raise RowlineError(f"{error}; also {problems}") from error
            raise
        except BaseException:
            for thread in threads:
                thread.abandon()
            raise
        if problems := _finish(threads):
            raise RowlineError(problems)
    return count


def send_files(files: Sequence[str], sinks: Sequence[str], *, mask_sql: bool = False) -> int:
    """As `send`, but no file may be a sink too: it would grow until the disk is full."""
    written = [sink_path(address) for address in map(Address, sinks) if address.scheme == "file"]
    for file in files:
        if Path(file).is_file() and any(p.is_file() and p.samefile(file) for p in written):
            raise RowlineError(f"{file} is also a sink; send it to other sinks only")
    return send(read_events(files), sinks, mask_sql=mask_sql)


def _dispatch(number: int, event: bytes, threads: list["_SinkThread"]) -> None:
    try:
        envelope = read_envelope(event)
    except EnvelopeError as error:
        raise EnvelopeError(f"event {number}: {error}") from None
    for thread in threads:
        if thread.route.filter.admits(envelope):
            thread.pending.put((number, thread.route.as_sent(event)))


def _finish(threads: list["_SinkThread"]) -> str:
    return "; ".join(problem for thread in threads for problem in thread.finish())


class _SinkThread:
    """Sends to one sink in its own thread, so that no event waits for a slow source's next one."""

    def __init__(self, route: Route) -> None:
        self.route = route
        self.pending: Queue[tuple[int, bytes] | None] = Queue(_BUFFERED_EVENTS)
        self.gave_up = ""
        self._rejected: list[int] = []
        self._first_rejection = ""
        self._thread = threading.Thread(target=self._run, name="sink", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        sender = Sender(self.route.sink, self.route.timeout)
        while True:
            taken = [self.pending.get()]
            taken += [self.pending.get() for _ in range(self.pending.qsize())]
            batch = dict(filter(None, taken))
            outcomes = sender.deliver([*batch], [*batch.values()])
            while not self.gave_up and (outcome := next(outcomes, None)):
                self._record_result(*outcome)
            if taken[-1] is None:
                return

    def _record_result(self, numbers: Sequence[int], failure: SinkError | None) -> None:
        if isinstance(failure, RejectedError):
            self._rejected += numbers
            self._first_rejection = self._first_rejection or str(failure)
        elif failure:
            self.gave_up = f"did not get event {numbers[0]} or any after it ({failure})"

    def abandon(self) -> None:
        """Stop without waiting for the pending events, as after Ctrl-C."""
        self.gave_up = "was interrupted"
        with suppress(Full):
            self.pending.put_nowait(None)

    def finish(self) -> list[str]:
        """Wait until the last event is sent, and describe what was not delivered."""
        self.pending.put(None)
        self._thread.join()
        problems = []
        if self._rejected:
            numbers = ", ".join(map(str, self._rejected[:_LISTED_REJECTIONS]))
            if (more := len(self._rejected) - _LISTED_REJECTIONS) > 0:
                numbers += f" and {more} more"
            problems.append(f"rejected event {numbers} ({self._first_rejection})")
        if self.gave_up:
            problems.append(self.gave_up)
        return [f"{self.route.name} {problem}" for problem in problems]
