"""The HTTP server: where it listens, and its routes."""

import ipaddress
import socket
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, cast

import uvicorn
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from rowline._core.errors import RowlineError
from rowline.collector.delivery.collector import Collector
from rowline.collector.delivery.metrics import new_registry
from rowline.collector.intake.access import AccessTokens, Right
from rowline.collector.intake.api import Intake, IntakeMetrics, unavailable
from rowline.watch.metrics import WatchMetrics

if TYPE_CHECKING:
    from rowline.watch.watcher import Watcher


def create_app(
    collector: Collector,
    access: AccessTokens,
    *,
    intake: bool,
    watcher: "Watcher | None" = None,
    registry: CollectorRegistry | None = None,
) -> Starlette:
    registry = registry or new_registry(collector)
    if watcher:
        registry.register(WatchMetrics(watcher))

    async def health(request: Request) -> Response:
        return PlainTextResponse("ok")

    def readiness(request: Request) -> Response:
        try:
            if intake:
                collector.queue.check()
            else:
                collector.queue.end()
        except RowlineError:
            raise unavailable("the queue is full or cannot be reached") from None
        return PlainTextResponse("ok")

    def metrics(request: Request) -> Response:
        access.require("read", request)
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    routes = (
        Intake(collector.put_checked, access, IntakeMetrics(registry)).routes() if intake else []
    )
    routes += [Route("/healthz", health), Route("/readyz", readiness), Route("/metrics", metrics)]
    return Starlette(routes=routes, exception_handlers={HTTPException: _json_error})


async def _json_error(request: Request, error: Exception) -> Response:
    http = cast(HTTPException, error)
    return JSONResponse({"error": http.detail}, http.status_code, http.headers)


def listen(host: str, port: int, without_token: Sequence[Right]) -> socket.socket:
    """Bind a socket. If any right has no token, only a loopback address is allowed."""
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if without_token and not ipaddress.ip_address(address[0]).is_loopback:
            variables = " and ".join(f"ROWLINE_{right.upper()}_TOKEN" for right in without_token)
            raise RowlineError(
                f"other machines can reach {host}, so it needs tokens: set {variables}, "
                "or pass --no-auth"
            )
        listener = socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        raise RowlineError(f"cannot listen on {host}:{port}: {error}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, on_stopping: Callable[[], None]) -> None:
        super().__init__(config)
        self._on_stopping = on_stopping

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._on_stopping()
        await super().shutdown(sockets)


def create_server(
    app: Starlette, tls_cert: Path | None, tls_key: Path | None, on_stopping: Callable[[], None]
) -> uvicorn.Server:
    """`on_stopping` is called in the event loop, before the server waits for open requests."""
    if tls_key and not tls_cert:
        raise RowlineError("--tls-key needs --tls-cert")
    config = uvicorn.Config(
        app,
        ssl_certfile=tls_cert,
        ssl_keyfile=tls_key,
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        lifespan="off",
        ws="none",
        timeout_keep_alive=75,
        timeout_graceful_shutdown=5,
    )
    try:
        config.load()
    except OSError:
        raise RowlineError("--tls-cert and --tls-key must be a matching PEM pair") from None
    return _Server(config, on_stopping)


def url_of(listener: socket.socket, *, tls: bool) -> str:
    host, port = listener.getsockname()[:2]
    return f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
