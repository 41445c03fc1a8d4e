"""Traces rows through a table's history.

The first pass finds the rows that match the user's filter. Each later pass searches for the ids
and keys found so far, until one finds no new ones.
"""

from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from operator import call

import pyarrow as pa
import pyarrow.compute as pc

from rowline._api.authors import Authors
from rowline._core.arguments import Progress
from rowline._core.errors import RowlineError, UnknowableError
from rowline.audit import guessed_key
from rowline.audit.gap_changes import changes_in_gaps
from rowline.audit.history import History
from rowline.audit.records import RecordBuilder, explain
from rowline.audit.search import MAX_ROWS, TOO_MANY, RowCache, RowSearch
from rowline.audit.stable_ids import files_keep_ids, id_epochs, keeps_ids
from rowline.audit.trace_result import build_trace
from rowline.audit.trace_state import PassResult, TraceState
from rowline.emitters.diff.by_row_id import NO_ROW_IDS
from rowline.emitters.diff.key import UnusedKeyNotice
from rowline.emitters.diff.movement import measure
from rowline.emitters.diff.unified_schema import ColumnPath
from rowline.emitters.diff.values import field_at
from rowline.emitters.files import cores
from rowline.emitters.files.batches import as_array, rows_where
from rowline.emitters.protocol.change import Change, DataFile
from rowline.rows.feed import match_images
from rowline.rows.fold import NOT_UNIQUE
from rowline.rows.images import AFTER, BEFORE, SIDES
from rowline.rows.json_values import row_digests
from rowline.rows.pairs import deletes_and_inserts
from rowline.rows.row_filter import Condition, RowFilter

_SOME_ERASED = "captured values were erased here, and they may have been this row's"


