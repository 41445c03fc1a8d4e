"""Finds the commit that last wrote each of some rows. One that only copied a row does not count."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from rowline._core.errors import UnknowableError
from rowline.audit.blame.from_log import LogBlame
from rowline.audit.history import History
from rowline.audit.records import PRESENT
from rowline.audit.steps import HistoryStep
from rowline.audit.why.images import load_images, moved_rows
from rowline.emitters.diff.database import open_database
from rowline.emitters.diff.unified_schema import UnifiedSchema
from rowline.facets.commit import Commit
from rowline.rows.row_set import RowSet


class LastWrite(NamedTuple):
    commit_index: int | None
    rows: RowSet
    reason: str | None = None
    """Why the commit is not known, or else why these may be other rows with equal values."""


_EQUAL_ROWS = "rows with equal values and no ids cannot be told apart"


def last_writers(
    history: History, rows: RowSet, writes_all: Callable[[Commit], bool]
) -> Iterator[LastWrite]:
    """`writes_all` says whether a commit's statement wrote every row of the files that it added."""
    blame = LogBlame(history, by_id=bool(rows.layout.lineage))
    by_commit = defaultdict(list)
    start = 0
    for part in rows.parts:
        for batch in rows.with_parts([part]).read(rows.selected(())):
            changes, slots = blame.of(part[0], batch)
            for slot in np.unique(slots).tolist():
                index = None if changes[slot].change == PRESENT else changes[slot].commit_index
                by_commit[index].append(batch["n"].to_numpy()[slots == slot] + start)
        start += len(part[1])
    for index, numbers in by_commit.items():
        own = rows.pick(np.concatenate(numbers))
        yield from _by_files(history, own, writes_all) if index is None else [LastWrite(index, own)]


def _by_files(
    history: History, rows: RowSet, writes_all: Callable[[Commit], bool]
) -> Iterator[LastWrite]:
    """Find the commit that added each row's file. Follow a copied row to its earlier file."""
    added: dict[str, int] = {}
    for index, step in enumerate(history.steps):
        for before, after in step.complete_change.files if step.complete_change else ():
            if after and not before:
                added.setdefault(after.location, index)  # a restore adds it once more
    pending: list[tuple[RowSet, str | None]] = [(rows, None)]
    while pending:
        own, uncertain_reason = pending.pop()
        by_commit = defaultdict(list)
        for part in own.parts:
            by_commit[added.get(part[0].location)].append(part)
        for at, parts in by_commit.items():
            group = own.with_parts(parts)
            commit = None if at is None else history.steps[at].commit
            if at is None or not commit or commit.kind in ("gap", "rollback"):
                yield LastWrite(None, group, "the commit that wrote the row has expired")
            elif _has_no_copies(history.steps[at], writes_all):
                yield LastWrite(at, group, uncertain_reason)
            else:
                try:
                    new, earlier, has_equals = _copied(history, at, group)
                except UnknowableError as error:
                    copier = f"version {commit.version} may have copied the row"
                    yield LastWrite(None, group, f"{copier}, but {error.reason}")
                    continue
                reason = uncertain_reason or (_EQUAL_ROWS if has_equals else None)
                yield from [LastWrite(at, new, reason)] if new else ()
                pending += [(earlier, reason)] if earlier else []


def _has_no_copies(step: HistoryStep, writes_all: Callable[[Commit], bool]) -> bool:
    if step.change and step.change.overwrites_some:
        return False
    return step.commit.lifecycle in ("CREATE", "OVERWRITE") or writes_all(step.commit)


def _copied(history: History, index: int, rows: RowSet) -> tuple[RowSet, RowSet, bool]:
    """Split the rows into those that the commit wrote, and those that it only copied.

    The copied ones are returned at their positions before the commit. The flag is set if rows with
    equal values make the split uncertain.
    """
    left, arrived = moved_rows(history, index)
    if not left:
        return rows, left, False
    columns = UnifiedSchema([left.layout.columns, arrived.layout.columns, rows.layout.columns])
    with open_database("why") as database:
        names = load_images(database, "images", columns, [left, arrived, rows])
        # A column that came later may have a default, which the older files are read with too.
        values = ", ".join(names.values())
        counts = ", ".join(
            f"count(*) FILTER (side = {side}) OVER (PARTITION BY {values}) AS {name}"
            for side, name in enumerate(("gone", "came", "sought"))
        )
        query = f"SELECT side, n, {counts} FROM images QUALIFY sought > 0 AND side <> 1"
        found = database.sql(query).fetchnumpy()
    side, gone, came = found["side"], found["gone"], found["came"]
    has_equals = bool(((gone > 0) & ((came != gone) | (found["sought"] != gone))).any())
    new = rows.pick(np.asarray(found["n"][(side == 2) & (came > gone)]))
    return new, left.pick(np.asarray(found["n"][side == 0])), has_equals
