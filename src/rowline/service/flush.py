"""Sending the events that Python, Airflow and dbt runs left in their outboxes."""

from collections.abc import Collection
from urllib.parse import quote

import structlog

from rowline._core.address import Address
from rowline._core.errors import RowlineError
from rowline._runs.outbox import dead_letter_warnings, outbox_statuses
from rowline._runs.settings import RunSettings
from rowline.collector.delivery.collector import Collector


def flush(settings: RunSettings, instead_of: str | None = None) -> None:
    """Deliver the outboxes, or raise. The events for `instead_of` go to the given sink."""
    if not (outboxes := outbox_statuses(settings.state)):
        raise RowlineError(
            f"no run has left events in {settings.state}; give the job's folder with --state"
        )
    urls = {Address(url).name: url for url in settings.sinks}
    if instead_of:
        if not settings.has_sink:
            raise RowlineError("--instead-of needs the sink that is to get the events; give --sink")
        waiting = [status.sink for _, status in outboxes if status.lag]
        urls = {instead_of: _replacement_url(settings.sinks, instead_of, waiting)}
    problems, sent = [], 0
    for folder, (name, lag, _) in outboxes:
        if lag and name in urls:
            with Collector(folder, mask_sql=settings.mask_sql) as collector:
                try:
                    collector.forward([urls[name]], stuck_timeout=settings.timeout)
                except RowlineError as error:
                    problems.append(str(error))
                sent += max(0, lag - sum(each.lag or 0 for each in collector.status()))
        elif lag:
            remedy = f"give that sink, or another with --instead-of {name}"
            problems.append(f"{lag} events wait for {name}: {remedy}")
        problems += dead_letter_warnings(folder) if name in urls else ()
    structlog.get_logger().info("flushed", events=sent)
    if problems:
        raise RowlineError("; ".join(problems))


def _replacement_url(sinks: list[str], name: str, waiting: Collection[str]) -> str:
    """The new sink's URL with the old sink's name, so that it takes over that queue position."""
    if name not in waiting:
        raise RowlineError(f"no events wait for {name}; `rowline flush` lists those that do")
    if len(sinks) > 1:
        raise RowlineError("--instead-of replaces one sink; give one --sink")
    base, _, query = sinks[0].partition("?")
    options = [each for each in query.split("&") if each and not each.startswith("name=")]
    return f"{base}?{'&'.join([*options, 'name=' + quote(name, safe='')])}"
