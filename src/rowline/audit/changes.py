"""The change feed of a stretch of history, commit by commit or folded into its net effect."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyroaring import BitMap64

from rowline.audit.authors import Authors
from rowline.audit.history import History
from rowline.audit.records import ERASED, Records, explained
from rowline.emitters.diff import diff
from rowline.emitters.errors import Unknowable
from rowline.emitters.values.columns import Path
from rowline.emitters.values.feed import changes_nothing, feed, pairs
from rowline.emitters.values.fold import NOT_UNIQUE, fold
from rowline.errors import RowlineError
from rowline.facets.commit import RowChanges

_IDS_AT_ONCE = 1 << 16
_MAY_BE_ANOTHERS = "this run or another may have made the commit, so its rows are left out"


class Gap(NamedTuple):
    number: int
    reason: str


class Feed:
    def __init__(self, history: History, authors: Authors, key: Sequence[Path]) -> None:
        self._history, self._authors, self._key = history, authors, key
        self.records = Records(history, authors)
        self.numbers: Sequence[int] = range(len(history.steps))
        self._doubtful: set[int] = set()

    def only_of(self, run_id: str) -> None:
        """Keep the commits of a run and of the runs within it, and the gaps that could hide one."""
        family, steps = self._authors.family(run_id), self._history.steps
        authors = [self._authors.of(step.commit) for step in steps]
        own = [n for n, author in enumerate(authors) if (author.run or "").lower() in family]
        self._doubtful = {n for n, author in enumerate(authors) if family & set(author.candidates)}
        store = self._authors.store
        run = store.run(run_id.strip()) if store else None
        if not (own or self._doubtful or run):
            where = "and the store has no such run" if store else "and there is no store to ask"
            lost = "; it may lie in the history that has expired" * any(s.is_gap for s in steps)
            raise RowlineError(f"no commit here is stamped with the run {run_id}, {where}{lost}")
        began = run.started_at if run else None
        gaps = [
            n
            for n, step in enumerate(steps)
            if step.is_gap and not (began and began > step.commit.committed_at)
        ]
        self.numbers = sorted({*own, *self._doubtful, *gaps})

    def by_commit(self, numbers: Iterable[int]) -> Iterator[pa.Table]:
        """Neighbouring gaps with one reason become one record."""
        held: list[Gap] = []
        for number in numbers:
            for item in self._step(number, self._rows(number)):
                if held and not (isinstance(item, Gap) and item.reason == held[0].reason):
                    yield self._gap(held)
                    held = []
                if isinstance(item, Gap):
                    held.append(item)
                else:
                    yield self.records.finished(item)
        if held:
            yield self._gap(held)

    def _gap(self, gaps: Sequence[Gap]) -> pa.Table:
        numbers = [gap.number for gap in gaps]
        return self.records.finished(self.records.gap(numbers, gaps[0].reason))

    def _rows(self, number: int) -> RowChanges:
        history = self._history
        step = history.steps[number]
        if step.change is None:
            return step.commit.rows
        key = history.columns.called(history.schemas(number)[1], self._key) if self._key else []
        return diff(history.storage, step.change, key)

    def _step(self, number: int, rows: RowChanges) -> Iterator[pa.Table | Gap]:
        history, records = self._history, self.records
        step, begun = history.steps[number], False
        if number in self._doubtful:
            yield Gap(number, _MAY_BE_ANOTHERS)
            return
        try:
            if step.change is None or step.change.doubt:
                raise Unknowable(step.lack)
            found = feed(history.storage, step.change, rows, history.columns, self._key, number)
            for table in filter(len, found):
                begun = True
                yield records.noted(table, number, rows.basis)
            return
        except Unknowable as error:
            reason = explained(error.reason)
        if history.is_quiet(number):
            return
        if history.uncaptured(number) is not None and not begun:
            for _, table, erased in history.captured(number):
                yield records.captured(table, erased, number)
            return
        yield Gap(number, reason)
        if not begun and (ids := rows.row_ids or history.row_ids(step)):
            sets = {"delete": ids.deleted, "update": ids.updated, "insert": ids.inserted}
            for change, each in sets.items():
                for some in _in_pieces(each):
                    yield records.without_values(number, change, some, reason)

    def net(self, numbers: Iterable[int]) -> Iterator[pa.Table]:
        """Each row once, from before the first commit to after the last."""
        history, records, columns = self._history, self.records, self._history.columns
        rows = {number: self._rows(number) for number in self._spanned()}
        if not rows:
            return
        last = max(rows)
        by_id = self._ids_hold(rows)
        unknown: set[str] = set()
        tables = (t for n in numbers for t in self._complete(n, rows[n], unknown))
        if not (by_id or self._key):
            yield from self._one_sided(tables, rows)
            return
        schema = next(filter(None, (history.schemas(n)[1] for n in reversed(rows))), None)
        images = (image for table in tables for image in _images(table))
        try:
            for before, after, steps in fold(images, None if by_id else self._key):
                assert schema
                if not by_id and (lost := unknown & {path[0] for path in self._key}):
                    raise RowlineError(f"--net needs the key, and {min(lost)} was not captured")
                found = pairs(before, after, steps, columns, columns.present(schema))
                if unknown:
                    place = found.schema.get_field_index("changed")
                    nulls = pa.nulls(len(found), found["changed"].type)
                    found = found.set_column(place, "changed", nulls)
                lived = pc.or_(before["moment"].is_valid(), after["moment"].is_valid())
                differs = pc.not_equal(pc.list_value_length(found["changed"]), 0).fill_null(True)
                found = found.filter(pc.and_(lived, differs)).sort_by("step")
                basis = "row-id" if by_id else "key"
                reason = "only some columns were captured" if unknown else None
                yield records.finished(records.noted(found, last, basis, unknown, reason))
        except Unknowable as error:
            remedy = "; name one that is with --key" if error.reason == NOT_UNIQUE else ""
            raise RowlineError(f"--net cannot fold this range: {error.reason}{remedy}") from None

    def _spanned(self) -> Sequence[int]:
        """A net change is between two versions, so no other run's rows may lie between."""
        numbers = self.numbers
        between = range(numbers[0], numbers[-1] + 1) if numbers else range(0)
        for number in sorted(set(between) - set(numbers)):
            if not changes_nothing(self._rows(number)):
                version = self._history.steps[number].commit.version
                raise RowlineError(
                    f"version {version} is another run's, so --net would mix the two"
                )
        return between

    def _ids_hold(self, rows: dict[int, RowChanges]) -> bool:
        history, changing = self._history, []
        for number, found in rows.items():
            if found.basis != "row-id" and (record := history.record(history.steps[number])):
                rows_then = history.source.kept.commit(record).rows
                found = rows_then if history.uncaptured(number) is not None else found
            if found.renumbered:
                return False
            if not changes_nothing(found) and not history.is_quiet(number):
                changing.append((number, found))
        if not changing:
            return True
        between = history.steps[changing[0][0] : changing[-1][0] + 1]
        tracking = {step.commit.row_tracking for step in between} - {None}
        return len(tracking) <= 1 and all(found.basis == "row-id" for _, found in changing)

    def _complete(self, number: int, rows: RowChanges, unknown: set[str]) -> Iterator[pa.Table]:
        for item in self._step(number, rows):
            if isinstance(item, Gap):
                [reason] = self.records.gap([number], item.reason)["reason"].to_pylist()
                raise RowlineError(f"--net needs every commit's rows, but {reason}")
            reasons = set(item["reason"].unique().to_pylist()) - {None}
            if ERASED in reasons:
                raise RowlineError(f"--net needs every commit's rows, but {ERASED}")
            if reasons:
                unknown |= self._history.uncaptured(number) or set()
            yield item

    def _one_sided(
        self, tables: Iterable[pa.Table], rows: dict[int, RowChanges]
    ) -> Iterator[pa.Table]:
        """With nothing to identify rows by, only a range that just adds or just removes is net."""
        kinds = {
            kind
            for number, found in rows.items()
            for kind in ("inserted", "updated", "deleted")
            if getattr(found, kind) != 0 and not self._history.is_quiet(number)
        }
        if kinds - {"inserted"} and kinds - {"deleted"}:
            for number, found in rows.items():
                with suppress(StopIteration):
                    if self._history.steps[number].is_gap:
                        next(self._complete(number, found, set()))
            raise RowlineError("rows have no ids in this range, so --net needs --key COL")
        return map(self.records.finished, tables)


def _images(pairs: pa.Table) -> Iterator[pa.Table]:
    for side, name in enumerate(("before", "after")):
        rows = pairs.filter(pairs[name].is_valid())
        moments = rows["step"].to_numpy() * 2 + side
        yield pa.table({"moment": moments, "id": rows["rowId"], "values": rows[name]})


def _in_pieces(ids: BitMap64) -> Iterator[BitMap64]:
    for start in np.arange(0, len(ids), _IDS_AT_ONCE).tolist():
        yield ids[start : start + _IDS_AT_ONCE]
