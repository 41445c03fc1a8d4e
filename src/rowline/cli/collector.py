"""The commands that move events: send, watch, serve and forward."""

import re
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from rowline._core.errors import RowlineError
from rowline.audit.api import SourceOptions
from rowline.cli import options
from rowline.cli.progress import spinner
from rowline.rules.reading import read_rules
from rowline.service.options import QUERY_SECONDS, CollectorOptions, DeliveryOptions, ListenOptions
from rowline.watch.options import WatchOptions

MetricsPort = Annotated[
    int | None, Option(min=0, max=65535, help="Serve /metrics, /healthz and /readyz.")
]
_UNITS = {"": 1, "B": 1} | {
    f"{prefix}{suffix}": base**power
    for power, prefix in enumerate("KMGT", 1)
    for suffix, base in (("B", 1000), ("IB", 1024))
}


def send(
    files: Annotated[
        list[str],
        Argument(metavar="FILE...", help="JSON Lines, a JSON array or one event; - is stdin."),
    ],
    sink: options.Sink = None,
    mask_sql: options.MaskSql = False,
) -> None:
    """Send files of OpenLineage events straight to sinks.

    Example: rowline send events.jsonl --sink http://localhost:5000
    """
    import structlog

    from rowline.collector.delivery.send import send_files

    with spinner("Sending"):
        count = send_files(files, sink or [], mask_sql=mask_sql)
    structlog.get_logger().info("sent", events=count)


def watch(
    context: Context,
    paths: Annotated[
        list[str],
        Argument(
            metavar="PATH...", help="Tables, folders or prefixes that hold them, or catalogs."
        ),
    ],
    collector: CollectorOptions,
    watching: WatchOptions,
    listen: ListenOptions,
    once: Annotated[bool, Option("--once", help="Catch up, deliver, and exit.")] = False,
    metrics_port: MetricsPort = None,
) -> None:
    """Find tables, later ones too, and emit every commit in order.

    Example: rowline watch s3://lake/warehouse --sink marquez+http://localhost:5000
    """
    from rowline.service.serve import run
    from rowline.service.watch import open_watching, watch_once

    rules = read_rules(context.obj)
    if once:
        interrupt_on_sigterm()
        with spinner("Catching up") as show:
            watch_once(paths, collector, watching, threading.Event(), show, rules)
    else:
        with open_watching(paths, collector, watching, rules) as pipeline, stop_signals() as stop:
            run(pipeline, stop, listen, metrics_port)


def serve(
    context: Context,
    collector: CollectorOptions,
    listen: ListenOptions,
    watching: WatchOptions,
    paths: Annotated[
        list[str] | None, Option("--watch", metavar="PATH", help="Also watch these tables.")
    ] = None,
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free port.")] = 5050,
    max_queue_size: Annotated[
        str, Option(metavar="SIZE", help="The embedded queue answers 503 from here on.")
    ] = "10GB",
    write_token_file: Annotated[
        Path | None, Option(help="Bearer tokens for producers; or set ROWLINE_WRITE_TOKEN.")
    ] = None,
    show_values: options.ShowValues = None,
    values_token_file: Annotated[
        Path | None, Option(help="Bearer tokens for that; or set ROWLINE_VALUES_TOKEN.")
    ] = None,
    access_file: Annotated[
        Path | None, Option(metavar="FILE", help="Named readers, and the tables that each sees.")
    ] = None,
    query_memory: Annotated[
        str, Option(metavar="SIZE", help="A question about rows, or in SQL, may use so much.")
    ] = "4GB",
    query_timeout: Annotated[
        int,
        Option(metavar="SECONDS", min=1, max=86_400, help="A query may wait and run for so long."),
    ] = QUERY_SECONDS,
) -> None:
    """Take OpenLineage events over HTTP, deliver them to sinks, and serve the lineage page.

    Example: rowline serve --sink marquez+http://localhost:5000
    """
    from rowline.service.pipeline import open_pipeline
    from rowline.service.serve import serve

    memory, page = _parse_size(query_memory, "query-memory"), None
    if collector.store == "none" and (show_values or access_file):
        raise RowlineError("--show-values and --access-file are for queries, which need a store")
    if collector.store != "none":
        # The libraries that answer queries take 90 MB, which a server with no store can spare.
        from rowline.collector.intake.access import Tokens
        from rowline.web.questions import QuestionSetup, open_roots
        from rowline.web.readers import Readers
        from rowline.web.routes import routes

        values = Tokens("values", values_token_file) if show_values else None
        readers = Readers(access_file) if access_file else None
        if values and not (values.is_set or readers):
            raise RowlineError(
                "--show-values needs --values-token-file, ROWLINE_VALUES_TOKEN, or --access-file"
            )
        audit = SourceOptions(state=str(collector.state), store=collector.store)
        audit |= {"allow_root": list(watching.allow_root), "evidence": watching.evidence}
        roots, config = open_roots(show_values or (), audit), context.find_root().params["config"]
        setup = QuestionSetup(roots, audit, config and str(config), memory)
        page = partial(
            routes, question_setup=setup, values=values, readers=readers, any_host=listen.no_auth
        )
    size, rules = _parse_size(max_queue_size, "max-queue-size"), read_rules(context.obj)
    with (
        open_pipeline(collector, paths or (), watching, size, rules) as pipeline,
        stop_signals() as stop,
    ):
        serve(
            pipeline,
            stop,
            listen,
            port,
            write_token_file=write_token_file,
            has_readers=bool(access_file),
            more_routes=page and partial(page, pipeline),
            query_timeout=query_timeout,
        )


def forward(
    delivery: DeliveryOptions,
    listen: ListenOptions,
    once: Annotated[bool, Option("--once", help="Deliver what is queued, and exit.")] = False,
    metrics_port: MetricsPort = None,
    mask_sql: options.MaskSql = False,
) -> None:
    """Deliver the events in a queue to sinks, without taking any in.

    Example: rowline forward --queue kafka://localhost:9092/lineage --sink file:e.jsonl
    """
    from rowline.collector.delivery.collector import Collector
    from rowline.service.pipeline import Pipeline
    from rowline.service.serve import run

    if not delivery.sink:
        raise RowlineError("no sink to forward to; give one with --sink URL")
    place = delivery.state, delivery.queue
    if once:
        interrupt_on_sigterm()
        with Collector.existing(*place, mask_sql=mask_sql) as collector, spinner("Delivering"):
            collector.forward(delivery.sink)
    else:
        with Collector(*place, mask_sql=mask_sql) as collector, stop_signals() as stop:
            run(Pipeline(collector, delivery.sink), stop, listen, metrics_port)


def interrupt_on_sigterm() -> None:
    """Clean up as after Ctrl-C, and exit with a status that says the work is unfinished."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)


@contextmanager
def stop_signals() -> Iterator[threading.Event]:
    """SIGTERM and Ctrl-C set the event, so that the process can drain and exit normally."""
    stop = threading.Event()
    before = {n: signal.signal(n, lambda *_: stop.set()) for n in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _parse_size(text: str, option: str) -> int:
    match = re.fullmatch(r"(\d{1,15}) ?([A-Z]*)", text.upper())
    if not match or match[2] not in _UNITS or not int(match[1]):
        raise RowlineError(f"--{option} must be like 500MB or 10GiB, not {text!r}")
    return int(match[1]) * _UNITS[match[2]]
