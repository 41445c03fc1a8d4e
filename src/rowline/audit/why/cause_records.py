"""The records of `why --changed`."""

from collections.abc import Iterator

import pyarrow as pa

from rowline.audit.formats import as_json
from rowline.audit.records import COMMIT_FIELDS, RecordBuilder
from rowline.audit.why.causes import Cause
from rowline.audit.why.lake import LakeReader
from rowline.audit.why.sources import as_json_text, with_constants
from rowline.rows.images import SIDES
from rowline.rows.json_values import JSON_TEXT

SCHEMA = pa.schema(
    [
        ("depth", pa.int64()),
        *((name, pa.string()) for name in ("table", "path", "change", "version")),
        ("rowId", pa.int64()),
        *(pa.field(side, pa.large_string(), metadata=JSON_TEXT) for side in SIDES),
        *((name, pa.list_(pa.string())) for name in ("changed", "missing")),
        *list(COMMIT_FIELDS)[1:],
        *((name, pa.string()) for name in ("basis", "reason")),
        *((name, pa.bool_()) for name in ("certain", "firstCause")),
    ]
)


def change_records(lake: LakeReader, cause: Cause) -> Iterator[pa.Table]:
    """A cause's changed rows, in the format of `changes` and with the table's own columns."""
    assert cause.changes
    history, index = cause.changes.history, cause.changes.commit_index
    builder = RecordBuilder(history, lake.authors(cause.table))
    for pairs in cause.changes.pairs():
        is_paired = cause.changes.counts()["updated"]
        basis = "row-id" if not pairs["rowId"].null_count else "key" if is_paired else "files"
        yield builder.finish(builder.annotate(pairs, index, basis, reason=cause.notes))


def records(lake: LakeReader, root: Cause) -> Iterator[pa.Table]:
    """The records of all causes, nearest first.

    The change that was asked about is included only if it is a first cause, or has notes.
    """
    for cause in sorted(root.all(), key=lambda each: each.depth):
        shared = {"depth": cause.depth, "table": cause.table.name, "path": cause.table.path}
        shared |= {"certain": cause.is_certain, "firstCause": cause.is_first}
        if not cause.changes:
            gap = shared | {"change": "gap", "basis": "unknown", "reason": cause.reason}
            yield pa.Table.from_pylist([gap], SCHEMA)
        elif cause.depth or cause.is_first or cause.notes:
            for table in change_records(lake, cause):
                rows = list(
                    as_json(table.select([*SIDES, "missing"]), cause.changes.history.columns.all)
                )
                columns = dict(zip(table.column_names, table.columns, strict=True))
                columns |= {side: as_json_text(row[side] for row in rows) for side in SIDES}
                yield with_constants(SCHEMA, shared, **columns)
