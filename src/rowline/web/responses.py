"""Responses, with the security headers that every route sends, and refusals."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import msgspec
import structlog
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from rowline._core.errors import ForbiddenError, NotFoundError, RowlineError, validation_message
from rowline.collector.intake.api import unavailable
from rowline.store.database import DatabaseError

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}

Body = TypeVar("Body")

log = structlog.get_logger()


def response(body: bytes | str, media_type: str) -> Response:
    return Response(body, headers=HEADERS, media_type=media_type)


def json_response(value: object) -> Response:
    return response(msgspec.json.encode(value), "application/json")


@contextmanager
def http_errors() -> Iterator[None]:
    """Give the errors of a query their HTTP status."""
    try:
        yield
    except RowlineError as error:
        if isinstance(error, DatabaseError):
            log.warning("store_unavailable", reason=str(error))
        status, message = status_of(error)
        raise unavailable(message) if status == 503 else HTTPException(status, message) from None


def status_of(error: RowlineError) -> tuple[int, str]:
    if isinstance(error, DatabaseError):
        return 503, "the store cannot be reached; see the server's log"
    statuses = {NotFoundError: 404, ForbiddenError: 403}
    return statuses.get(type(error), 400), str(error)


async def body_of(request: Request, kind: type[Body], most: int) -> Body:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > most:
            raise HTTPException(413, f"the request is over {most:,} bytes long")
    try:
        return msgspec.json.decode(body, type=kind)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise HTTPException(400, validation_message(error)) from None


class Streaming:
    """An endpoint that sends its own response, so that it can leave a failed one unfinished."""

    def __init__(self, handle: Callable[[Request, Send], Awaitable[None]]) -> None:
        self._handle = handle

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._handle(Request(scope, receive), send)
