"""Why a row changed: the upstream changes that affected it, back to the first cause."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import product

import numpy as np
from pyroaring import BitMap64

from rowline._core.arguments import Where
from rowline._core.errors import UnknowableError
from rowline.audit.history import History
from rowline.audit.replay.replay import REPLAYED, UNKNOWN
from rowline.audit.why.hop import EARLIEST_VERSION, NO_RUN, RowHop
from rowline.audit.why.hops import hops, open_hop
from rowline.audit.why.lake import LakeReader, TableAt, reason_of
from rowline.audit.why.last_change import last_change
from rowline.audit.why.net_changes import NetChanges, PairingKeys, SoughtRows, net_changes
from rowline.audit.why.own_causes import change_in_the_job, no_change_upstream
from rowline.audit.why.row_keys import leading_key
from rowline.audit.why.tested_rows import Hops, found_in, rows_in, tested_rows
from rowline.audit.why.writes import newest_writes
from rowline.facets.commit import Commit
from rowline.store.records import Node


@dataclass
class Cause:
    """One commit's changes that affected the row, or the reason why they are not known."""

    depth: int
    table: Node
    changes: NetChanges | None
    is_certain: bool = True
    reason: str | None = None
    causes: "list[Cause]" = field(default_factory=list)
    is_first: bool = False
    """Nothing upstream explains it."""
    assumed: Collection[str] = ()
    """The sources whose version its run, or the one before, did not report."""

    @property
    def notes(self) -> str | None:
        """The reason, and whatever was assumed."""
        key = ", ".join(self.changes.guessed_key) if self.changes else None
        assumed = ", ".join(sorted(self.assumed))
        notes = [
            self.reason,
            key and f"with no row ids and no key, rows were paired by {key}",
            assumed and f"{EARLIEST_VERSION}: {assumed}",
        ]
        return "; ".join(each for each in notes if each) or None

    @property
    def commit(self) -> Commit:
        assert self.changes
        return self.changes.history.steps[self.changes.commit_index].commit

    def all(self) -> Iterator["Cause"]:
        yield self
        for each in self.causes:
            yield from each.all()


class CauseFinder:
    def __init__(self, lake: LakeReader, max_depth: int | None) -> None:
        self._lake, self._max_depth = lake, max_depth
        self._listed: dict[tuple[str, str, bool], BitMap64] = defaultdict(BitMap64)

    def of_last_change(
        self, at: TableAt, where: Where, key_names: Sequence[str], column: str | None
    ) -> Cause:
        """The newest commit that changed a matching row, with its causes."""
        try:
            changes, relevant = last_change(self._lake, at, where, key_names, column)
        except UnknowableError as error:
            return Cause(0, at.table, None, False, reason_of(error))
        self._explain(cause := Cause(0, at.table, changes), relevant)
        return cause

    def _explain(self, cause: Cause, relevant: Collection[str]) -> None:
        lake, table, changes = self._lake, cause.table, cause.changes
        assert changes
        if cause.depth == self._max_depth and lake.has_sources(table):
            return
        step = changes.history.steps[changes.commit_index]
        origin = lake.origin(table, step.commit)
        if not origin or all(use.table.id == table.id for use in origin.run.inputs):
            cause.is_first = True
            if not origin and lake.has_sources(table):
                cause.reason = cause.reason or NO_RUN
            return
        columns = _changed_columns(changes) & set(relevant)
        hop = open_hop(lake, table, step, changes.new_rows)
        new = [(hop, hop.sources)] if hop.rows else []
        if changes.deleted_rows:
            deleting = open_hop(lake, table, step, changes.deleted_rows, deleted=True)
            new += [(deleting, deleting.sources)] if deleting.replay else []
        query = hop.replay and hop.replay.query
        adds_to_old = bool(query and {name.lower() for name in columns} <= query.accumulates)
        parent = changes.history.steps[changes.write.first_index].commit.parent_version
        old = [] if adds_to_old else list(hops(lake, TableAt(table, parent), changes.old_rows))
        found, cause.assumed = (
            False,
            {x for hop, _ in [*old, *new] if hop for x in hop.assumed_sources},
        )
        for source in _inputs([each for each, _ in new] or [hop]):
            start = self._versions_read_before(changes, table, source.table, old)
            for each, own in self._changes_in(source, start, old, new, columns, cause):
                found = True
                if self._drop_listed_changes(each):
                    cause.causes.append(each)
                    if each.changes:
                        self._explain(each, own)
        if not found:
            cause.is_first, cause.reason = True, cause.reason or no_change_upstream(hop, old)
        elif reason := change_in_the_job(hop, old):
            cause.is_first, cause.reason = True, f"{reason}, besides the changes in its sources"

    def _versions_read_before(
        self, changes: NetChanges, table: Node, source: Node, old: Hops
    ) -> list[str | None]:
        """The source's versions behind the old rows, or else the one that the last run read."""
        read = [x.version for hop, _ in old if hop for x in hop.inputs if x.table.id == source.id]
        for step in reversed(changes.history.steps[: changes.write.first_index]):
            if read:
                break
            origin = self._lake.origin(table, step.commit) if step.commit.kind == "data" else None
            read = (
                [x.version for x in origin.run.inputs if x.table.id == source.id] if origin else []
            )
        return read

    def _changes_in(
        self,
        source: TableAt,
        start: Sequence[str | None],
        old: Hops,
        new: Hops,
        columns: Collection[str],
        effect: Cause,
    ) -> Iterator[tuple[Cause, Collection[str]]]:
        """A source's changes between two runs' reads of it, each with its relevant columns."""
        depth, table = effect.depth + 1, source.table
        if source.version and set(start) == {source.version}:
            return
        try:
            rows, history = self._lake.rows(source), self._lake.history(source)
            writes = list(newest_writes(self._lake, table, history, _index_after(history, start)))
            if not writes:
                return
            read, relevant = _columns_read(history, table, [*old, *new], columns)
            declared = history.resolve_key(())
            keys = (
                PairingKeys(declared)
                if declared
                else PairingKeys((), cache(partial(leading_key, rows)))
            )
            sources = found_in(table, [*old, *new])
            uncertain_reason = next((x.reason for x in sources if x.basis != REPLAYED), None)
            earlier = {x.table for hop, _ in old if hop for x in hop.inputs}
            if any(each.id != table.id and each.path == table.path for each in earlier):
                uncertain_reason = uncertain_reason or _CREATED_AGAIN
            if any(each.basis == UNKNOWN for each in sources):
                raise UnknowableError(
                    f"which of its changes count is not known: {uncertain_reason}"
                )
            searches = [
                (
                    SoughtRows(rows_in(table, old), rows_in(table, new), read, relevant),
                    uncertain_reason,
                )
            ]
            if tested := tested_rows(self._lake, source, start, old, new):
                searches.append((SoughtRows(*tested, read, relevant), _TESTED))
            is_replaced = _is_replaced(effect, table, new)
            for write, (sought, reason) in product(reversed(writes), searches):
                changes = net_changes(write, sought, keys)
                if is_replaced and not changes.new_rows:
                    continue
                if len(changes.before):
                    is_certain = effect.is_certain and not reason
                    if changes.hides_updates:
                        is_certain, reason = is_certain and read == relevant, reason or _NO_KEY
                    yield Cause(depth, table, changes, is_certain, reason), relevant
        except UnknowableError as error:
            yield Cause(depth, table, None, False, reason_of(error)), ()

    def _drop_listed_changes(self, cause: Cause) -> bool:
        """Leave out the changes that another path has led to. Returns whether any is left."""
        if not (changes := cause.changes):
            return True
        listed = self._listed[cause.table.id, cause.commit.version, cause.is_certain]
        known = listed | self._listed[cause.table.id, cause.commit.version, True]
        numbers = np.where(changes.after < 0, 2 * changes.before, 2 * changes.after + 1)
        cause.changes = changes.only(~np.isin(numbers, np.frombuffer(known.to_array(), np.int64)))
        listed.update(numbers.tolist())
        return bool(len(cause.changes.before))


