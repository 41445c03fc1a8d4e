"""The diff by key of a large overwrite, beside a hand-written DuckDB join.

The join takes the key's uniqueness on trust and may use all memory. rowline does neither.
"""

import rowline
from benchmarks._logs import COLUMNS
from benchmarks._report import row
from benchmarks._tables import rewrite, rewritten_files, scaled
from benchmarks._warm import warm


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
        ("an integer key", False, ["id"]),
        ("an integer key, shuffled", True, ["id"]),
        ("a key of two columns", False, ["id", "status"]),
    ]
    for name, shuffled, key in cases:
        folder = rewrite(rows, shuffled)
        cost, theirs = (warm(call, folder, key, repeats=1) for call in (ours, duckdb_join))
        assert cost.answer == theirs.answer == (rows // 100,) * 3, (cost.answer, theirs.answer)
        work, ratio = f"Diff by key, {rows:,} rows, {name}", cost.wall / theirs.wall
        row(work, cost, "a DuckDB join", theirs, ratio, at_most=1, unit="x the time")
