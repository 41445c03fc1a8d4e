"""The whole life of some rows: find them, and then follow their ids and keys through each step."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby

import pyarrow as pa
import pyarrow.compute as pc
from pyroaring import BitMap64

from rowline.audit.api import Track
from rowline.audit.authors import Authors
from rowline.audit.changes import is_quiet
from rowline.audit.history import History
from rowline.audit.lasting_ids import ids_hold, keeps_ids, numberings
from rowline.audit.lives import Event, Life, lives
from rowline.audit.records import Records, explained
from rowline.audit.search import MAX_ROWS, TOO_MANY, Search
from rowline.audit.where import Condition, Selection
from rowline.emitters.change import Change, DataFile
from rowline.emitters.diff.by_row_id import NO_ROW_IDS
from rowline.emitters.diff.movement import measure
from rowline.emitters.errors import Unknowable
from rowline.emitters.values.columns import Path
from rowline.emitters.values.feed import paired, unpaired
from rowline.emitters.values.fold import NOT_UNIQUE
from rowline.emitters.values.images import field_at
from rowline.emitters.values.plain import plain, plain_rows
from rowline.errors import RowlineError

_NO_KEY_THEN = "the table did not have the key's columns then"
_SOME_ERASED = "captured values were erased here, and they may have been this row's"


@dataclass
class _Found:
    """What one pass over the history finds of a selection, by step."""

    images: dict[int, pa.Table] = field(default_factory=dict)
    captured: dict[int, list[pa.Table]] = field(default_factory=dict)
    # Rows as they stand after a step, whether or not it touched them.
    standing: dict[int, pa.Table] = field(default_factory=dict)


class Trace:
    def __init__(
        self,
        history: History,
        authors: Authors,
        seed: Selection,
        key: Sequence[Path],
        track: Track = iter,
    ) -> None:
        """With no key, the columns that pick the rows serve as one."""
        self._history, self._seed, self._track = history, seed, track
        self._records = Records(history, authors)
        self.key = list(key) or [condition.path for condition in seed.conditions]
        self._key_names = ", ".join(".".join(path) for path in self.key)
        # Steps through which an id does not lead from a row before to the same row after.
        self._keyed = {n for n, step in enumerate(history.steps) if not keeps_ids(history, step)}
        self._gaps: dict[int, str] = {}
        # Gaps that matter only if they can hide the start of a life.
        self._doubts: dict[int, str] = {}
        self._numberings = numberings(history)
        self._ids: dict[int, BitMap64] = defaultdict(BitMap64)  # by numbering
        self._keys: list[Condition] = []

    def records(self) -> pa.Table:
        """Oldest first. `row` numbers the rows, since not all of them have ids at all times."""
        self._learn(self._sweep(None))
        while True:
            found, keyed = self._sweep(self._keys), len(self._keyed)
            noted = [table for number in found.images for table in self._paired(number, found)]
            if not self._learn(found) and keyed == len(self._keyed):
                break
        noted += [table for tables in found.captured.values() for table in tables]
        noted += self._left_in_gaps(found)
        return self._in_order(noted, found)

    def _sweep(self, keys: Sequence[Condition] | None) -> _Found:
        """By the ids and keys that are known by now, or with None by what the user said."""
        history, found = self._history, _Found()
        if not (keys is None or keys or self._ids):
            return found
        searches = {
            numbering: Search(
                history, self._seed if keys is None else Selection(self._ids[numbering], keys)
            )
            for numbering in set(self._numberings)
        }
        files: dict[str, DataFile] = {}
        last = None
        for number in self._track(range(len(history.steps))):
            step, search = history.steps[number], searches[self._numberings[number]]
            change = step.change
            try:
                if change is None or change.doubt:
                    raise Unknowable(step.lack)
                last = number, search, change.after
                for was, now in change.files:
                    files |= {now.location: now} if now else {}
                    if was and not now:
                        files.pop(was.location, None)
                back = step.commit.kind == "rollback" or bool(step.commit.source_version)
                _keep(found.images, number, search.moved(number, change, brings_back=back))
            except Unknowable as error:
                self._from_evidence(number, search.selection, found, error.reason)
            if self._keyed and change and change.after.lineage:
                switched_on = change.before.columns and not change.before.lineage
                if switched_on or number in self._keyed:
                    _keep(found.standing, number, search.standing(number, files, change.after))
        if last and (self._keyed or self._gaps):
            number, search, layout = last
            _keep(found.standing, number, search.standing(number, files, layout))
        return found

    def _from_evidence(self, number: int, selection: Selection, found: _Found, reason: str) -> None:
        history = self._history
        if is_quiet(history, number):
            return
        lacking = history.uncaptured(number)
        if lacking is None:
            self._gaps[number] = explained(reason)
            return
        if needed := lacking & {condition.path[0] for condition in selection.conditions}:
            if selection is self._seed or number in self._keyed:
                self._gaps[number] = explained(f"{reason}, and {min(needed)} was not captured")
            selection = Selection(selection.ids)
        by_id = None if selection.conditions else selection.ids
        for _, pairs, erased in history.captured(number, by_id):
            if erased.any() and selection.conditions:
                self._doubts[number] = _SOME_ERASED
            if (chosen := selection.among(pairs)).any():
                noted = self._records.captured(pairs.filter(chosen), erased[chosen], number)
                found.captured.setdefault(number, []).append(noted)

    def _learn(self, found: _Found) -> bool:
        """Whether the pass has shown more ids or keys of the rows."""
        seen = [
            (n, t["id"], t["values"]) for n, t in (*found.images.items(), *found.standing.items())
        ]
        for number, tables in found.captured.items():
            seen += [(number, t["rowId"], t[side]) for t in tables for side in ("before", "after")]
        known = self._sizes()
        for number, ids, _ in seen:
            self._ids[self._numberings[number]].update(ids.drop_null().to_pylist())
        for numbering in set(self._numberings) if self._seed.ids else ():
            self._ids[numbering] |= self._seed.ids
        if self._keyed and seen and self.key:
            rows = pa.concat_arrays([values.drop_null().combine_chunks() for *_, values in seen])
            earlier = {each.path: each.values for each in self._keys}
            self._keys = [
                Condition(path, pa.concat_arrays([column, earlier.get(path, column[:0])]).unique())
                for path in self.key
                if not pa.types.is_nested((column := field_at(rows, path)).type)
            ]
        if max(self._sizes(), default=0) > MAX_ROWS:
            raise RowlineError(TOO_MANY)
        return known != self._sizes()

    def _sizes(self) -> list[int]:
        return [sum(map(len, self._ids.values())), *(len(each.values) for each in self._keys)]

    def _paired(self, number: int, found: _Found) -> list[pa.Table]:
        history, images = self._history, found.images[number]
        change, schema = history.steps[number].change, history.schemas(number)[1]
        assert change and schema
        if number not in self._keyed:
            try:
                tables = list(paired([images], history.columns, schema, None))
                lone = any(pc.any(pc.not_equal(t["change"], "update")).as_py() for t in tables)
                suspect = lone and (change.rearranges or change.ids_in_doubt)
                if not suspect or ids_hold(history, change):
                    return [self._records.noted(table, number, "row-id") for table in tables]
            except Unknowable:
                pass
            self._keyed.add(number)
        if change.rearranges:
            return []
        try:
            return self._by_key(number, change, images)
        except Unknowable as error:
            unfit = f"several rows share {self._key_names} here; name a unique key with --key"
            self._gaps[number] = unfit if error.reason == NOT_UNIQUE else explained(error.reason)
            return []

    def _by_key(self, number: int, change: Change, images: pa.Table) -> list[pa.Table]:
        history, columns = self._history, self._history.columns
        schema = history.schemas(number)[1]
        assert schema
        movement = measure(history.storage, change.files)
        if not (movement.left and movement.arrived):
            basis = "files" if images["id"].null_count else "row-id"
            return [self._records.noted(unpaired(images, columns), number, basis)]
        if not self.key:
            raise Unknowable(NO_ROW_IDS)
        if columns.called(schema, self.key) is None:
            raise Unknowable(_NO_KEY_THEN)
        sides = [images.filter(images["moment"].to_numpy() % 2 == side) for side in (0, 1)]
        was, now = (sorted(map(repr, plain_rows(s["values"].combine_chunks()))) for s in sides)
        if was == now:
            return []
        if was and now:
            tables = list(paired([images], columns, schema, self.key))
        else:
            tables = [unpaired(images, columns)]
        return [self._records.noted(table, number, "key") for table in tables]

    def _with_key_named(self, table: pa.Table) -> pa.Table:
        followed = f"rows have no lasting ids here, so this one is followed by {self._key_names}"
        lone = f"{followed}; a change of that would look like a delete and an insert"
        words = pc.if_else(pc.equal(table["change"], "update"), followed, lone)
        words = pc.if_else(pc.equal(table["basis"], "key"), words, pa.scalar(None, pa.string()))
        reasons = pc.coalesce(table["reason"], words) if self.key else table["reason"]
        return table.set_column(table.column_names.index("reason"), "reason", reasons)

    def _left_in_gaps(self, found: _Found) -> list[pa.Table]:
        """A gap's id sets may be on record, and a row bears the version that wrote it."""
        history, records, noted = self._history, self._records, []
        later = [*found.images.values(), *found.standing.values()]
        images = pa.concat_tables(later) if later else None
        for number, reason in self._gaps.items():
            step = history.steps[number]
            if number in self._keyed or number in found.captured or number in found.images:
                continue
            change, kept = step.change, history.row_ids(step)
            version = change.row_version if change and not change.doubt else None
            if kept and (record := history.record(step)):
                version = record.commit.get("rowVersion")
            written: dict[int, pa.Table] = {}
            if images and version is not None:
                own = images.filter(pc.equal(images["version"], version))
                written = {
                    row_id: own.slice(n, 1) for n, row_id in enumerate(own["id"].to_pylist())
                }
            if kept:
                sets = {"insert": kept.inserted, "update": kept.updated, "delete": kept.deleted}
            else:
                sets = _born_or_updated(change, BitMap64(written)) if change and written else {}
            for word, ids in sets.items():
                for row_id in ids & self._ids[self._numberings[number]]:
                    table = records.without_values(number, word, BitMap64([row_id]), reason)
                    if row_id in written and history.schemas(number)[1]:
                        pairs = table.select(table.column_names[:6]).set_column(
                            4, "after", written[row_id]["values"]
                        )
                        table = records.noted(
                            pairs, number, "row-id", reason=None if word == "insert" else reason
                        )
                    noted.append(table)
        return noted

    def _in_order(self, noted: list[pa.Table], found: _Found) -> pa.Table:
        records, steps = self._records, self._history.steps
        empty = records.gap([0], "").slice(0, 0) if steps else None
        if empty is None:
            return records.schema.empty_table().append_column("row", pa.nulls(0, pa.int64()))
        table = pa.concat_tables([empty, *noted]).sort_by(
            [("step", "ascending"), ("rowId", "ascending")]
        )
        table = self._with_key_named(table)
        events = self._events(table)
        for number, images in found.standing.items():
            events += self._sightings(number, images)
        followed = lives(
            events,
            self._keyed,
            self._numberings,
            {n for n, s in enumerate(steps) if s.commit.kind == "rollback"},
        )
        rows: list[int | None] = [None] * len(table)
        for row, life in enumerate(followed, 1):
            for place in life.places:
                rows[place] = row
        table = table.append_column("row", pa.array(rows, pa.int64()))
        parts = [table.filter(table["row"].is_valid())]
        for numbers, reason in self._merged_gaps(followed):
            parts.insert(
                0, records.gap(numbers, reason).append_column("row", pa.nulls(1, pa.int64()))
            )
        table = pa.concat_tables(parts).sort_by("step")
        return records.finished(table).append_column("row", table["row"])

    def _events(self, table: pa.Table) -> list[Event]:
        facts = (table[name].to_pylist() for name in ("step", "change", "rowId"))
        sides = (self._states(table[side]) for side in ("before", "after"))
        columns = zip(*facts, *sides, self._seed.among(table).tolist(), strict=True)
        return [Event._make((*each, place)) for place, each in enumerate(columns)]

    def _sightings(self, number: int, images: pa.Table) -> list[Event]:
        sought = self._seed.matches(images["id"], images["values"]).tolist()
        columns = zip(images["id"].to_pylist(), self._states(images["values"]), sought, strict=True)
        return [
            Event(number, "seen", row_id, state, state, own, None) for row_id, state, own in columns
        ]

    def _states(self, rows: pa.ChunkedArray) -> list[tuple[str | None, str] | None]:
        """Each row's key and its values, as text that can be compared."""
        array = rows.combine_chunks()
        keys = zip(*(plain(field_at(array, path)) for path in self.key), strict=True)
        texts = [repr(key) for key in keys] if self.key else [None] * len(array)
        values = plain_rows(array)
        return [None if v is None else (key, repr(v)) for key, v in zip(texts, values, strict=True)]

    def _merged_gaps(self, followed: Sequence[Life]) -> list[tuple[list[int], str]]:
        history = self._history
        gaps = dict(self._gaps)
        begun = min((life.born for life in followed if life.born is not None), default=None)
        whole = bool(followed) and all(life.born is not None for life in followed)
        if not whole:
            gaps = self._doubts | gaps
        if self._seed.ids:
            # With no key to go by, or with no row to take one from, an id leads into no such step.
            for number in sorted(self._keyed):
                told = any(number in life.steps for life in followed)
                passed = any(min(life.steps) < number for life in followed)
                quiet = is_quiet(history, number) and not passed
                if not ((self.key and followed) or told or quiet):
                    lost = NO_ROW_IDS if not self.key else "rows had no ids then; try --where"
                    gaps.setdefault(number, explained(lost))
            if whole and begun is not None:
                gaps = {number: reason for number, reason in gaps.items() if number >= begun}
        merged = []
        busy = (n for n in range(len(history.steps)) if n in gaps or not self._idle(n))
        for reason, numbers in groupby(busy if gaps else (), gaps.get):
            if reason:
                merged.append((list(numbers), reason))
        return merged

    def _idle(self, number: int) -> bool:
        return self._history.steps[number].commit.kind in ("metadata", "maintenance", "backfill")


def _keep(into: dict[int, pa.Table], number: int, images: list[pa.Table]) -> None:
    if sum(map(len, images)) > 2 * MAX_ROWS:
        raise RowlineError(TOO_MANY)
    if any(map(len, images)):
        into[number] = pa.concat_tables(images)


def _born_or_updated(change: Change, written: BitMap64) -> dict[str, BitMap64]:
    """An id that a commit's own files handed out is new. Any other was carried over."""
    born = BitMap64()
    for before, after in change.files:
        if after and not before and after.first_row_id is not None:
            born.add_range(after.first_row_id, after.first_row_id + (after.record_count or 1 << 36))
    replaces = change.ids_in_doubt and any(before for before, _ in change.files)
    return {"insert": BitMap64() if replaces else written & born, "update": written - born}
