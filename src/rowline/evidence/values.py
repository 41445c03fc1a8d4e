"""A commit's changed values as Parquet files in the evidence folder.

A row's `seal` is a random salt that is hashed with its values. Erasing the row replaces the salt
with that hash, so the file's digest stays the same and the values cannot be guessed from it.
"""

import hashlib
import json
import os
from collections.abc import Collection, Iterator, Sequence
from datetime import date
from functools import partial
from uuid import uuid4

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from rowline._core.errors import RowlineError, UnknowableError
from rowline.emitters.diff.unified_schema import ColumnPath, ReadSchema, UnifiedSchema
from rowline.emitters.diff.values import field_at
from rowline.emitters.files.batches import as_array, in_batches, slices
from rowline.emitters.protocol.emitter import Entry
from rowline.emitters.storage import Revision, Storage
from rowline.evidence.folder import CapturedFile, CapturedValues, EvidenceFolder, StoredColumn
from rowline.evidence.table import TableFolder
from rowline.facets.commit_events import commit_run_id
from rowline.rows.feed import row_changes
from rowline.rows.images import SCHEMA_GONE, SIDES
from rowline.rows.json_values import json_rows

CHANGE_COLUMNS = ["change", "rowId", "changed"]
_SALT_BYTES = 16
_PART_ROWS, _PART_BYTES = 50_000, 32 << 20


def capture(
    storage: Storage,
    entry: Entry,
    names: Collection[str] | None,
    key: Sequence[ColumnPath],
    evidence: EvidenceFolder,
    keep_until: date | None,
) -> CapturedValues:
    """Save the key and the named columns (None means all), by their names after the commit."""
    commit, change = entry
    before, after = change.before.columns, change.after.columns
    if not after:
        raise UnknowableError(change.incomplete_reason or SCHEMA_GONE)
    columns = UnifiedSchema([before, after])
    named = columns.with_namesakes([*key, *((name,) for name in names or ())])
    chosen = [c.name for c in columns.all if names is None or any(c.name == p[0] for p in named)]
    parts: list[CapturedFile] = []
    folder = TableFolder.of(evidence, commit.location)
    part_file = partial(folder.values_file, commit_run_id(commit), keep_until)
    # The plain names of a recorded commit may be freed and taken again, so they are avoided.
    recorded = folder.read_loose(commit_run_id(commit))
    suffix = f".{uuid4().hex}" if recorded else ""
    try:
        tables = row_changes(storage, change, commit.rows, columns, key)
        sealed = (
            _as_part(part, chosen) for t in tables for part in slices(t, _PART_BYTES, _PART_ROWS)
        )
        for table in in_batches(sealed, _PART_BYTES, _PART_ROWS):
            while not write_part(evidence, part_file(len(parts), suffix), table):
                suffix = f".{uuid4().hex}"
            ids = pc.min_max(table["rowId"]).as_py()
            row_ids = None if ids["min"] is None else (ids["min"], ids["max"])
            parts.append(CapturedFile(len(table), digest(table), row_ids, suffix))
    except RowlineError:
        for number, part in enumerate(parts):
            evidence.storage.delete(part_file(number, part.suffix))
        raise

    def describe(
        schema: ReadSchema, level: ReadSchema, parent: ColumnPath = ()
    ) -> Iterator[StoredColumn]:
        for column in level:
            path = (*parent, column.name)
            [unified] = columns.unified_paths(schema, [path])
            stored_name = unified[-1] if unified[0] in chosen else None
            fields = tuple(describe(schema, column.fields, path))
            yield StoredColumn(
                column.name, column.value_type, column.id, column.physical_name, stored_name, fields
            )

    return CapturedValues(
        columns=tuple(describe(after, after)),
        columns_before=tuple(describe(before, before)) if before and before != after else None,
        keep_until=keep_until,
        parts=tuple(parts),
    )


def _as_part(pairs: pa.Table, names: Sequence[str]) -> pa.Table:
    """Narrow the pairs to the named columns, and give each a salt."""
    table = pairs.select(CHANGE_COLUMNS)
    for side in SIDES:
        rows = as_array(pairs[side])
        fields = [field_at(rows, [name]) for name in names]
        narrowed = pa.StructArray.from_arrays(fields, names, mask=rows.is_null())
        table = table.append_column(side, narrowed)
    noise = os.urandom(_SALT_BYTES * len(table))
    salts = [noise[start : start + _SALT_BYTES] for start in range(0, len(noise), _SALT_BYTES)]
    return table.append_column("seal", pa.array(salts, pa.binary()))


def is_erased(table: pa.Table) -> NDArray[np.bool_]:
    erased: NDArray[np.bool_] = pc.binary_length(table["seal"]).to_numpy() != _SALT_BYTES
    return erased


def value_hashes(table: pa.Table) -> Iterator[bytes]:
    sides = (json_rows(as_array(table[side])) for side in SIDES)
    for seal, *values in zip(table["seal"].to_pylist(), *sides, strict=True):
        erased = len(seal) != _SALT_BYTES and values == [None, None]
        yield seal if erased else _value_hash(seal, *values)


def _value_hash(seal: bytes, before: object, after: object) -> bytes:
    """The hash of the seal and `json.dumps([before, after])`, without holding all of that text."""
    found = hashlib.sha256(seal + b"[")
    for row, ending in ((before, b", "), (after, b"]")):
        found.update(json.dumps(row).encode())
        found.update(ending)
    return found.digest()


def digest(table: pa.Table) -> str:
    # The types are hashed too: other types, or a repeated field name, can give the same JSON.
    types = [_type_as_json(field.type) for field in table.schema]
    total = hashlib.sha256(json.dumps(types).encode())
    changes = zip(*(table[name].to_pylist() for name in CHANGE_COLUMNS), strict=True)
    for row, values in zip(changes, value_hashes(table), strict=True):
        total.update(hashlib.sha256(json.dumps(row).encode() + values).digest())
    return total.hexdigest()


def _type_as_json(kind: pa.DataType) -> object:
    if pa.types.is_struct(kind):
        return {"fields": [[field.name, _type_as_json(field.type)] for field in kind]}
    if pa.types.is_map(kind):
        return {"keys": _type_as_json(kind.key_type), "values": _type_as_json(kind.item_type)}
    return [_type_as_json(kind.value_type)] if pa.types.is_list(kind) else str(kind)


def write_part(
    evidence: EvidenceFolder, location: str, table: pa.Table, expected: Revision | None = None
) -> bool:
    """Returns False, and writes nothing, unless the file is as `expected`. None means absent."""
    buffer = pa.BufferOutputStream()
    pq.write_table(table, buffer, compression="zstd", write_page_checksum=True)
    try:
        return evidence.storage.write_if(location, buffer.getvalue().to_pybytes(), expected)
    except UnknowableError:
        # Unlike the loss of the table's own files, this failure is worth a retry.
        raise RowlineError(f"{location} was removed while it was being written") from None
