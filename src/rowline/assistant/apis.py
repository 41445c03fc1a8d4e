"""The ways in which the tools reach the API: in this process, or on a server."""

import asyncio
from collections.abc import Mapping, Sequence
from importlib.util import find_spec

from starlette.exceptions import HTTPException
from starlette.routing import Route, Router
from starlette.types import Message

from rowline._core.client import Client, encoded
from rowline._core.errors import RowlineError, needs_extra
from rowline.assistant.tools import Api

MAX_BYTES = 16 << 20

_TOO_LARGE = "the answer is too large; ask for fewer records"


def require_sdk() -> None:
    if not find_spec("mcp"):
        raise RowlineError(needs_extra("MCP", "mcp"))


def in_process(routes: Sequence[Route], headers: Sequence[tuple[bytes, bytes]]) -> Api:
    """`headers` say who is asking."""
    router = Router(routes)

    async def call(method: str, path: str, fields: Mapping[str, object]) -> bytes:
        (target, body), answer = encoded(method, path, fields), bytearray()
        incoming: asyncio.Queue[Message] = asyncio.Queue()
        incoming.put_nowait({"type": "http.request", "body": body})

        async def send(message: Message) -> None:
            answer.extend(message.get("body", b""))
            if len(answer) > MAX_BYTES:
                raise RowlineError(_TOO_LARGE)

        scope = {"type": "http", "method": method, "path": path, "headers": list(headers)}
        query = {"query_string": target.partition("?")[2].encode()}
        try:
            await router({**scope, **query}, incoming.get, send)
        except HTTPException as refusal:
            raise RowlineError(refusal.detail) from None
        return bytes(answer)

    return call


def on_server(url: str) -> Api:
    client = Client(url)

    def request(method: str, path: str, fields: Mapping[str, object]) -> bytes:
        with client.request(method, path, fields) as response:
            if len(body := response.read(MAX_BYTES + 1)) > MAX_BYTES:
                raise RowlineError(_TOO_LARGE)
            return body

    return lambda *arguments: asyncio.to_thread(request, *arguments)
