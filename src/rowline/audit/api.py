"""Opens a table's history, its changes and its traces, by the options of a command."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, NamedTuple, TypedDict

from rowline._api.names import open_by_any_name
from rowline._core.arguments import (
    Location,
    Pairing,
    Progress,
    TableArgument,
    VersionOrTime,
    Where,
    as_list,
    pairing,
)
from rowline._core.errors import RowlineError
from rowline._core.settings import DEFAULT_STATE

if TYPE_CHECKING:
    import pyarrow as pa

    from rowline._api.authors import Authors
    from rowline.audit.history import AuditedTable, History
    from rowline.audit.positions import Position
    from rowline.audit.stream import RecordStream
    from rowline.audit.trace import Tracer


class SourceOptions(TypedDict, total=False):
    allow_root: Location | Sequence[Location]
    state: Location
    store: str | None
    evidence: Location | None


class PairingOptions(SourceOptions, total=False):
    key: str | Sequence[str]
    by: Pairing | None


class AuditOptions(PairingOptions, total=False):
    branch: str | None


class RangeOptions(AuditOptions, total=False):
    from_: VersionOrTime
    to: VersionOrTime
    run: str | None


class ChangesOptions(RangeOptions, total=False):
    net: bool
    where: Where | None
    columns: str | Sequence[str]
    cursor: Location | None
    after: str | None


class Changes(NamedTuple):
    records: RecordStream
    end: Callable[[], str]
    """The position after the last record."""


def open_table(table: TableArgument, options: SourceOptions) -> AuditedTable:
    from rowline.audit.history import AuditedTable
    from rowline.emitters.storage import typed_location
    from rowline.evidence.folder import evidence_location

    roots = [typed_location(root) for root in as_list(options.get("allow_root"))]
    evidence = evidence_location(options.get("evidence"), state_folder(options))
    return open_by_any_name(lambda each: AuditedTable(each, roots, evidence), table, options)


def open_history(
    table: TableArgument,
    options: AuditOptions,
    from_: VersionOrTime = None,
    to: VersionOrTime = None,
    *,
    statistics: bool = False,
    position: Position | None = None,
) -> History:
    from rowline.audit.history import History
    from rowline.audit.positions import resume
    from rowline.emitters.diff.key import NEEDS_KEY
    from rowline.emitters.protocol.span import Span, parse_bound

    bounds = parse_bound(from_, end=False), parse_bound(to, end=True)
    audited, span = open_table(table, options), Span(*bounds, options.get("branch"), statistics)
    with audited.naming_errors():
        history = resume(audited, position, span) if position else History(audited, span)
        if pairing(options.get("by")) == "key":
            # A trace can go by the columns of its --where instead.
            if not (statistics or history.resolve_key(as_list(options.get("key")))):
                raise RowlineError(NEEDS_KEY)
            history.pair_by_key()
        return history


def open_changes(
    table: TableArgument,
    options: ChangesOptions,
    progress: Progress = iter,
) -> Changes:
    import pyarrow as pa

    from rowline.audit import positions
    from rowline.audit.selection import Selection
    from rowline.audit.stream import RecordStream

    after, start = options.get("after"), options.get("from_")
    if after and start is not None:
        raise RowlineError("--after says where to begin, so leave out --from")
    position = positions.Position.parse(after, "--after") if after else None
    history = open_history(table, options, start, options.get("to"), position=position)
    first = positions.first_index(history, position)
    with history.audited.naming_errors():
        selection = Selection(
            history.columns, options.get("where"), as_list(options.get("columns"))
        )
        key = history.shown_key(as_list(options.get("key")))
    schema, tables = open_feed(history, options, progress, first)

    def records() -> Iterator[pa.Table]:
        whole_from = first if options.get("net") else None
        placed = positions.with_positions(history, map(selection.rows, tables), whole_from)
        return map(selection.project, placed)

    def end() -> str:
        has_moved = history.steps[first:] or not position
        return str(positions.position_at_end(history) if has_moved else position)

    schema = selection.project(schema.empty_table()).schema.append(
        pa.field("position", pa.string())
    )
    return Changes(RecordStream(schema, records(), selection.columns, key), end)


def open_feed(
    history: History, options: RangeOptions, progress: Progress = iter, first: int = 0
) -> tuple[pa.Schema, Iterator[pa.Table]]:
    from rowline.audit.changes import ChangeFeed
    from rowline.audit.net import NetChangeFeed

    with history.audited.naming_errors(), open_authors(options) as authors:
        feed_class = NetChangeFeed if options.get("net") else ChangeFeed
        feed = feed_class(history, authors, as_list(options.get("key")))
        if run := options.get("run"):
            feed.restrict_to_run(run)
        feed.indexes = [index for index in feed.indexes if index >= first]

    def tables() -> Iterator[pa.Table]:
        with history.audited.naming_errors(), authors.store or nullcontext():
            yield from feed.tables(progress(feed.indexes))

    return feed.builder.schema, tables()


@contextmanager
def open_tracer(
    history: History,
    where: Where | None,
    row_id: int | Sequence[int] | None,
    options: AuditOptions,
    progress: Progress = iter,
) -> Iterator[Tracer]:
    from pyroaring import BitMap64

    from rowline.audit.trace import Tracer
    from rowline.emitters.diff.key import UnusedKeyNotice
    from rowline.rows.row_filter import RowFilter
    from rowline.rows.where import parse_where

    ids = [row_id] if isinstance(row_id, int) else list(row_id or ())
    if bool(where) == bool(ids):
        raise RowlineError("say which row: give either --where COL=VALUE or --row-id N")
    if any(not 0 <= each < 1 << 63 for each in ids):
        raise RowlineError("a row id is a number from 0 up, as `rowline log` shows them")
    if ids and history.by_key:
        raise RowlineError("--by key leaves row ids aside, so pick the row with --where")
    with history.audited.naming_errors(), open_authors(options) as authors:
        row_filter = RowFilter(BitMap64(ids), parse_where(history.columns, where))
        key = history.resolve_key(as_list(options.get("key")))
        notice = UnusedKeyNotice(history.audited.root, has_key=bool(options.get("key")))
        yield Tracer(history, authors, row_filter, key, progress, notice)


def open_authors(options: PairingOptions) -> AbstractContextManager[Authors]:
    from rowline._api import authors

    return authors.open_authors(options.get("store"), options.get("state"))


def state_folder(options: SourceOptions) -> Location:
    return options.get("state") or DEFAULT_STATE
