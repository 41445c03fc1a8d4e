"""The watcher: one recurring task for each source, and one for each table."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial

import structlog
from msgspec.structs import replace

from rowline._core.errors import RowlineError
from rowline._core.text import first_of
from rowline._core.times import now_millis
from rowline.emitters.protocol.follower import Start
from rowline.watch.cursors import TableProgress, WatchStatus
from rowline.watch.pacing import MAX_BACKOFF_SECONDS, Pacing
from rowline.watch.scheduler import Scheduler
from rowline.watch.sources import Failure, TableSource, open_source
from rowline.watch.standby import Report, WatchLock
from rowline.watch.watched_table import WatchContext, WatchedTable, error_message

GRACE_SECONDS = 10.0
EXPIRY_SECONDS = 3600.0
STANDBY_SECONDS = 0.2

log = structlog.get_logger()


class Watcher:
    def __init__(
        self,
        context: WatchContext,
        paths: Sequence[str],
        start: Start,
        pacing: Pacing,
        lock_for: Callable[[list[str]], WatchLock],
    ) -> None:
        """`lock_for` gives the lock of the sources that have these keys."""
        self._context, self._pacing, self._interval = context, pacing, pacing.interval
        self._sources = [open_source(path, context.rules, context.allow_roots) for path in paths]
        self._starts = {s.key: context.cursors.first_start(s.key, start) for s in self._sources}
        self._watch_lock = lock_for(sorted(self._starts))
        self._lock = threading.Lock()
        self._tables: dict[str, WatchedTable] = {}
        self._statuses: dict[str, WatchStatus] = {}
        self._checked_ms: dict[str, int] = {}  # by status: when its last finished check began
        self._removed_keys: set[str] = set()
        self._unsaved_keys: set[str] = set()
        self._empty_sources: set[str] = set()
        self._unsearched_sources = set(self._starts)
        self._scheduler = Scheduler()
        self._once = self._has_worked = False

    def statuses(self) -> list[WatchStatus]:
        with self._lock:
            return list(self._statuses.values())

    def caught_up_times(self) -> dict[str, int | None]:
        """By location, a time up to which each table's commits are all queued, if one is known."""
        with self._lock:
            return {table.progress.root: table.caught_up_ms for table in self._tables.values()}

    def tables_to_check(self, wanted: Callable[[TableProgress], bool]) -> list[WatchedTable]:
        """Its tables, dropped ones too, at their saved cursors. They share nothing with the polls.

        There are none while it stands by.
        """
        sources = {source.key: source for source in self._sources}
        return [
            self._open_table(source, progress)
            for progress in (self._context.cursors.load() if self._has_worked else ())
            if (source := sources.get(progress.source)) and self._owns(source, progress)
            if wanted(progress)
        ]

    def _owns(self, source: TableSource, progress: TableProgress) -> bool:
        return source.covers(progress.label) and self._context.rules.shard.owns(progress.root)

    def _open_table(self, source: TableSource, progress: TableProgress) -> WatchedTable:
        start = Start() if progress.recreated else self._starts[source.key]
        return WatchedTable(self._context, source, progress, start)

    def catch_up(self, stop: threading.Event) -> list[str]:
        """Run until every table has caught up or failed, and return the failures."""
        self._once, began_ms = True, now_millis()
        with closing(self._watch_lock):
            for _ in self._standing_by(stop):
                # The holder may never end, so it is enough that it has done this run's work.
                if (report := self._watch_lock.report()).checked_ms > began_ms:
                    return list(report.failures)
            self._work(stop)
        return list(self._report().failures)

    def run(self, stop: threading.Event) -> None:
        """Watch until `stop` is set."""
        with closing(self._watch_lock):
            for _ in self._standing_by(stop):
                pass
            self._work(stop)

    def _standing_by(self, stop: threading.Event) -> Iterator[None]:
        """Yield now and then, until this watcher has the lock or `stop` is set."""
        if self._watch_lock.try_acquire():
            return
        sources = list(self._starts)
        log.info("standing_by", sources=sources, reason="another process watches them")
        while not stop.wait(STANDBY_SECONDS):
            if self._watch_lock.try_acquire():
                log.info("taking_over", sources=sources)
                return
            yield

    def _report(self) -> Report:
        with self._lock:
            checked_ms = min((self._checked_ms.get(key, 0) for key in self._statuses), default=0)
            failed = [(each, each.error) for each in self._statuses.values() if each.error]
        failures = (error if each.is_source else f"{each.label}: {error}" for each, error in failed)
        return Report(checked_ms, tuple(failures))

    def _work(self, stop: threading.Event) -> None:
        if stop.is_set():
            return
        context, self._has_worked = self._context, True
        last_statuses = {status.key: status for status in context.cursors.statuses()}
        stored = context.cursors.load()
        for source in self._sources:
            self._set_status(_source_key(source), source.key, is_source=True)
            # A table that was dropped while no watcher ran is in no listing, but must be noticed.
            for progress in stored:
                if progress.source == source.key and not progress.dropped:
                    source.known.add(progress.label)
                    self._watch(source, progress, last_statuses.get(progress.key))
            self._scheduler.add(partial(self._discover, source))
        self._scheduler.add(self._drop_expired_values)
        if not self._once:
            self._scheduler.add(self._save_statuses, time.monotonic() + min(self._interval, 1))
        self._scheduler.run(stop, GRACE_SECONDS)
        self._save_statuses()

    def _watch(
        self, source: TableSource, progress: TableProgress, last_status: WatchStatus | None = None
    ) -> None:
        if not self._owns(source, progress):
            return
        table = self._open_table(source, progress)
        with self._lock:
            if self._tables.setdefault(progress.key, table) is not table:
                return
            self._removed_keys.discard(progress.key)
            if last_status:
                self._statuses[progress.key] = last_status
        self._set_status(progress.key, progress.label)
        self._scheduler.add(partial(self._poll, table))

    def _discover(self, source: TableSource) -> float | None:
        began, began_ms, key = time.monotonic(), now_millis(), _source_key(source)
        failures: list[Failure] = []
        try:
            for found in source.discover():
                if isinstance(found, Failure):
                    failures.append(found)
                elif found.key not in self._tables:
                    self._watch(source, self._with_stored_cursor(found))
        except Exception as error:
            # A table may have been discovered without being watched yet, so discover all again.
            source.known.clear()
            failures.append(Failure(source.key, error_message(error, source.key)))
        if not (failures or any(each.source is source for each in list(self._tables.values()))):
            if key not in self._empty_sources:
                log.warning("no_tables_yet", source=source.key)
            self._empty_sources.add(key)
        problem = first_of([f"{label}: {error}" for label, error in failures]) if failures else None
        self._set_status(key, source.key, is_source=True, error=problem, caught_up=not failures)
        self._checked_ms[key] = began_ms
        if not failures:
            self._warn_of_unused_patterns(source)
        # Searching a large lake is slow, so it gets a twentieth of the time at most.
        pause = max(2 * self._interval, min(20 * (time.monotonic() - began), MAX_BACKOFF_SECONDS))
        return None if self._once else time.monotonic() + pause

    def _warn_of_unused_patterns(self, searched: TableSource) -> None:
        """Once, when the last source has been searched. A mistyped pattern would go unseen."""
        with self._lock:
            is_last = self._unsearched_sources == {searched.key}
            self._unsearched_sources.discard(searched.key)
        if is_last:
            tables = [each.matcher(label) for each in self._sources for label in list(each.known)]
            for option, pattern in self._context.rules.unused_patterns(tables):
                log.warning("pattern_matches_no_table", option=option, pattern=pattern)

    def _with_stored_cursor(self, found: TableProgress) -> TableProgress:
        for stored in self._context.cursors.load(found.key):
            if stored.format == found.format:
                return replace(stored, source=found.source, name=found.name, symlink=found.symlink)
            return replace(found, evidence=stored.evidence, recreated=True)
        return found

    def _poll(self, table: WatchedTable) -> float | None:
        began, key = time.monotonic(), table.progress.key
        problem, old_label = None, table.progress.label
        try:
            caught_up = table.poll()
        except Exception as error:
            caught_up, problem = False, error_message(error, table.progress.label)
        if table.ended:
            self._stop_watching(table)
        if self._once and (table.ended or table.progress.label != old_label):
            # Another table may have taken its name or its folder, so search again.
            self._scheduler.add(partial(self._discover, table.source))
        if table.ended:
            return None
        cursor, label = table.progress.cursor, table.progress.label
        version = cursor.table_version if cursor else None
        self._set_status(key, label, version=version, error=problem, caught_up=caught_up)
        if caught_up:
            table.caught_up_ms = table.asked_ms
        if caught_up or problem:
            self._checked_ms[key] = table.asked_ms
        failures = table.consecutive_failures = table.consecutive_failures + 1 if problem else 0
        if not (caught_up or problem):
            return time.monotonic()
        if self._once:
            return None
        # Polling a local disk costs no request.
        if problem or table.progress.root.startswith("/"):
            return began + self._pacing.after_failures(failures)
        return began + self._pacing.after_idling(table.idle_seconds())

    def _stop_watching(self, table: WatchedTable) -> None:
        key = table.progress.key
        log.info("table_gone", table=table.progress.label)
        with self._lock:
            del self._tables[key], self._statuses[key]
            self._checked_ms.pop(key, None)
            self._removed_keys.add(key)
        table.source.known.discard(table.progress.label)

    def _set_status(
        self,
        key: str,
        label: str,
        *,
        is_source: bool = False,
        version: str | None = None,
        error: str | None = None,
        caught_up: bool = False,
    ) -> None:
        now = now_millis()
        with self._lock:
            before = self._statuses.get(key)
            self._unsaved_keys.add(key)
            self._statuses[key] = WatchStatus(
                key=key,
                label=label,
                is_source=is_source,
                version=version or (before.version if before else None),
                caught_up_ms=before.caught_up_ms if before and not caught_up else now,
                error=error,
            )
        if error and not (before and before.error == error):
            log.error("source_failing" if is_source else "table_failing", name=label, reason=error)

    def _drop_expired_values(self) -> float | None:
        try:
            if count := self._context.evidence.drop_expired_values():
                log.info("captured_values_expired", files=count)
        except RowlineError as error:
            log.error("captured_values_not_expired", reason=str(error))
        return None if self._once else time.monotonic() + EXPIRY_SECONDS

    def _save_statuses(self) -> float:
        with self._lock:
            removed, self._removed_keys = self._removed_keys, set()
            unsaved, self._unsaved_keys = self._unsaved_keys, set()
            statuses = [self._statuses[key] for key in unsaved if key in self._statuses]
        try:
            self._context.cursors.save_statuses(statuses, removed)
            if not self._once:
                self._watch_lock.publish(self._report())
        except RowlineError as error:
            with self._lock:
                self._removed_keys |= removed
                self._unsaved_keys |= unsaved
            log.error("status_not_saved", reason=str(error))
        return time.monotonic() + self._interval


def _source_key(source: TableSource) -> str:
    return f"source {source.key}"