_TESTED = "these rows are not sources, but can keep a row out, as in NOT EXISTS or an outer join"
_CREATED_AGAIN = "the table was dropped and created again, so it may have had these rows before"
_NO_KEY = "with no row ids and no key, an update shows as a delete or an insert, and may be missed"


def _inputs(of_one_commit: Sequence[RowHop]) -> list[TableAt]:
    return list(dict.fromkeys(source for hop in of_one_commit for source in hop.inputs))


def _is_replaced(effect: Cause, source: Node, new: Hops) -> bool:
    """Whether each changed row was copied whole from a new row of the source.

    If so, the deletion of the old source row is not a cause. For example, a staging table loses
    each batch to the next one, while a MERGE from it keeps the rows.
    """
    assert effect.changes
    for hop, _ in new:
        if not (hop and hop.replay):
            return False
        read = (rows for rows, at in hop.versions.items() if at.table.id == source.id)
        if not all(map(hop.replay.is_row_by_row, read)):
            return False
    return not effect.changes.deleted_rows


def _index_after(history: History, versions: Sequence[str | None]) -> int:
    """The index of the commit after the earliest of the versions, or 0 if none is given."""
    if None in versions:
        raise UnknowableError("the version that an earlier run read is not known")
    places = {step.commit.table_version: n for n, step in reversed(list(enumerate(history.steps)))}
    if lost := set(versions) - places.keys():
        raise UnknowableError(f"version {min(map(str, lost))} is no longer in its history")
    return min((places[each] + 1 for each in versions), default=0)


def _columns_read(
    history: History, table: Node, sides: Hops, outputs: Collection[str]
) -> tuple[set[str], set[str]]:
    """The table's columns that the statements read, and those of them that affect `outputs`."""
    read, relevant = set[str](), set[str]()
    for hop in (hop for hop, _ in sides if hop):
        if not hop.replay:
            every = {each.name for each in history.columns.all}
            return every, every
        for rows in (rows for rows, at in hop.versions.items() if at.table.id == table.id):
            read |= hop.replay.columns_read(rows)
            relevant |= hop.replay.columns_read(rows, outputs)
    return read, relevant


def _changed_columns(changes: NetChanges) -> set[str]:
    """The names of the columns that changed. An insert or a delete changes all of them."""
    if (changes.before < 0).any() or (changes.after < 0).any():
        return {each.name for each in changes.history.columns.all}
    lists = (pairs["changed"].combine_chunks() for pairs in changes.pairs())
    return {name for each in lists for name in each.flatten().unique().to_pylist()}
