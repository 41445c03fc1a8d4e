"""Runs the server's queries on a few threads of their own, so that they hold up nothing else."""

import asyncio
import threading
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from typing import Any, Literal, get_args

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from rowline._core import deadlines
from rowline._core.deadlines import Deadline, DeadlineExceeded
from rowline.collector.intake.api import unavailable

Kind = Literal["lookup", "walk", "status"]
"""Each kind has its own queue and workers, so that a cheap query never waits for a costly one."""

# More threads would answer no sooner, and would take a larger share of the GIL from intake.
WORKERS = 2
MAX_REQUESTS = 100

_CLOSE_SECONDS = 2
_BUCKETS = (0.01, 0.1, 0.3, 1, 3, 10, 30, 100)
_STOPPING = "the server is stopping; try again in a moment"


class _Query:
    """One piece of work, and the requests that wait for its answer."""

    def __init__(self, work: Callable[[], Response]) -> None:
        self.work = work
        self.deadline = Deadline(0)
        self.requests = 0
        self.outcome: asyncio.Future[Response | BaseException] = asyncio.Future()

    def finish(self, outcome: Response | BaseException) -> None:
        if not self.outcome.done():
            self.outcome.set_result(outcome)


class _QueryQueue:
    """First come, first served. Only the event loop changes it."""

    def __init__(self) -> None:
        self.waiting: dict[Hashable, _Query] = {}
        self.running: dict[_Query, threading.Thread] = {}
        self.requests = 0

    def join(self, key: Hashable, work: Callable[[], Response], seconds: float) -> _Query:
        # A running query is never shared, since its answer may be older than this request.
        query = self.waiting.setdefault(key, _Query(work))
        query.deadline.reset(seconds)
        query.requests += 1
        self.requests += 1
        return query

    def leave(self, key: Hashable, query: _Query) -> None:
        self.requests -= 1
        query.requests -= 1
        if not query.requests:
            query.deadline.reset(0)
            if self.waiting.get(key) is query:
                del self.waiting[key]

    def start_next(self) -> None:
        if self.waiting and len(self.running) < WORKERS:
            query = self.waiting.pop(next(iter(self.waiting)))
            # A daemon, so that a query that is stuck in a read cannot keep the process alive.
            arguments = query, asyncio.get_running_loop()
            thread = threading.Thread(target=self._run, args=arguments, name="query", daemon=True)
            thread.start()
            self.running[query] = thread

    def _run(self, query: _Query, loop: asyncio.AbstractEventLoop) -> None:
        outcome: Response | BaseException
        try:
            with deadlines.applied(query.deadline):
                outcome = query.work()
        except DeadlineExceeded:
            # Its traceback would keep all of the unfinished answer in memory.
            outcome = DeadlineExceeded()
        except BaseException as error:
            outcome = error
        # The loop is closed if the server has stopped meanwhile.
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(self._finish, query, outcome)

    def _finish(self, query: _Query, outcome: Response | BaseException) -> None:
        del self.running[query]
        query.finish(outcome)
        self.start_next()


class Queries:
    def __init__(self, timeout: float, registry: CollectorRegistry) -> None:
        """`timeout` is how many seconds a request may take, waiting and running together."""
        self.timeout = timeout
        self._lines: dict[Kind, _QueryQueue] = {kind: _QueryQueue() for kind in get_args(Kind)}
        self._stopping = asyncio.Event()
        self.metrics = _Metrics(registry)
        for kind, line in self._lines.items():
            self.metrics.watch(kind, partial(getattr, line, "requests"), line.running.__len__)

    async def answer(
        self, request: Request, kind: Kind, key: Hashable, work: Callable[[], Response]
    ) -> Response:
        """Call `work` in its turn. Requests that wait with equal keys share one call.

        The caller has checked the request's token, and has read its body if it needs that.
        """
        line = self._lines[kind]
        if self._stopping.is_set():
            raise unavailable(_STOPPING)
        self.require_room(kind, line.requests)
        query = line.join(key, work, self.timeout)
        gone = asyncio.create_task(disconnected(request))
        endings: list[asyncio.Future[Any]] = [query.outcome, gone]
        try:
            with self.metrics.seconds.labels(kind).time():
                line.start_next()
                done, _ = await asyncio.wait(
                    endings, timeout=self.timeout, return_when="FIRST_COMPLETED"
                )
        finally:
            gone.cancel()
            line.leave(key, query)
        outcome = query.outcome.result() if query.outcome.done() else DeadlineExceeded()
        if isinstance(outcome, DeadlineExceeded):
            reason = "disconnected" if gone in done else "timeout"
            self.metrics.unanswered.labels(kind, reason).inc()
            raise self.timed_out()
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    def require_room(self, kind: str, waiting: int) -> None:
        """Refuse a request if too many of its kind are waiting already."""
        if waiting >= MAX_REQUESTS:
            self.metrics.unanswered.labels(kind, "full").inc()
            raise unavailable("the server is busy with other queries; try again in a moment")

    def timed_out(self) -> HTTPException:
        return unavailable(
            f"the query got no answer within {self.timeout:g} s; "
            "try again, ask for less, or raise the server's --query-timeout"
        )

    async def stopped(self) -> HTTPException:
        await self._stopping.wait()
        return unavailable(_STOPPING)

    def stop(self) -> None:
        """Refuse every request that has no answer yet, which also stops its work."""
        self._stopping.set()
        for line in self._lines.values():
            for query in (*line.waiting.values(), *line.running):
                query.finish(unavailable(_STOPPING))
            line.waiting.clear()

    def close(self) -> None:
        """Give stopped work a moment to end, since a thread inside Arrow aborts Python's exit."""
        until = time.monotonic() + _CLOSE_SECONDS
        for line in self._lines.values():
            for thread in line.running.values():
                thread.join(max(0, until - time.monotonic()))


async def disconnected(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


class _Metrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        def gauge(name: str, help_text: str) -> Gauge:
            return Gauge(f"rowline_query_{name}", help_text, ["kind"], registry=registry)

        self._requests = gauge("requests", "Requests that wait for an answer.")
        self._running = gauge("running", "Queries that are being worked on.")
        self.seconds = Histogram(
            "rowline_query_seconds",
            "How long requests took, waiting and running together.",
            ["kind"],
            registry=registry,
            buckets=_BUCKETS,
        )
        self.unanswered = Counter(
            "rowline_query_unanswered",
            "Requests that met a full line, timed out, or whose client went away.",
            ["kind", "reason"],
            registry=registry,
        )

    def watch(self, kind: str, requests: Callable[[], int], running: Callable[[], int]) -> None:
        self._requests.labels(kind).set_function(requests)
        self._running.labels(kind).set_function(running)
