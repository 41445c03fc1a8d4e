"""Checks the options of `why`, and opens the table and the rows that it asks about."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from rowline._core.arguments import TableArgument, Where, as_list, as_ref
from rowline._core.errors import RowlineError
from rowline.audit.why.options import WhyOptions

if TYPE_CHECKING:
    import pyarrow as pa

    from rowline.audit.why.causes import Cause
    from rowline.audit.why.lake import LakeReader, TableAt
    from rowline.audit.why.source_rows import SourceRows
    from rowline.rows.row_set import RowSet

REPLAY_SECONDS = 300.0


class WhyQuestion(NamedTuple):
    lake: LakeReader
    at: TableAt
    rows: RowSet
    """The rows that match at that version."""
    depth: int | None
    cause: Cause | None
    """The last change to the rows, if the option `changed` is set."""

    def sources(self) -> Iterator[tuple[int, SourceRows]]:
        from rowline.audit.why.sources import walk

        return walk(self.lake, self.at, self.rows, self.depth)

    def records(self) -> tuple[pa.Schema, Iterator[pa.Table]]:
        from rowline.audit.why import cause_records, sources

        if self.cause:
            return cause_records.SCHEMA, cause_records.records(self.lake, self.cause)
        return sources.SCHEMA, sources.records(self.sources())


@contextmanager
def open_question(
    table: TableArgument, where: Where | None, options: WhyOptions
) -> Iterator[WhyQuestion]:
    from rowline.audit.why.causes import CauseFinder
    from rowline.audit.why.lake import LakeReader, TableAt
    from rowline.rows.row_set import TableRows
    from rowline.rows.scan import TableScan, reading

    depth, changed, column = options.get("depth"), options.get("changed"), options.get("column")
    if not where:
        raise RowlineError("say which row: give --where COL=VALUE")
    if depth is not None and depth < 1:
        raise RowlineError("the depth must be 1 or more; leave it out for no limit")
    if column and not changed:
        raise RowlineError("--column says which column's change to explain, so add --changed")
    if options.get("key") and not changed:
        raise RowlineError("--key pairs a row with its earlier value, so add --changed")
    with LakeReader(options, options.get("replay_timeout") or REPLAY_SECONDS) as lake:
        node, opened = lake.find(table)
        with opened.naming_errors():
            scan = TableScan(opened, as_ref(options.get("at")), where)
            at, cause = TableAt(node, scan.at.version), None
            with reading(at.version):
                rows = TableRows.of(scan).matching({})
            if changed:
                key = as_list(options.get("key"))
                cause = CauseFinder(lake, depth).of_last_change(at, where, key, column)
            elif not rows:
                raise RowlineError("no row matches; for one that is gone, add --changed or --at")
        yield WhyQuestion(lake, at, rows, depth, cause)
