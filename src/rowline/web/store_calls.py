"""The route behind `Store("https://...")`. It is rowline's own, and no part of the API."""

import inspect
from functools import cache, partial
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from rowline.service.queries import Kind, Queries
from rowline.store.remote import LOOKUPS, ROUTE, WALKS
from rowline.store.store import Store
from rowline.web.guard import Guard
from rowline.web.responses import body_of, http_errors, json_response

_Count = Annotated[int, Meta(ge=0, le=1 << 40)]
_TYPES: dict[str, Any] = {"limit": _Count | None, "offset": _Count, "depth": int | None}
_TYPES |= {"no_lineage": bool, "skip_ended": bool, "tables": list[str], "search_for": str}
_MAX_BODY_BYTES = 1 << 20


def route(store: Store, guard: Guard, queries: Queries) -> Route:
    async def handle(request: Request) -> Response:
        reader, name = guard.require(request), request.path_params["method"]
        if name not in (*WALKS, *LOOKUPS):
            raise HTTPException(404)
        given = await body_of(request, _arguments(name), _MAX_BODY_BYTES)

        def work() -> Response:
            with http_errors(), guard.seeing(store, reader):
                return json_response(_call(store, name, msgspec.structs.asdict(given)))

        kind: Kind = "walk" if name in WALKS else "lookup"
        return await queries.answer(request, kind, (reader, repr(given)), work)

    return Route(f"{ROUTE}/{{method}}", handle, methods=["POST"])


@cache
def _arguments(name: str) -> type[Struct]:
    _, *parameters = inspect.signature(getattr(Store, name)).parameters.values()
    fields: list[Any] = [
        (x.name, _TYPES.get(x.name, str))
        if x.default is x.empty
        else (x.name, _TYPES.get(x.name, str | None), x.default)
        for x in parameters
    ]
    return msgspec.defstruct(name, fields, kw_only=True, forbid_unknown_fields=True)


def _call(store: Store, name: str, arguments: dict[str, Any]) -> object:
    method = getattr(store, name)
    if "of" in arguments:
        arguments["of"] = store.run(arguments["of"]) or arguments["of"]
    if "search_for" in arguments:
        method = partial(method, arguments.pop("search_for"))
    return method(**arguments)
