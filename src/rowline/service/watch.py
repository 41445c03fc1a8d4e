"""Watching tables, either continuously or until they have caught up."""

import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

from rowline._core.errors import RowlineError
from rowline.rules.rule import RuleSet
from rowline.service.options import CollectorOptions
from rowline.service.pipeline import Pipeline, open_pipeline
from rowline.watch.options import WatchOptions


def open_watching(
    paths: Sequence[str],
    options: CollectorOptions,
    watching: WatchOptions,
    rules: RuleSet | None = None,
) -> AbstractContextManager[Pipeline]:
    # With Kafka, the process that reads the topic writes the store, so the default here is none.
    store = options.store or ("none" if options.queue else None)
    return open_pipeline(replace(options, store=store), paths, watching, rules=rules)


def watch_once(
    paths: Sequence[str],
    options: CollectorOptions,
    watching: WatchOptions,
    stop: threading.Event,
    on_progress: Callable[[str], None] = lambda _: None,
    rules: RuleSet | None = None,
) -> None:
    """Emit and deliver every new commit. Raises if a table or a sink fails, or `stop` is set."""
    stuck = None
    with open_watching(paths, options, watching, rules) as pipeline:
        collector, sinks, _, watcher, repair, retention, alerting, _ = pipeline
        with collector.forwarding(sinks):
            problems = watcher.catch_up(stop) if watcher else []
        if stop.is_set():
            raise RowlineError("the watcher was stopped before it had caught up")
        if sinks:
            on_progress("Delivering")
            # A sink that is stuck is no reason to leave the store's gaps unfilled.
            stuck = _forward(pipeline)
            if repair:
                repair.once(stop)
        if alerting:
            on_progress("Checking the rules")
            if alerting.once(stop):
                stuck = _forward(pipeline) or stuck
        if retention and not stuck:
            on_progress("Pruning")
            retention.once(stop)
    if stuck:
        raise stuck
    if problems:
        more = f" (and {len(problems) - 1} more; see `rowline status`)" if problems[1:] else ""
        raise RowlineError(problems[0] + more)


def _forward(pipeline: Pipeline) -> RowlineError | None:
    try:
        pipeline.collector.forward(pipeline.sinks)
    except RowlineError as error:
        return error
    return None
