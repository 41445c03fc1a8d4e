"""The tables that the emitters' benchmarks read, each with the answer that it was built to give."""

import os
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks._logs import FIELD_IDS, ROW_ID, ROW_VERSION, DeltaWriter, File, IcebergWriter
from benchmarks._measure import data

# ROWLINE_TEST_BENCH_SCALE=0.1 tries things out on a tenth of each table.
SCALE = float(os.environ.get("ROWLINE_TEST_BENCH_SCALE", 1))
ROWS_IN_A_FILE = 1_000_000
SMALL = 10
WRITERS = {"delta": DeltaWriter, "iceberg": IcebergWriter}

_STATUSES = pa.array(["placed", "paid", "packed", "shipped", "delivered", "returned", "cancelled"])


def scaled(size):
    return int(size * SCALE)


def write_file(folder, ids, updated=False, stored=None):
    """`stored` is each row's id and version, as masked arrays."""
    noise = ids * 2654435761 % 2**32
    columns = {
        "id": ids,
        "customer": (noise % 50_000).astype(np.int32),
        "amount": noise % 100_000 / 100 + updated,
        "status": _STATUSES.take(noise % len(_STATUSES)),
    }
    if stored:
        columns |= dict(zip((ROW_ID, ROW_VERSION), stored, strict=True))
    arrays = [pa.array(values) for values in columns.values()]
    schema = pa.schema(
        pa.field(name, array.type, metadata={"PARQUET:field_id": str(FIELD_IDS[name])})
        for name, array in zip(columns, arrays, strict=True)
    )
    path = folder / f"part-00000-{uuid.uuid4()}-c000.snappy.parquet"
    # As Spark does, it writes a checksum for each page and no Arrow schema.
    pq.write_table(
        pa.table(arrays, schema=schema), path, store_schema=False, write_page_checksum=True
    )
    return File(path.name, len(ids), path.stat().st_size, bool(stored))


def changed_rows(rows, random=None):
    """The ids of the rows that `rewrite` updates, and of those that it deletes."""
    changed = (random or np.random.default_rng(0)).choice(rows, 2 * (rows // 100), replace=False)
    return changed[::2], changed[1::2]


def rewritten_files(folder):
    """The paths of the files before a `rewrite`, and of those after it."""
    return [(folder / name).read_text().splitlines() for name in ("before", "after")]


def rewrite(rows, shuffled=False):
    """A folder of three tables that share their files: delta, iceberg, and plain, without row ids.

    Version 1 loads the rows. Version 2 rewrites every file, and inserts, updates and deletes 1%
    of the rows each, scattered at random. `shuffled` also puts every row in a random place.
    """

    def build(folder):
        random = np.random.default_rng(0)
        delta, plain = DeltaWriter(folder / "delta"), DeltaWriter(folder / "plain", row_ids=False)
        iceberg = IcebergWriter(folder / "iceberg")
        updated, deleted = np.zeros((2, rows), bool)
        for marks, ids in zip((updated, deleted), changed_rows(rows, random), strict=True):
            marks[ids] = True
        order = random.permutation(rows) if shuffled else None
        before, after = [], []
        for start in range(0, rows, ROWS_IN_A_FILE):
            end = min(start + ROWS_IN_A_FILE, rows)
            before.append(write_file(delta.root, np.arange(start, end)))
            kept = order[start:end] if shuffled else np.arange(start, end)
            kept = kept[~deleted[kept]]
            ids = np.concatenate([kept, np.arange(rows + start // 100, rows + end // 100)])
            new = ids >= rows
            touched = new | updated[np.where(new, 0, ids)]
            stored = np.ma.array(ids, mask=new), np.ma.array(np.ones_like(ids), mask=touched)
            after.append(write_file(delta.root, ids, touched, stored))
        for writer in (delta, plain, iceberg):
            for file in (*before, *after) if writer is not delta else ():
                os.link(delta.root / file.name, writer.root / file.name)
            writer.commit(before)
            writer.commit(after, before)
        for name, files in (("before", before), ("after", after)):
            (folder / name).write_text("\n".join(str(delta.root / file.name) for file in files))

    return data(f"rewrite-{rows}-{'shuffled' if shuffled else 'ordered'}-v1", build)


def small_file(folder):
    return write_file(folder, np.arange(SMALL))


def small_update(folder, first_id, version):
    """A small file written again, with its first row updated."""
    first = np.arange(SMALL) == 0
    stored = np.ma.array(np.arange(SMALL) + first_id), np.ma.array([version] * SMALL, mask=first)
    return write_file(folder, np.arange(SMALL), first, stored)


def history_counts(commits, updates=True):
    """What each commit of a `history` inserts, updates and deletes."""
    return [(SMALL, 0, 0) if n % 10 or not updates else (0, 1, 0) for n in range(1, commits + 1)]


def history(format, commits, updates=True):
    """Each commit appends one file of 10 rows, but every tenth updates a row of the last file."""

    def build(folder):
        writer = WRITERS[format](folder)
        file = small_file(folder)
        content = (folder / file.name).read_bytes()
        for version in range(1, commits + 1):
            options = {"publish": version == commits} if format == "iceberg" else {}
            if version % 10 or not updates:
                file = file._replace(name=f"part-00000-{uuid.uuid4()}-c000.snappy.parquet")
                (folder / file.name).write_bytes(content)
                writer.commit([file], **options)
            else:
                update = small_update(folder, writer.first_ids[file.name], version - 1)
                writer.commit([update], [file], **options)
        if format == "delta":
            from deltalake import DeltaTable

            # rowline reads every commit anyway, but the peer opens the table from a checkpoint.
            DeltaTable(folder).create_checkpoint()

    return data(f"history-{format}-{commits}{'' if updates else '-appends'}-v1", build)
