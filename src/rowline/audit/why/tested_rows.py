"""Finds rows that decide a result without being its sources, as in NOT EXISTS or outer joins."""

from collections.abc import Sequence

from rowline.audit.why.hop import RowHop
from rowline.audit.why.lake import LakeReader, TableAt
from rowline.audit.why.source_rows import SourceRows
from rowline.rows.row_set import RowSet
from rowline.store.records import Node

Hops = Sequence[tuple[RowHop | None, list[SourceRows]]]
"""For each commit that wrote some rows, their sources. A commit that is not known has no hop."""


def found_in(table: Node, side: Hops) -> list[SourceRows]:
    """The source rows in this table. Entries with no known commit or run count for any table."""
    return [
        each
        for hop, found in side
        for each in found
        if each.at.table.id == table.id or not (hop and hop.origin)
    ]


def rows_in(table: Node, side: Hops) -> list[RowSet]:
    return [each.rows for each in found_in(table, side) if each.rows]


def tested_rows(
    lake: LakeReader, source: TableAt, start: Sequence[str | None], old: Hops, new: Hops
) -> tuple[list[RowSet], list[RowSet]] | None:
    """The source's rows that the old and the new run tested against.

    Returns None if each run would have given the same rows with the other's version of the source.
    """
    table = source.table
    before: list[RowSet] = []
    after: list[RowSet] = []
    for side, opposite, version in (
        (old, new, source.version),
        (new, old, next(iter(start), None)),
    ):
        for hop, sources in side if version else ():
            if not (hop and hop.replay):
                continue
            for read in (x for x, at in hop.versions.items() if at.table.id == table.id):
                other = lake.rows(TableAt(table, version))
                mixed = other.with_rows_swapped(
                    rows_in(table, opposite), rows_in(table, [(hop, sources)])
                )
                if found := hop.replay.if_tested_against(
                    read, other, mixed, hop.rows, lake.sandbox
                ):
                    own, others = found
                    (before if side is old else after).extend(own)
                    (after if side is old else before).extend(others)
    return (before, after) if before or after else None
