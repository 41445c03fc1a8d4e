"""The HTTP routes of the API."""

from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from functools import cache
from typing import Any, get_origin

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from rowline._core.errors import validation_message
from rowline.service.queries import Queries
from rowline.store import export
from rowline.store.queries.analysis import graph_of
from rowline.store.records import Edge
from rowline.web import openapi, store_calls
from rowline.web.endpoints import Backend, Endpoint, GraphQuery
from rowline.web.guard import Guard
from rowline.web.questions import QuestionRoutes, QuestionSetup
from rowline.web.responses import http_errors, json_response, response

Handler = Callable[[Request], Awaitable[Response]]


def api_routes(
    backend: Backend, guard: Guard, queries: Queries, question_setup: QuestionSetup
) -> list[Route]:
    async def document(request: Request) -> Response:
        guard.require(request)
        return response(_openapi_document(), "application/json")

    return [
        Route("/api/v1/openapi.json", document),
        *(
            Route(path, handler(backend, guard, queries, x))
            for path, x in openapi.ENDPOINTS.items()
        ),
        *QuestionRoutes(backend.store, guard, queries, question_setup).routes(),
        store_calls.route(backend.store, guard, queries),
    ]


def handler(backend: Backend, guard: Guard, queries: Queries, endpoint: Endpoint) -> Handler:
    async def handle(request: Request) -> Response:
        reader = guard.require(request)
        query = _parameters(endpoint.__annotations__["query"], request)
        own = backend._replace(is_restricted=reader.rights.seen is not None)

        # This also encodes the answer, which would hold up the event loop if it is large.
        def work() -> Response:
            needs_store = query.kind() != "status"
            with http_errors(), guard.seeing(own.store, reader) if needs_store else nullcontext():
                result = endpoint(own, query)
            if isinstance(result, Response):
                return result
            is_graph = isinstance(query, GraphQuery)
            return _edges_response(result, query) if is_graph else json_response(result)

        key = endpoint, reader.rights.seen, repr(query)
        return await queries.answer(request, query.kind(), key, work)

    return handle


@cache
def _openapi_document() -> bytes:
    return msgspec.json.encode(openapi.document())


@cache
def _list_parameters(kind: type[msgspec.Struct]) -> set[str]:
    fields = msgspec.structs.fields(kind)
    return {
        f.encode_name for f in fields if get_origin(getattr(f.type, "__origin__", None)) is list
    }


def _parameters(kind: type[msgspec.Struct], request: Request) -> Any:
    given: dict[str, Any] = {}
    for name in request.query_params:
        values = request.query_params.getlist(name)
        if len(values) > 1 and name not in _list_parameters(kind):
            raise HTTPException(400, f"{name} is given twice")
        given[name] = values if name in _list_parameters(kind) else values[0]
    try:
        query = msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        raise HTTPException(400, validation_message(error)) from None
    # A lenient conversion reads the text "null" as None, but a column may have that name.
    for field in msgspec.structs.fields(kind):
        if field.encode_name in given and field.type == str | None:
            setattr(query, field.name, given[field.encode_name])
    return query


def _edges_response(edges: list[Edge], query: GraphQuery) -> Response:
    if query.format == "json":
        return json_response(query.page_of_all(edges))
    text = export.graph_text(graph_of(edges), query.format)
    return response(text, openapi.EXPORT_TYPES[query.format])
