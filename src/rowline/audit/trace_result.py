"""Puts a trace's changes in order, numbers their rows, and adds the gaps and current values."""

from collections.abc import Sequence
from itertools import groupby

import pyarrow as pa
import pyarrow.compute as pc

from rowline.audit.history import History
from rowline.audit.records import PRESENT, RecordBuilder, explain
from rowline.audit.row_histories import RowEvent, RowHistory, RowState, row_histories
from rowline.audit.trace_state import TraceState
from rowline.emitters.diff.by_row_id import NO_ROW_IDS
from rowline.emitters.diff.unified_schema import ColumnPath
from rowline.emitters.diff.values import field_at
from rowline.emitters.files.batches import as_array, rows_where, sorted_by
from rowline.rows.images import SIDES, with_columns
from rowline.rows.json_values import json_values, row_digests
from rowline.rows.pairs import deletes_and_inserts

_WRITER_UNKNOWN = "current value; the commit that wrote it is no longer known"


def build_trace(
    history: History,
    builder: RecordBuilder,
    state: TraceState,
    pairs: list[pa.Table],
    live_rows: dict[int, pa.Table],
) -> pa.Table:
    """Turn annotated pairs into records, and drop those of rows that never matched the filter."""
    if not history.steps:
        return builder.schema.empty_table().append_column("row", pa.nulls(0, pa.int64()))
    table = pa.concat_tables([builder.gap([0], "").slice(0, 0), *pairs])
    table = sorted_by(table, "commit_index", "change", "rowId")  # deletes first
    table = _with_key_reasons(table, state)
    live_rows, change_count = dict(live_rows), len(table)
    if state.gaps and (last := len(history.steps) - 1) in live_rows:
        present = deletes_and_inserts(live_rows.pop(last), history.columns)
        present = with_columns(present, change=pa.repeat(PRESENT, len(present)))
        present = builder.annotate(present, last, "files", reason=_WRITER_UNKNOWN)
        table = pa.concat_tables([table, present])
    events = _record_events(table, state)
    for index, images in live_rows.items():
        events += _presence_events(index, images, state)
    rollbacks = {n for n, step in enumerate(history.steps) if step.commit.kind == "rollback"}
    rows = row_histories(events, state.id_breaks, state.id_epochs, rollbacks)
    numbers: list[int | None] = [None] * len(table)
    for number, row in enumerate(rows, 1):
        *earlier, final = row.positions
        # A "present" record is left out if the row's last known change already shows its values.
        repeats = earlier and events[earlier[-1]].after == events[final].after
        for position in earlier if final >= change_count and repeats else row.positions:
            numbers[position] = number
    table = table.append_column("row", pa.array(numbers, pa.int64()))
    gaps = [
        builder.gap(indexes, reason).append_column("row", pa.nulls(1, pa.int64()))
        for indexes, reason in _merged_gaps(history, state, rows)
    ]
    table = pa.concat_tables([*gaps, rows_where(table, table["row"].is_valid())])
    table = sorted_by(table, "commit_index")
    return builder.finish(table).append_column("row", table["row"])


def _with_key_reasons(table: pa.Table, state: TraceState) -> pa.Table:
    if not state.key:
        return table
    by_key = f"rows have no stable ids here, so this one is followed by the key {state.key_names}"
    warning = f"{by_key}; a change of that key would look like a delete and an insert"
    reasons = pc.if_else(pc.equal(table["change"], "update"), by_key, warning)
    reasons = pc.if_else(pc.equal(table["basis"], "key"), reasons, pa.scalar(None, pa.string()))
    return with_columns(table, reason=pc.coalesce(table["reason"], reasons))


def _record_events(table: pa.Table, state: TraceState) -> list[RowEvent]:
    fields = (table[name].to_pylist() for name in ("commit_index", "change", "rowId"))
    sides = (_row_states(table[side], state.key) for side in SIDES)
    columns = zip(*fields, *sides, state.row_filter.matches_pairs(table).tolist(), strict=True)
    return [RowEvent._make((*each, position)) for position, each in enumerate(columns)]


def _presence_events(index: int, images: pa.Table, state: TraceState) -> list[RowEvent]:
    """These events get no record. They tie a row's key to the id that it has after a commit."""
    ids, values = images["id"], images["values"]
    matches = state.row_filter.matches(ids, values).tolist()
    rows = zip(ids.to_pylist(), _row_states(values, state.key), matches, strict=True)
    return [RowEvent(index, PRESENT, row_id, None, row, match, None) for row_id, row, match in rows]


def _row_states(rows: pa.ChunkedArray, key: Sequence[ColumnPath]) -> list[RowState | None]:
    """Each row's key and its values, as text that can be compared."""
    keys = zip(*(json_values(as_array(field_at(rows, path))) for path in key), strict=True)
    texts = [repr(each) for each in keys] if key else [None] * len(rows)
    digests = zip(texts, row_digests(rows), strict=True)
    return [None if digest is None else (text, digest) for text, digest in digests]


def _merged_gaps(
    history: History, state: TraceState, rows: Sequence[RowHistory]
) -> list[tuple[list[int], str]]:
    """Group the gaps that have one reason and nothing but housekeeping commits between them."""
    inserts = [row.inserted_at for row in rows if row.inserted_at is not None]
    all_inserts_known = 0 < len(inserts) == len(rows)
    gaps = ({} if all_inserts_known else state.erasures) | state.gaps
    if state.row_filter.ids:
        # A row gets its id when it is inserted, so no earlier gap can hide a change to it.
        start = min(inserts) if all_inserts_known else 0
        gaps = _unsearchable_by_id(history, state, rows) | gaps
        gaps = {index: reason for index, reason in gaps.items() if index >= start}
    indexes = (n for n, step in enumerate(history.steps) if n in gaps or not step.is_housekeeping)
    return [(list(group), reason) for reason, group in groupby(indexes, gaps.get) if reason]


def _unsearchable_by_id(
    history: History, state: TraceState, rows: Sequence[RowHistory]
) -> dict[int, str]:
    """Following a row id across an id break takes a key, and a row to read its value from."""
    if state.key and rows:
        return {}
    recorded = {index for row in rows for index in row.commit_indexes}
    first = min(recorded, default=len(history.steps))
    reason = "rows had no ids then; try --where" if state.key else explain(NO_ROW_IDS)
    return {
        index: reason
        for index in state.id_breaks - recorded
        if first < index or not history.changes_no_rows(index)
    }
