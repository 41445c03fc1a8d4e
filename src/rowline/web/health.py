"""The endpoints that say how the sinks and the watched tables are doing."""

from datetime import datetime
from itertools import islice

from msgspec.structs import replace

from rowline._core.errors import ForbiddenError
from rowline._core.times import now_millis, parse_time
from rowline.service.queries import Kind
from rowline.store import visibility
from rowline.store.records import Record
from rowline.web.endpoints import Backend, Page, PagedQuery, Table, by_path


class SinkHealth(Record, frozen=True, kw_only=True):
    """`lag` is null while the queue cannot be reached."""

    sink: str
    lag: int | None
    delivered: int
    duplicates: int
    filtered: int
    lost: int
    dead_letters: int
    problem: str | None


class Watched(Record, frozen=True, kw_only=True):
    """A table, or a source in which tables are looked for. `lagSeconds` is since it caught up."""

    name: str
    is_source: bool
    version: str | None
    lag_seconds: int | None
    problem: str | None


class DeadLetter(Record, frozen=True, kw_only=True):
    id: int
    sink: str
    time: datetime
    reason: str


class StatusQuery(PagedQuery, kw_only=True):
    def kind(self) -> Kind:
        # It needs no store, and is asked most when the store hangs.
        return "status"


class WatchedQuery(PagedQuery, kw_only=True):
    table: Table | None = None

    def kind(self) -> Kind:
        return "status" if self.table is None else "lookup"


def status(backend: Backend, query: StatusQuery) -> Page[SinkHealth]:
    """How far each sink has come through the queue."""
    sinks = backend.collector.status() if backend.collector else []
    health = [SinkHealth(sink=each.sink, lag=each.lag, **each.totals._asdict()) for each in sinks]
    if backend.is_restricted:
        # A sink's reply may quote any table's event.
        health = [replace(x, problem=x.problem and "see the server's log") for x in health]
    return query.page_of_all(health)


def watched(backend: Backend, query: WatchedQuery) -> Page[Watched]:
    """The watched tables and their sources, those with a problem first."""
    if query.table is None:
        _require_all_lineage(backend)
        statuses = backend.watch_statuses(None)
    else:
        node = backend.store.describe(query.table).node
        statuses = backend.watch_statuses(node.path) if node.path and not node.dropped_at else ()
    found = [
        Watched(
            name=each.label,
            is_source=each.is_source,
            version=each.version,
            lag_seconds=None
            if each.is_source
            else max(now_millis() - each.caught_up_ms, 0) // 1000,
            problem=visibility.scrubbed(each.error),
        )
        for each in statuses
    ]
    return query.page_of_all(sorted(found, key=lambda x: (not x.problem, not x.is_source, x.name)))


def dead_letters(backend: Backend, query: StatusQuery) -> Page[DeadLetter]:
    """The events that a sink would not take, oldest first, each with the reason."""
    _require_all_lineage(backend)
    letters = backend.collector.delivery_state.dead_letters() if backend.collector else ()
    own = islice(letters, query.offset, query.offset + query.limit + 1)
    return query.page(
        [DeadLetter(id=x.id, sink=x.sink, time=parse_time(x.time), reason=x.reason) for x in own]
    )


def _require_all_lineage(backend: Backend) -> None:
    if backend.is_restricted:
        raise ForbiddenError("this may name any table, so it needs the right to all lineage")


ENDPOINTS = by_path([status, watched, dead_letters])
