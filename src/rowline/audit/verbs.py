"""git's verbs for rows: scan, diff, blame and revert."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, TypedDict, Unpack

from rowline import _api
from rowline._core.arguments import (
    Location,
    Pairing,
    Progress,
    TableArgument,
    VersionOrTime,
    Where,
    as_list,
    as_ref,
    pairing,
)
from rowline._core.errors import RowlineError
from rowline._core.settings import with_settings
from rowline.audit import api

if TYPE_CHECKING:
    import pyarrow as pa

    from rowline._api.authors import Authors
    from rowline.audit.blame.rows import Blame
    from rowline.audit.difference import Difference
    from rowline.audit.history import History
    from rowline.audit.stream import RecordStream
    from rowline.rows.scan import TableScan


class ScanOptions(TypedDict, total=False):
    at: VersionOrTime
    columns: str | Sequence[str]
    where: Where | None
    allow_root: Location | Sequence[Location]
    state: Location
    store: str | None


class DiffOptions(TypedDict, total=False):
    base: VersionOrTime
    head: VersionOrTime
    key: str | Sequence[str]
    by: Pairing | None
    columns: str | Sequence[str]
    allow_root: Location | Sequence[Location]
    state: Location
    store: str | None


class BlameOptions(api.PairingOptions, total=False):
    at: VersionOrTime
    where: Where | None
    column: str | None


class RevertOptions(api.PairingOptions, total=False):
    run: str | None
    from_: VersionOrTime
    to: VersionOrTime
    out: Location | None


def scan(table: TableArgument, **options: Unpack[ScanOptions]) -> pa.RecordBatchReader:
    """Return the table's rows at a version, with `_row_id` and `_row_version`."""
    import pyarrow as pa

    from rowline.rows.scan import TableScan

    options = with_settings("scan", options, ScanOptions)
    opened = _api.open_table(table, options)
    with opened.naming_errors():
        found = TableScan(opened, as_ref(options.get("at")), options.get("where"))
        schema, batches = found.batches(as_list(options.get("columns")))

    def named() -> Iterator[pa.RecordBatch]:
        with opened.naming_errors():
            yield from batches

    return pa.RecordBatchReader.from_batches(schema, named())


def revert(table: TableArgument, **options: Unpack[RevertOptions]) -> pa.RecordBatchReader:
    """Return the rows to put back to undo a run or a range, while later changes are kept.

    `out` is a folder for those rows and the statements that write them. The table is only read.
    """
    return open_revert(table, with_settings("revert", options, RevertOptions)).reader()


def open_diff(
    table: TableArgument, other: TableArgument | None, options: DiffOptions
) -> tuple[Difference, RecordStream]:
    from rowline.audit.difference import Difference

    by = pairing(options.get("by"))
    tables = (
        _api.open_table(table, options),
        None if other is None else _api.open_table(other, options),
    )
    difference = Difference(*tables, as_ref(options.get("base")), as_ref(options.get("head")))
    key, columns = as_list(options.get("key")), as_list(options.get("columns"))
    return difference, difference.records(key, by, columns)


def open_blame(
    table: TableArgument, options: BlameOptions, progress: Progress = iter
) -> tuple[Blame, RecordStream]:
    from rowline.audit.blame.rows import Blame
    from rowline.audit.stream import RecordStream
    from rowline.rows.scan import reading

    key, by = as_list(options.get("key")), pairing(options.get("by"))
    found, history = _open(table, options, options.get("at"), options.get("where"))
    with found.table.naming_errors(), api.open_authors(options) as authors:
        blamed = Blame(found, history, authors, key, by, options.get("column"))
        with reading(found.at.version):
            blamed.walk_back(progress)
    tables = _lazily(blamed.tables(), history, authors)
    return blamed, RecordStream(blamed.schema, tables, found.columns.all)


def open_revert(
    table: TableArgument, options: RevertOptions, progress: Progress = iter
) -> RecordStream:
    from rowline.audit.revert.folder import RevertFolder
    from rowline.audit.revert.plan import RevertPlan
    from rowline.audit.stream import RecordStream

    run, start, end = options.get("run"), options.get("from_"), options.get("to")
    if not run and start is None:
        raise RowlineError("say what to undo: give --run ID, or --from VERSION and --to VERSION")
    found, history = _open(table, options, start=start)
    key, by = as_list(options.get("key")), pairing(options.get("by"))
    with found.table.naming_errors(), api.open_authors(options) as authors:
        plan = RevertPlan(found, history, authors, key, by)
        folder = RevertFolder(out, found.table, plan) if (out := options.get("out")) else None
        if run:
            plan.feed.restrict_to_run(run)
        undone = plan.feed.indexes
        if end is not None:
            versions = {step.commit.version for step in history.until(end).steps}
            undone = [n for n in undone if history.steps[n].commit.version in versions]
        tables: Iterable[pa.Table] = plan.tables(undone, progress)
        if folder:
            folder.write(tables, history.newest_row_version())
            tables = folder.read()
    shown = plan.key or [(plan.columns[0].name,)]
    return RecordStream(plan.schema, _lazily(tables, history, authors), plan.columns, shown)


def _open(
    table: TableArgument,
    options: api.SourceOptions,
    at: VersionOrTime = None,
    where: Where | None = None,
    start: VersionOrTime = None,
) -> tuple[TableScan, History]:
    """A version's rows, and the commits that led to it."""
    from rowline.audit.history import History
    from rowline.emitters.protocol.span import parse_bound
    from rowline.emitters.tables.table import no_table
    from rowline.rows.scan import TableScan

    audited = api.open_table(table, options)
    if not audited.table:
        raise no_table(audited.root)
    with audited.naming_errors():
        found = TableScan(audited.table, as_ref(at), where)
        span = found.at.history._replace(start=parse_bound(start, end=False))
        return found, History(audited, span)


def _lazily(tables: Iterable[pa.Table], history: History, authors: Authors) -> Iterator[pa.Table]:
    with history.audited.naming_errors(), authors.store or nullcontext():
        yield from tables
