"""Gives an assistant the tools: over HTTP as a route of the server, or over stdio."""

import asyncio
from collections.abc import Sequence
from contextlib import closing

from prometheus_client import CollectorRegistry
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.routing import Route
from starlette.types import Send

from rowline._core.errors import RowlineError
from rowline.assistant import apis
from rowline.collector.intake.access import AccessTokens
from rowline.service.options import QUERY_SECONDS
from rowline.service.queries import Queries
from rowline.store.store import Store
from rowline.web.api_routes import api_routes
from rowline.web.endpoints import Backend
from rowline.web.guard import Guard
from rowline.web.questions import QuestionSetup
from rowline.web.responses import Streaming


def assistant_route(guard: Guard, api: Sequence[Route]) -> Route:
    async def handle(request: Request, send: Send) -> None:
        guard.require(request)
        try:
            apis.require_sdk()
        except RowlineError as error:
            raise HTTPException(404, str(error)) from None
        from rowline.assistant.protocol import answer_request

        headers = [each for each in request.scope["headers"] if each[0] != b"accept"]
        await answer_request(apis.in_process(api, headers), request.scope, request.receive, send)

    return Route("/mcp", Streaming(handle), methods=["POST"])


def serve_over_stdio(store: Store, question_setup: QuestionSetup) -> None:
    """Serve the tools. A remote server applies its own rights; locally, all roots are shown."""
    apis.require_sdk()
    from rowline.assistant.protocol import serve_stdio

    if store.url.startswith("http"):
        asyncio.run(serve_stdio(apis.on_server(store.url)))
        return
    store.pruned_before()  # raises if there is no store
    guard = Guard(AccessTokens(), any_host=True, open_values=True)
    with closing(Queries(QUERY_SECONDS, CollectorRegistry())) as queries:
        routes = api_routes(Backend(store, None), guard, queries, question_setup)
        asyncio.run(serve_stdio(apis.in_process(routes, [])))
