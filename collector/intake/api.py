"""The OpenLineage HTTP API. A 200 means that the event is durable."""

import asyncio
import gzip
import io
import itertools
import zlib
from collections.abc import Awaitable, Callable, Sequence

import structlog
from prometheus_client import CollectorRegistry, Counter
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from rowline._core.errors import RowlineError
from rowline.collector.intake.access import AccessTokens
from rowline.collector.intake.event_files import array_elements
from rowline.facets.envelope import MAX_EVENT_BYTES, TOO_LARGE, EnvelopeError, read_envelope

MAX_BATCH_EVENTS = 10_000
MAX_BYTES_IN_MEMORY = 4 * MAX_EVENT_BYTES

_BODY_SECONDS = 120
_ACCEPTED = Response()

log = structlog.get_logger()


def unavailable(reason: str) -> HTTPException:
    # The official clients retry after 503, and not after 429.
    return HTTPException(503, reason, {"Retry-After": "5"})


Put = Callable[[Sequence[bytes]], None]
"""Queues the events, and returns once all are durable."""


class IntakeMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, help_text: str, *labels: str) -> Counter:
            return Counter(f"rowline_intake_{name}", help_text, labels, registry=registry)

        self.accepted = counter("accepted", "Events that were acknowledged.")
        self.refused = counter("refused", "Refused requests and events of batches.", "status")
        self.faults = counter("facet_faults", "Faults outside the envelopes of accepted events.")


class _GroupCommit:
    """Requests that arrive during a write to the queue are written together in the next one."""

    def __init__(self, put: Put) -> None:
        self._put = put
        self._waiting: list[tuple[list[bytes], asyncio.Future[bool]]] = []
        self._writer: asyncio.Task[None] | None = None
        self._problem: str | None = None

    async def put(self, events: list[bytes]) -> None:
        durable: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._waiting.append((events, durable))
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write())
        if not await durable:
            raise unavailable("the queue is full or cannot be written; send the event again")

    async def _write(self) -> None:
        while self._waiting:
            group, self._waiting = self._waiting, []
            problem = None
            try:
                await asyncio.to_thread(self._put, [e for events, _ in group for e in events])
            except RowlineError as error:
                problem = str(error)
            except Exception as error:
                problem = f"the queue raised {type(error).__name__}"
                log.exception("queue_failed")
            if problem and problem != self._problem:
                log.error("intake_refusing", reason=problem)
            elif self._problem and not problem:
                log.info("intake_resumed")
            self._problem = problem
            for _, durable in group:
                if not durable.done():
                    durable.set_result(problem is None)


class _BodyTimeouts:
    """Starts a timeout only for slow bodies, since a timer adds a tenth to a request's cost."""

    def __init__(self) -> None:
        self.unstarted: set[asyncio.Timeout] = set()
        self._check: asyncio.TimerHandle | None = None

    def add(self, timeout: asyncio.Timeout) -> None:
        self.unstarted.add(timeout)
        self._check = self._check or asyncio.get_running_loop().call_later(0.1, self._start)

    def _start(self) -> None:
        self._check = None
        while self.unstarted:
            self.unstarted.pop().reschedule(asyncio.get_running_loop().time() + _BODY_SECONDS)


_Handler = Callable[[bytes], Awaitable[Response]]


class _AsgiRoute:
    """An endpoint as an ASGI object, which avoids the slow wrappers Starlette gives functions."""

    def __init__(self, intake: "Intake", handler: _Handler) -> None:
        self._intake = intake
        self._handler = handler

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = await self._intake.handle(Request(scope, receive), self._handler)
        await response(scope, receive, send)


