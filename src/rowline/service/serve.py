"""Running a pipeline until it is told to stop, with or without an HTTP server."""

import threading
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from rowline._core.errors import RowlineError
from rowline.service.options import QUERY_SECONDS, ListenOptions
from rowline.service.pipeline import Pipeline, log

if TYPE_CHECKING:
    from starlette.routing import Route

    from rowline.collector.intake.access import AccessTokens, Right
    from rowline.service.queries import Queries


def run(
    pipeline: Pipeline, stop: threading.Event, listen: ListenOptions, metrics_port: int | None
) -> None:
    """Deliver and watch until `stop` is set. With a port, also serve metrics and health checks."""
    if metrics_port is not None:
        serve(pipeline, stop, listen, metrics_port, intake=False)
        return
    with pipeline.running(stop):
        stop.wait()


def serve(
    pipeline: Pipeline,
    stop: threading.Event,
    listen: ListenOptions,
    port: int,
    *,
    intake: bool = True,
    write_token_file: Path | None = None,
    has_readers: bool = False,
    more_routes: "Callable[[AccessTokens, Queries], list[Route]] | None" = None,
    query_timeout: float = QUERY_SECONDS,
    on_listening: Callable[..., object] = lambda **fields: log.info("listening", **fields),
) -> None:
    """Accept events over HTTP until `stop` is set. `on_listening` gets the `url` and `sinks`."""
    from rowline.collector.delivery.metrics import new_registry
    from rowline.collector.intake.access import AccessTokens
    from rowline.service import server
    from rowline.service.queries import Queries

    access = AccessTokens.load(write_token_file, listen.read_token_file, has_readers=has_readers)
    rights: list[Right] = ["write", "read"] if intake else ["read"]
    without_token = [
        right for right in rights if not (getattr(access, right).is_set or listen.no_auth)
    ]
    registry = new_registry(pipeline.collector)
    if pipeline.alerting:
        registry.register(pipeline.alerting)
    queries = Queries(query_timeout, registry)
    app = server.create_app(
        pipeline.collector, access, intake=intake, watcher=pipeline.watcher, registry=registry
    )
    app.router.routes += more_routes(access, queries) if more_routes else []
    http = server.create_server(app, listen.tls_cert, listen.tls_key, queries.stop)

    def exit_when_stopped() -> None:
        stop.wait()
        http.should_exit = True

    with closing(server.listen(listen.host, port, without_token)) as socket:
        if intake:
            try:
                pipeline.collector.queue.check()
            except RowlineError as error:
                log.error("intake_refusing", reason=str(error))
        url = server.url_of(socket, tls=listen.tls_cert is not None)
        # An address that stands for all of this machine's leads nowhere from another.
        if intake and pipeline.alerting and socket.getsockname()[0] not in ("0.0.0.0", "::"):
            pipeline.alerting.monitor.page_url = pipeline.alerting.monitor.page_url or url
        with pipeline.running(stop) as sinks, closing(queries):
            threading.Thread(target=exit_when_stopped, daemon=True).start()
            on_listening(url=url, sinks=sinks)
            http.run([socket])
