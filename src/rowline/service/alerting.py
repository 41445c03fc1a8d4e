"""Running the rules beside a collector, continuously or once."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING

import structlog
from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from rowline._core.address import Address
from rowline._core.errors import RowlineError, safe_message
from rowline._core.times import MINUTE, now_millis
from rowline.collector.delivery.collector import Collector
from rowline.collector.sinks import open_sink
from rowline.facets.names import dataset_name, path_of
from rowline.rules.conditions import refuse_bad_conditions
from rowline.rules.monitor import Monitor, ReadUntil
from rowline.rules.rule import Destination, Rule
from rowline.service.options import CollectorOptions
from rowline.store.database import DatabaseError
from rowline.watch.pacing import MAX_BACKOFF_SECONDS

if TYPE_CHECKING:
    from rowline.watch.watcher import Watcher

# After a start, other processes get this long to report commits before a table counts as late.
_SETTLING_MILLIS = 5 * MINUTE

log = structlog.get_logger()


def refuse_bad_destination(destination: Destination) -> None:
    try:
        with closing(open_sink(Address(destination.sink))):
            pass
    except RowlineError as error:
        raise RowlineError(f"{destination.origin}: {error}") from None


class Alerting:
    """Make it before delivery starts, so that the rules miss no commit."""

    def __init__(
        self,
        store_sink: str,
        rules: Sequence[Rule],
        options: CollectorOptions,
        collector: Collector,
        watcher: "Watcher | None",
    ) -> None:
        self._store_name = Address(store_sink).name
        self._collector, self._watcher = collector, watcher
        self._wait = options.alert_wait
        self._checked_at = self._started_at = now_millis()
        self._failure: str | None = None
        if options.page_url and not options.page_url.startswith(("http://", "https://")):
            raise RowlineError("--page-url must begin with http:// or https://")
        wait = round(self._wait * 1000)
        self.monitor = Monitor(store_sink, rules, collector.put, wait, self._started_at)
        self.monitor.page_url = options.page_url
        try:
            refuse_bad_conditions(store_sink, rules)
            self.monitor.switch_on()
        except DatabaseError as error:
            # Events must be accepted all the same. The first check switches the rules on.
            self._report(error)

    def close(self) -> None:
        self.monitor.close()

    def run(self, stop: threading.Event) -> None:
        """Check ten times within each wait, until `stop` is set."""
        while not stop.wait(min(max(self._wait / 10, 0.2), 5)):
            try:
                self.monitor.note_arrivals(now_millis())
                self._check(stop, settling=_SETTLING_MILLIS)
            except Exception as error:
                # The queue and the store are closed soon after `stop` is set.
                if not stop.is_set():
                    self._report(error)

    def once(self, stop: threading.Event) -> int:
        """Check all that the store has, after the wait. Returns how many events that queued."""
        if self.monitor.note_arrivals(now_millis()) and stop.wait(self._wait):
            return 0
        return self._check(stop, settling=0, last=True)

    def _check(self, stop: threading.Event, *, settling: int, last: bool = False) -> int:
        now = now_millis()
        read_until = self._read_until(now, settling)
        # A run's events that wait in the queue have come in time.
        if not self._collector.await_delivery(self._store_name, stop, wait=not last):
            if last:
                log.warning(
                    "rules_not_checked", reason="the store is behind; the next run will check them"
                )
            return 0
        count = self.monitor.check(now, read_until, last=last)
        self._checked_at, self._failure = now, None
        return count

    def _read_until(self, now: int, settling: int) -> ReadUntil:
        """The time up to which each table has been read, so a slow watcher makes none late."""
        watched = self._watcher.caught_up_times() if self._watcher else {}
        by_path = {path_of(*dataset_name(root)): time for root, time in watched.items()}
        has_settled = now - self._started_at >= settling

        def read_until(path: str | None) -> int | None:
            if path in by_path:
                return by_path[path]
            # Another watcher may leave an idle table in an object store unpolled for this long.
            unpolled = MAX_BACKOFF_SECONDS if path and not path.startswith("/") else 0
            return now - round((self._wait + unpolled) * 1000) if has_settled else None

        return read_until

    def _report(self, error: Exception) -> None:
        if self._failure != safe_message(error):
            self._failure = safe_message(error)
            unexpected = not isinstance(error, RowlineError)
            log.error("rules_not_checked", reason=self._failure, exc_info=unexpected)

    def collect(self) -> Iterator[Metric]:
        """The Prometheus metrics. The counters are the store's, so they survive a restart."""
        labels = ["rule"]
        fired = CounterMetricFamily(
            "rowline_rule_fired", "Alerts that the rule has raised.", labels=labels
        )
        undecided = CounterMetricFamily(
            "rowline_rule_undecided",
            "Checks of a commit that the rule could not decide.",
            labels=labels,
        )
        error = GaugeMetricFamily(
            "rowline_rule_error", "1 while its condition fails.", labels=labels
        )
        for name, progress in self.monitor.progress.items():
            fired.add_metric([name], progress.fired)
            undecided.add_metric([name], progress.undecided)
            error.add_metric([name], name in self.monitor.evaluator.failed)
        lag = (now_millis() - self._checked_at) / 1000
        yield from (fired, undecided, error)
        yield GaugeMetricFamily("rowline_rules_lag_seconds", "Time since the rules last ran.", lag)