class Intake:
    def __init__(self, put: Put, access: AccessTokens, metrics: IntakeMetrics) -> None:
        self._group_commit = _GroupCommit(put)
        self._access = access
        self._metrics = metrics
        self._timeouts = _BodyTimeouts()
        self._bytes_in_memory = 0

    def routes(self) -> list[Route]:
        return [
            Route("/api/v1/lineage", _AsgiRoute(self, self._post_event), methods=["POST"]),
            Route("/api/v1/lineage/batch", _AsgiRoute(self, self._post_batch), methods=["POST"]),
        ]

    async def _post_event(self, event: bytes) -> Response:
        await self._accept([event], read_envelope(event).faults)
        return _ACCEPTED

    async def _post_batch(self, body: bytes) -> Response:
        events = list(itertools.islice(array_elements(body), MAX_BATCH_EVENTS + 1))
        if len(events) > MAX_BATCH_EVENTS:
            raise HTTPException(413, f"a batch may hold up to {MAX_BATCH_EVENTS} events")
        valid, failed, faults = [], [], 0
        for index, event in enumerate(events):
            try:
                faults += read_envelope(event).faults
                valid.append(event)
            except EnvelopeError as error:
                failed.append({"index": index, "reason": str(error), "retriable": False})
        await self._accept(valid, faults)
        self._metrics.refused.labels("400").inc(len(failed))
        summary = {
            "received": len(events),
            "successful": len(valid),
            "failed": len(failed),
            "retriable": 0,
            "non_retriable": len(failed),
        }
        status = "partial_success" if failed else "success"
        return JSONResponse({"status": status, "summary": summary, "failed_events": failed})

    async def _accept(self, events: list[bytes], faults: int) -> None:
        if events:
            await self._group_commit.put(events)
        self._metrics.accepted.inc(len(events))
        if faults:
            self._metrics.faults.inc(faults)

    async def handle(self, request: Request, handler: _Handler) -> Response:
        """Call the handler with the decoded body, which counts against the memory limit."""
        reserved = 0

        def reserve(size: int) -> None:
            nonlocal reserved
            self._bytes_in_memory += size - reserved
            reserved = size
            if size > MAX_EVENT_BYTES:
                raise HTTPException(413, f"the body is {TOO_LARGE}")
            if self._bytes_in_memory > MAX_BYTES_IN_MEMORY:
                raise unavailable("too many large requests at once; send the event again")

        try:
            self._access.require("write", request)
            zipped = _check_headers(request)
            body = await self._receive(request.receive, reserve)
            if zipped:
                body = _unzip(body)
                reserve(len(body))
            return await handler(body)
        except (HTTPException, EnvelopeError, TimeoutError, ClientDisconnect) as error:
            http_error = _as_http_error(error)
            self._metrics.refused.labels(str(http_error.status_code)).inc()
            raise http_error from None
        finally:
            self._bytes_in_memory -= reserved

    async def _receive(self, receive: Receive, reserve: Callable[[int], None]) -> bytes:
        received = io.BytesIO()
        async with asyncio.timeout(None) as timeout:
            self._timeouts.add(timeout)
            try:
                while (message := await receive())["type"] == "http.request":
                    received.write(message.get("body", b""))
                    reserve(received.tell())
                    if not message.get("more_body"):
                        return received.getvalue()
            finally:
                self._timeouts.unstarted.discard(timeout)
        raise ClientDisconnect


def _as_http_error(error: Exception) -> HTTPException:
    if isinstance(error, HTTPException):
        return error
    if isinstance(error, EnvelopeError):
        return HTTPException(400, str(error))
    return HTTPException(408, "the body did not arrive")


def _check_headers(request: Request) -> bool:
    """Refuse a body that is too large or wrongly encoded, and return whether it is gzipped."""
    headers = dict(reversed(request.scope["headers"]))
    if int(headers.get(b"content-length", 0)) > MAX_EVENT_BYTES:
        raise HTTPException(413, f"the body is {TOO_LARGE}")
    encoding = headers.get(b"content-encoding", b"").lower() or b"identity"
    if encoding not in (b"identity", b"gzip"):
        raise HTTPException(415, "Content-Encoding must be gzip, or absent")
    return encoding == b"gzip"


def _unzip(zipped: bytes) -> bytes:
    body = io.BytesIO()
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(zipped)) as file:
            while body.tell() <= MAX_EVENT_BYTES and body.write(file.read(1 << 16)):
                pass
    except (OSError, EOFError, zlib.error):
        raise HTTPException(400, "the body is not valid gzip") from None
    return body.getvalue()
