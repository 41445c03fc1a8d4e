"""The diff by key of a large overwrite, beside a hand-written DuckDB join.

The join takes the key's uniqueness on trust and may use all memory. rowline does neither.
"""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import rowline
from benchmarks._logs import COLUMNS, DeltaWriter, File
from benchmarks._measure import data
from benchmarks._report import row
from benchmarks._tables import rewrite, rewritten_files, scaled
from benchmarks._warm import warm

ODD = (0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F)


def with_text_ids(rows):
    """A `rewrite` whose ids are 32 hexadecimal digits, in no order, as hashes and UUIDs are."""

    def write(folder, path):
        table = pq.read_table(path, columns=list(COLUMNS))
        halves = table["id"].to_numpy().astype(np.uint64)[:, None] * np.array(ODD, np.uint64)
        ids = pa.array(np.frombuffer(halves.tobytes().hex().encode(), "S32")).cast(pa.string())
        copy = folder / Path(path).name
        pq.write_table(table.set_column(0, "id", ids), copy, write_page_checksum=True)
        return File(copy.name, len(table), copy.stat().st_size)

    def build(folder):
        writer = DeltaWriter(folder / "plain", row_ids=False, columns=COLUMNS | {"id": "string"})
        before, after = ([write(writer.root, p) for p in ps] for ps in rewritten_files(source))
        writer.commit(before)
        writer.commit(after, before)
        for name, files in (("before", before), ("after", after)):
            (folder / name).write_text("\n".join(str(writer.root / file.name) for file in files))

    source = rewrite(rows)
    return data(f"text-ids-{rows}-v1", build)


def ours(folder, key):
    [commit] = rowline.log(folder / "plain", from_=2, key=key)
    assert commit.rows.basis == "key"
    return commit.rows.inserted, commit.rows.updated, commit.rows.deleted


def duckdb_join(folder, key):
    import duckdb

    before, after = rewritten_files(folder)
    differs = " OR ".join(f"a.{c} IS DISTINCT FROM b.{c}" for c in COLUMNS if c not in key)
    with duckdb.connect() as database:
        database.execute("SET enable_progress_bar = false")
        return database.sql(f"""
            SELECT count(*) FILTER (b.id IS NULL),
                   count(*) FILTER (a.id = b.id AND ({differs})),
                   count(*) FILTER (a.id IS NULL)
            FROM read_parquet({before}) b FULL JOIN read_parquet({after}) a USING ({", ".join(key)})
        """).fetchall()[0]


def run(full):
    rows = scaled(10_000_000)
    cases = [
        ("an integer key", rewrite(rows), ["id"]),
        ("an integer key, shuffled", rewrite(rows, shuffled=True), ["id"]),
        ("a key of two columns", rewrite(rows), ["id", "status"]),
        ("a key of two columns, shuffled", rewrite(rows, shuffled=True), ["id", "status"]),
        ("a text key", with_text_ids(rows), ["id"]),
    ]
    for name, folder, key in cases:
        cost, theirs = (warm(call, folder, key, repeats=3) for call in (ours, duckdb_join))
        assert cost.answer == theirs.answer == (rows // 100,) * 3, (cost.answer, theirs.answer)
        work, ratio = f"Diff by key, {rows:,} rows, {name}", cost.wall / theirs.wall
        row(work, cost, "a DuckDB join", theirs, ratio, at_most=1, unit="x the time")
