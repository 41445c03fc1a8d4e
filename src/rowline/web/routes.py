"""The server's routes for readers: those of the page, with the API and the assistant."""

from functools import cache
from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from rowline.collector.intake.access import AccessTokens, Tokens
from rowline.service.pipeline import Pipeline
from rowline.service.queries import Queries
from rowline.web.api_routes import Handler, api_routes, handler
from rowline.web.assistant import assistant_route
from rowline.web.endpoints import Backend
from rowline.web.guard import Guard
from rowline.web.page_data import PAGE_ENDPOINTS
from rowline.web.questions import QuestionSetup
from rowline.web.readers import Readers
from rowline.web.responses import HEADERS, json_response, response

_STATIC = Path(__file__).parent / "static"
_MEDIA = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


def routes(
    pipeline: Pipeline,
    access: AccessTokens,
    queries: Queries,
    *,
    question_setup: QuestionSetup | None = None,
    values: Tokens | None = None,
    readers: Readers | None = None,
    any_host: bool = False,
    open_values: bool = False,
) -> list[Route]:
    """`any_host` lets a server with no read token answer under names other than localhost."""
    if not (store := pipeline.store):
        return []
    guard = Guard(
        access, any_host=any_host, values=values, readers=readers, open_values=open_values
    )
    backend = Backend(store, pipeline.collector, pipeline.watch_statuses)
    api = api_routes(backend, guard, queries, question_setup or QuestionSetup())
    return [*_page_routes(backend, guard, queries), *api, assistant_route(guard, api)]


def _page_routes(backend: Backend, guard: Guard, queries: Queries) -> list[Route]:
    async def page(request: Request) -> Response:
        try:
            guard.require(request)
        except HTTPException as error:
            if error.status_code != 401:
                raise
            headers = {**HEADERS, **(error.headers or {})}
            return Response(_file("sign-in.html"), 401, headers, "text/html")
        return response(_file("index.html"), "text/html")

    async def session(request: Request) -> Response:
        return json_response(guard.has_session(request))

    def static_handler(file: Path) -> Handler:
        # Static files are the same in every installation, so they need no token.
        async def handle(request: Request) -> Response:
            return response(_file(file.name), _MEDIA[file.suffix])

        return handle

    return [
        Route("/", page),
        Route("/page/sign-in", guard.sign_in, methods=["POST"]),
        Route("/page/sign-out", guard.sign_out, methods=["POST"]),
        Route("/page/session", session),
        *(Route(path, handler(backend, guard, queries, x)) for path, x in PAGE_ENDPOINTS.items()),
        *(
            Route(f"/page/{f.name}", static_handler(f))
            for f in _STATIC.iterdir()
            if f.suffix in _MEDIA
        ),
    ]


@cache
def _file(name: str) -> bytes:
    return (_STATIC / name).read_bytes()
