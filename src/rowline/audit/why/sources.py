"""The source rows behind some rows, hop by hop, and their records."""

from collections.abc import Iterable, Iterator
from itertools import count

import msgspec
import pyarrow as pa

from rowline._core.errors import UnknowableError
from rowline.audit.replay.replay import REPLAYED, UNKNOWN
from rowline.audit.why.hops import hops
from rowline.audit.why.lake import LakeReader, TableAt, reason_of
from rowline.audit.why.source_rows import SourceRows, as_superset, merged
from rowline.emitters.files.batches import BATCH_BYTES, as_array, slices
from rowline.rows.json_values import JSON_TEXT, json_rows
from rowline.rows.row_set import RowSet

SCHEMA = pa.schema(
    [
        ("depth", pa.int64()),
        *((name, pa.string()) for name in ("table", "path", "version")),
        ("rowId", pa.int64()),
        pa.field("values", pa.large_string(), metadata=JSON_TEXT),
        *((name, pa.string()) for name in ("run", "job", "basis", "reason")),
    ]
)
_ROWS_AT_ONCE = 16_384
_BEHIND_SUPERSET = "it lies behind a superset"


def walk(
    lake: LakeReader, at: TableAt, rows: RowSet, max_depth: int | None
) -> Iterator[tuple[int, SourceRows]]:
    """Yield the source rows with their depth, nearest first, up to tables with no source."""
    level, seen = [SourceRows(at, rows, REPLAYED)], dict[tuple[TableAt, str], RowSet]()
    for depth in count(1):
        found: list[SourceRows] = []
        for each in level:
            assert each.rows
            own = (x for _, sources in hops(lake, each.at, each.rows) for x in sources)
            behind = (x._replace(behind=each.at) for x in own)
            is_exact = each.basis == REPLAYED
            found += (x if is_exact else as_superset(x, _BEHIND_SUPERSET) for x in behind)
        found = merged(found)
        yield from ((depth, each) for each in found)
        level = []
        followed = (x for x in found if x.rows and x.is_followed and depth != max_depth)
        for each in merged(SourceRows(x.at, x.rows, x.basis) for x in followed):
            assert each.rows
            known = seen.get((each.at, each.basis), each.rows.with_parts(()))
            seen[each.at, each.basis] = known | each.rows
            is_own = each.at.table.id == at.table.id
            if (new := each.rows - known) and (is_own or lake.has_sources(each.at.table)):
                level.append(each._replace(rows=new))
        if not level:
            return


def records(found: Iterable[tuple[int, SourceRows]]) -> Iterator[pa.Table]:
    for depth, each in found:
        try:
            for batch in each.rows.read() if each.rows else ():
                for part in slices(batch, BATCH_BYTES, _ROWS_AT_ONCE):
                    assert each.rows
                    values = json_rows(as_array(part["values"]), each.rows.columns.all)
                    yield _records(depth, each, part["id"], as_json_text(values))
        except UnknowableError as error:
            each = each._replace(rows=None, basis=UNKNOWN, reason=reason_of(error))
        if not each.rows:
            yield _records(depth, each, pa.nulls(1, pa.int64()), as_json_text([None]))


def as_json_text(rows: Iterable[object]) -> pa.Array:
    encode = msgspec.json.Encoder().encode
    return pa.array([None if row is None else encode(row) for row in rows], pa.large_string())


def _records(depth: int, found: SourceRows, ids: pa.Array, values: pa.Array) -> pa.Table:
    table, run = found.at.table, found.run
    shared = {"depth": depth, "table": table.name, "path": table.path, "version": found.at.version}
    shared |= {"run": run and run.id, "job": run and run.job.name}
    shared |= {"basis": found.basis, "reason": found.reason}
    return with_constants(SCHEMA, shared, rowId=ids, values=values)


def with_constants(schema: pa.Schema, constants: dict[str, object], **columns: object) -> pa.Table:
    length = len(next(iter(columns.values())))  # type: ignore[arg-type]
    for name, value in constants.items():
        columns[name] = pa.repeat(pa.scalar(value, schema.field(name).type), length)
    return pa.table({name: columns[name] for name in schema.names}, schema=schema)
