"""Finds the commits that wrote some rows, and the source versions that their runs read."""

from collections.abc import Iterator
from itertools import product
from math import prod

from rowline._core.errors import UnknowableError
from rowline.audit.replay.replay import REPLAYED, UNKNOWN
from rowline.audit.steps import HistoryStep
from rowline.audit.why.hop import RowHop
from rowline.audit.why.lake import LakeReader, TableAt, reason_of
from rowline.audit.why.source_rows import SourceRows, as_superset
from rowline.audit.why.writers import last_writers
from rowline.facets.commit import Commit
from rowline.rows.row_set import RowSet
from rowline.store.queries.origins import MAX_POSSIBLE_VERSIONS
from rowline.store.records import Node


def open_hop(
    lake: LakeReader, table: Node, step: HistoryStep, rows: RowSet, *, deleted: bool = False
) -> RowHop:
    """The hop for some rows of one commit.

    If a source changed during the run, and the run did not report which version it read, each
    possible version is replayed. The source rows are known if all the versions that reproduce the
    rows agree on them.
    """
    hop = RowHop(lake, table, step, rows, deleted)
    possible = hop.origin.possible_versions if hop.origin and hop.origin.sql and rows else {}
    if not possible or prod(map(len, possible.values())) > MAX_POSSIBLE_VERSIONS:
        return hop
    fitting = []
    for versions in product(*possible.values()):
        tried = RowHop(lake, table, step, rows, deleted, dict(zip(possible, versions, strict=True)))
        if not tried.replay:
            return hop
        if all(each.basis == REPLAYED for each in tried.sources):
            fitting.append(tried)
        elif not tried.replay.has_differed:
            return hop
    places = [
        {
            (x.at.table.id, file.location): own
            for x in each.sources
            if x.rows
            for file, own in x.rows.parts
        }
        for each in fitting
    ]
    return fitting[0] if fitting and all(each == places[0] for each in places) else hop


def hops(
    lake: LakeReader, at: TableAt, rows: RowSet
) -> Iterator[tuple[RowHop | None, list[SourceRows]]]:
    """For each commit that last wrote some of the rows, their sources."""

    def writes_all(commit: Commit) -> bool:
        origin = lake.origin(at.table, commit)
        return bool(origin and origin.verb in ("INSERT", "CREATE"))

    try:
        history = lake.history(at)
        written = list(last_writers(history, rows, writes_all))
    except UnknowableError as error:
        yield None, [SourceRows(at, None, UNKNOWN, reason_of(error))]
        return
    for index, own, uncertain_reason in written:
        if index is None:
            yield None, [SourceRows(at, None, UNKNOWN, uncertain_reason)]
        else:
            hop = open_hop(lake, at.table, history.steps[index], own)
            yield (
                hop,
                [
                    as_superset(each, uncertain_reason) if uncertain_reason else each
                    for each in hop.sources
                ],
            )
