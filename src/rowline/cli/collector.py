"""The commands that move events: send, serve and forward."""

import re
import signal
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rowline.cli.collector_options import DEFAULT_STATE, Queue, Sinks, State
from rowline.cli.store_options import open_store, store_sink
from rowline.errors import RowlineError

if TYPE_CHECKING:
    from rowline.collector.access import Right
    from rowline.collector.collector import Collector
    from rowline.collector.store.store import Store

_LOOPBACK = "127.0.0.1"
_UNITS = {"": 1, "B": 1} | {
    f"{prefix}{suffix}": base**power
    for power, prefix in enumerate("KMGT", 1)
    for suffix, base in (("B", 1000), ("IB", 1024))
}

Host = Annotated[str, typer.Option(help="The address to listen on.")]
NoAuth = Annotated[bool, typer.Option("--no-auth", help="Listen beyond loopback with no tokens.")]
TlsCert = Annotated[Path | None, typer.Option(help="A PEM certificate chain, to serve HTTPS.")]
TlsKey = Annotated[Path | None, typer.Option(help="The certificate's PEM key.")]
ReadTokenFile = Annotated[
    Path | None, typer.Option(help="Bearer tokens for readers; or set ROWLINE_READ_TOKEN.")
]


def register(app: typer.Typer) -> None:
    app.command(epilog="Example: rowline send events.jsonl --sink http://localhost:5000")(send)
    app.command(epilog="Example: rowline serve --sink marquez+http://localhost:5000")(serve)
    app.command(
        epilog="Example: rowline forward --queue kafka://localhost:9092/lineage --sink file:e.jsonl"
    )(forward)


def send(
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE...", help="JSON Lines, a JSON array or one event; - is stdin."
        ),
    ],
    sink: Sinks = None,
) -> None:
    """Send files of OpenLineage events straight to sinks."""
    import structlog

    from rowline.collector import event_files
    from rowline.collector.send import send as send_events

    count = send_events(event_files.read_events(files), sink or [])
    structlog.get_logger().info("sent", events=count)


def serve(
    sink: Sinks = None,
    queue: Queue = None,
    store: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="The lineage store: sqlite:PATH, postgresql://HOST:PORT/DATABASE, or none.",
            show_default="SQLite in the state folder",
        ),
    ] = None,
    state: State = DEFAULT_STATE,
    host: Host = _LOOPBACK,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free port.")] = 5050,
    max_queue_size: Annotated[
        str, typer.Option(metavar="SIZE", help="The embedded queue answers 503 from here on.")
    ] = "10GB",
    write_token_file: Annotated[
        Path | None, typer.Option(help="Bearer tokens for producers; or set ROWLINE_WRITE_TOKEN.")
    ] = None,
    read_token_file: ReadTokenFile = None,
    no_auth: NoAuth = False,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
) -> None:
    """Take OpenLineage events over HTTP, deliver them to sinks, and serve the lineage page."""
    from rowline.collector.collector import Collector

    listener = _Listener(host, port, write_token_file, read_token_file, no_auth, tls_cert, tls_key)
    with (
        nullcontext() if store == "none" else open_store(store, state) as opened,
        Collector(state, queue, max_queue_bytes=_size(max_queue_size)) as collector,
    ):
        own = [store_sink(opened, shared_queue=bool(queue))] if opened else []
        listener.run(collector, [*(sink or []), *own], intake=True, store=opened)


def forward(
    sink: Sinks = None,
    queue: Queue = None,
    state: State = DEFAULT_STATE,
    once: Annotated[bool, typer.Option("--once", help="Deliver what is queued, and exit.")] = False,
    metrics_port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Serve /metrics, /healthz and /readyz.")
    ] = None,
    host: Host = _LOOPBACK,
    read_token_file: ReadTokenFile = None,
    no_auth: NoAuth = False,
    tls_cert: TlsCert = None,
    tls_key: TlsKey = None,
) -> None:
    """Deliver the events in a queue to sinks, without taking any in."""
    from rowline.collector.collector import Collector

    if not sink:
        raise RowlineError("no sink to forward to; give one with --sink URL")
    with (existing_collector if once else Collector)(state, queue) as collector:
        if once:
            # Drain as after Ctrl-C, and leave with a status that says the work is unfinished.
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            collector.forward(sink)
        elif metrics_port is None:
            with _stop_signals() as stop, collector.forwarding(sink):
                stop.wait()
        else:
            listener = _Listener(
                host, metrics_port, None, read_token_file, no_auth, tls_cert, tls_key
            )
            listener.run(collector, sink, intake=False)


def existing_collector(state: Path, queue: str | None) -> "Collector":
    from rowline.collector.collector import Collector
    from rowline.collector.queues.embedded import FILE_NAME

    if not queue and not (state / FILE_NAME).exists():
        raise RowlineError(f"{state} holds no queue; give the collector's --state or --queue")
    return Collector(state, queue)


@dataclass(frozen=True)
class _Listener:
    host: str
    port: int
    write_token_file: Path | None
    read_token_file: Path | None
    no_auth: bool
    tls_cert: Path | None
    tls_key: Path | None

    def run(
        self,
        collector: "Collector",
        sinks: list[str],
        *,
        intake: bool,
        store: "Store | None" = None,
    ) -> None:
        import structlog

        from rowline.collector import server
        from rowline.collector.access import Access

        access = Access.load(self.write_token_file, self.read_token_file)
        rights: list[Right] = ["write", "read"] if intake else ["read"]
        unguarded = [right for right in rights if not (getattr(access, right) or self.no_auth)]
        app = server.create_app(collector, access, intake=intake)
        if store:
            from rowline.web.routes import routes

            app.router.routes += routes(store, collector, access, any_host=self.no_auth)
        http = server.create_server(app, self.tls_cert, self.tls_key)
        log = structlog.get_logger()
        with closing(server.listen(self.host, self.port, unguarded)) as socket:
            if intake:
                try:
                    collector.queue.check()
                except RowlineError as error:
                    log.error("intake_refusing", reason=str(error))
            with _stop_signals() as stop, collector.forwarding(sinks) as deliveries:
                url = server.url_of(socket, tls=self.tls_cert is not None)
                log.info("listening", url=url, sinks=[each.route.name for each in deliveries])
                if not stop.is_set():
                    http.run([socket])


@contextmanager
def _stop_signals() -> Iterator[threading.Event]:
    """SIGTERM and Ctrl-C set the event, and leave the process to drain."""
    stop = threading.Event()
    numbers = (signal.SIGTERM, signal.SIGINT)
    before = [signal.signal(number, lambda *_: stop.set()) for number in numbers]
    try:
        yield stop
    finally:
        for number, handler in zip(numbers, before, strict=True):
            signal.signal(number, handler)


def _size(text: str) -> int:
    match = re.fullmatch(r"(\d{1,15}) ?([A-Z]*)", text.upper())
    if not match or match[2] not in _UNITS or not int(match[1]):
        raise RowlineError(f"--max-queue-size must be like 500MB or 10GiB, not {text!r}")
    return int(match[1]) * _UNITS[match[2]]