class Tracer:
    def __init__(
        self,
        history: History,
        authors: Authors,
        row_filter: RowFilter,
        key: Sequence[ColumnPath],
        progress: Progress,
        notice: UnusedKeyNotice,
    ) -> None:
        """Without a key, the columns of the filter serve as one."""
        self.history, self.authors, self._progress = history, authors, progress
        self._builder, self._notice = RecordBuilder(history, authors), notice
        self._key_is_guessed = not key
        key = history.columns.with_namesakes(key or [each.path for each in row_filter.conditions])
        id_breaks = {n for n in range(len(history.steps)) if not keeps_ids(history, n)}
        self.state = TraceState(row_filter, key, id_breaks, id_epochs(history))
        self._cache = RowCache()
        self._keys: list[Condition] = []
        self._left_in: set[int] = set()  # the commits in which the last pass saw a row leave a file

    def run(self) -> pa.Table:
        """Return the records, oldest first. `row` numbers the rows, as they may lack ids."""
        history, state = self.history, self.state
        self._collect_ids_and_keys(self._search(None))
        while True:
            found, breaks = self._search(self._keys), len(state.id_breaks)
            pairs = [t for index, images in found.images.items() for t in self._pair(index, images)]
            if not self._collect_ids_and_keys(found) and breaks == len(state.id_breaks):
                break
        pairs += [table for tables in found.captured.values() for table in tables]
        pairs += changes_in_gaps(history, self._builder, state, found)
        records = build_trace(history, self._builder, state, pairs, found.live_rows)
        if "row-id" in records["basis"].unique().to_pylist() and not history.by_key:
            self._notice.give()
        return records

    def _search(self, keys: Sequence[Condition] | None) -> PassResult:
        """Make one pass, for the known ids and these keys, or with None for the user's filter."""
        history, state, found = self.history, self.state, PassResult()
        if not (keys is None or keys or state.ids):
            return found
        searches = {}
        for epoch in set(state.id_epochs):
            row_filter = state.row_filter if keys is None else RowFilter(state.ids[epoch], keys)
            searches[epoch] = RowSearch(history, row_filter, self._cache)
        files: dict[str, DataFile] = {}
        last = None
        for index in self._searched_ahead(searches):
            step, search = history.steps[index], searches[state.id_epochs[index]]
            try:
                if not (change := step.complete_change):
                    raise UnknowableError(step.missing_reason)
                last = index, search, change.after
                for before, after in change.files:
                    if after:
                        files[after.location] = after
                    elif before:
                        files.pop(before.location, None)
                commit = step.commit
                restores = commit.kind == "rollback" or bool(
                    commit.source_version or commit.source_table
                )
                _store(found.images, index, search.changed_rows(index, change, restores=restores))
            except UnknowableError as error:
                self._from_evidence(index, search.row_filter, found, error.reason)
            # Rows may have got new ids here without being changed, so look them up again.
            if state.id_breaks and (change := step.change) and change.after.lineage:
                switched_on = change.before.columns and not change.before.lineage
                if switched_on or index in state.id_breaks:
                    live = search.live_rows(index, files.values(), change.after)
                    _store(found.live_rows, index, live)
        if state.gaps and history.final_files.files:
            index, final = len(history.steps) - 1, history.final_files
            files = {file.location: file for _, file in final.files if file}
            last = index, searches[state.id_epochs[index]], final.after
        if last and (state.id_breaks or state.gaps):
            index, search, layout = last
            found.live_rows.pop(index, None)
            _store(found.live_rows, index, search.live_rows(index, files.values(), layout))
        self._left_in = {
            n for n, images in found.images.items() if BEFORE in images["side"].to_numpy()
        }
        return found

    def _searched_ahead(self, searches: Mapping[int, RowSearch]) -> Iterator[int]:
        """Each commit's index in turn. Meanwhile, later commits' files in an object store are read.

        A search by id opens a new file only if a traced row left another, as the last pass found.
        """
        history, planned = self.history, []
        for index, step in enumerate(() if history.audited.root.startswith("/") else history.steps):
            search, change = searches[self.state.id_epochs[index]], step.complete_change
            if change and (index in self._left_in or not search.row_filter.ids):
                new = (file for before, file in change.files if file and not before)
                files = (file for file in new if search.may_open(file, change.after))
                planned += [(index, partial(search.search_ahead, f, change.after)) for f in files]
        counts = Counter(index for index, _ in planned)
        threads = cores.within_memory(cores.REMOTE_THREADS)
        searched = cores.in_order(call, (search for _, search in planned), threads)
        for index in self._progress(range(len(history.steps))):
            deque(islice(searched, counts[index]), maxlen=0)
            yield index

    def _from_evidence(
        self, index: int, row_filter: RowFilter, found: PassResult, reason: str
    ) -> None:
        history, state = self.history, self.state
        if history.changes_no_rows(index):
            return
        if not history.has_captured_values(index):
            state.gaps[index] = explain(reason)
            return
        uncaptured = history.uncaptured_columns(index)
        schema = history.schemas[index].after
        used = {each.in_schema(history.columns, schema).path[0] for each in row_filter.conditions}
        if needed := uncaptured & used:
            if row_filter is state.row_filter or index in state.id_breaks:
                state.gaps[index] = explain(f"{reason}, and {min(needed)} was not captured")
            row_filter = RowFilter(row_filter.ids)
        by_id = None if row_filter.conditions else row_filter.ids
        for *_, pairs, erased in history.captured_parts(index, by_id):
            if erased.any() and row_filter.conditions:
                state.erasures[index] = _SOME_ERASED
            if (chosen := row_filter.matches_pairs(pairs)).any():
                annotated = self._builder.captured(rows_where(pairs, chosen), erased[chosen], index)
                found.captured_bytes += annotated.nbytes
                self._cache.require_room(found.captured_bytes)
                found.captured.setdefault(index, []).append(annotated)

    def _collect_ids_and_keys(self, found: PassResult) -> bool:
        """Remember the ids and keys of the rows that a pass found. Return whether any is new."""
        state, images = self.state, (*found.images.items(), *found.live_rows.items())
        seen = [(index, table["id"], table["values"]) for index, table in images]
        for index, tables in found.captured.items():
            seen += [(index, t["rowId"], t[side]) for t in tables for side in SIDES]
        known = self._counts()
        for index, ids, _ in seen:
            state.ids[state.id_epochs[index]].update(ids.drop_null().to_pylist())
        for epoch in set(state.id_epochs) if state.row_filter.ids else ():
            state.ids[epoch] |= state.row_filter.ids
        by_key = state.id_breaks or any(ids.null_count for _, ids, _ in seen)
        if by_key and seen and state.key:
            rows = pa.chunked_array([chunk for *_, values in seen for chunk in values.chunks])
            earlier = {each.path: each.values for each in self._keys}

            def key_column(path: ColumnPath) -> pa.Array:
                return as_array(field_at(rows, path).filter(rows.is_valid()))

            self._keys = [
                Condition(path, pa.concat_arrays([column, earlier.get(path, column[:0])]).unique())
                for path in state.key
                if not pa.types.is_nested((column := key_column(path)).type)
            ]
        if max(self._counts(), default=0) > MAX_ROWS:
            raise RowlineError(TOO_MANY)
        return known != self._counts()

    def _counts(self) -> list[int]:
        return [sum(map(len, self.state.ids.values())), *(len(each.values) for each in self._keys)]

    def _pair(self, index: int, images: pa.Table) -> list[pa.Table]:
        """Pair a commit's images by row id, or by key if its ids turn out not to be stable."""
        history, state = self.history, self.state
        change = history.steps[index].change
        assert change
        if index not in state.id_breaks:
            with suppress(UnknowableError):
                tables = list(match_images([images], history.columns, change, None))
                unmatched = any(pc.any(pc.not_equal(t["change"], "update")).as_py() for t in tables)
                suspect = unmatched and (change.rearranges or change.ids_in_doubt)
                if not suspect or files_keep_ids(history, change):
                    return [self._builder.annotate(table, index, "row-id") for table in tables]
            state.id_breaks.add(index)
        if change.rearranges:
            return []
        try:
            return self._pair_by_key(index, change, images)
        except UnknowableError as error:
            not_unique = f"several rows share {state.key_names} here; name a unique key with --key"
            state.gaps[index] = not_unique if error.reason == NOT_UNIQUE else explain(error.reason)
            return []

    def _pair_by_key(self, index: int, change: Change, images: pa.Table) -> list[pa.Table]:
        history, columns, key = self.history, self.history.columns, self.state.key
        schema = history.schemas[index].after
        assert schema
        movement = measure(history.storage, change.files)
        if not (movement.left and movement.arrived):
            basis = "files" if images["id"].null_count else "row-id"
            return [self._builder.annotate(deletes_and_inserts(images, columns), index, basis)]
        if not key:
            raise UnknowableError(NO_ROW_IDS)
        if columns.paths_in(schema, key) is None:
            raise UnknowableError("the table did not have the key's columns then")
        digests = list(zip(images["side"].to_pylist(), row_digests(images["values"]), strict=True))
        before, after = (Counter(d for s, d in digests if s == side) for side in (BEFORE, AFTER))
        if before == after:
            return []
        if self._key_is_guessed and guessed_key.repeats(history, change, movement, key):
            raise UnknowableError(NOT_UNIQUE)
        if before and after:
            tables = list(match_images([images], columns, change, key))
        else:
            tables = [deletes_and_inserts(images, columns)]
        return [self._builder.annotate(table, index, "key") for table in tables]


def _store(into: dict[int, pa.Table], index: int, images: list[pa.Table]) -> None:
    if sum(map(len, images)) > 2 * MAX_ROWS:
        raise RowlineError(TOO_MANY)
    if any(map(len, images)):
        into[index] = pa.concat_tables(images)
