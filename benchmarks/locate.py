"""`locate` in a large table, beside DuckDB's scan of all its files for the same values.

Each contender has a process of its own, all cores, and a first run that does not count.
"""

from collections import Counter

import duckdb
from deltalake import DeltaTable, write_deltalake

import rowline
from benchmarks._measure import data
from benchmarks._report import row
from benchmarks._tables import scaled
from benchmarks._warm import warm

FILES = 20
_EMAIL = "substr(md5(id::TEXT), 1, 12) || '@example.org'"


def build(folder, rows):
    """Ids rise, and addresses are random. A delete leaves an old version of one file."""
    for first in range(0, rows, rows // FILES):
        query = f"""SELECT id, {_EMAIL} AS email, hash(id) % 1000 / 10 AS total, id % 7 AS status
            FROM range({first}, {first + rows // FILES}) t(id)"""
        write_deltalake(folder / "people", duckdb.sql(query).to_arrow_table(), mode="append")
    DeltaTable(folder / "people").delete("id = 1")


def locate(folder, column, values):
    found = Counter()
    for each in rowline.locate(folder / "people", {column: values}, state=folder).to_pylist():
        found[each["file"]] += each["rows"] or 0
    return dict(+found)


def scan(folder, column, values):
    """Unlike rowline, it reads no log, and verifies no page checksums."""
    files = f"read_parquet('{folder}/people/*.parquet', filename = true)"
    listed = ", ".join(map(repr, values))
    query = f"SELECT filename, count(*) FROM {files} WHERE {column} IN ({listed}) GROUP BY 1"
    return dict(duckdb.connect().sql(query).fetchall())


def run(full):
    rows = scaled(10_000_000)
    folder = data(f"people-{rows}-1", lambda each: build(each, rows))
    people = f"SELECT id, {_EMAIL} FROM range(77, {rows}, {rows // 1000}) t(id)"
    ids, emails = zip(*duckdb.sql(people).fetchall(), strict=True)
    cases = {
        "one id": ("id", ids[:1]),
        "one address": ("email", emails[:1]),
        "1,000 addresses": ("email", emails),
    }
    for name, question in cases.items():
        ours, theirs = (warm(call, folder, *question, repeats=5) for call in (locate, scan))
        assert ours.answer == theirs.answer != {}, (ours.answer, theirs.answer)
        work, ratio = f"Locate {name}, {rows:,} rows", ours.wall / theirs.wall
        row(work, ours, "DuckDB's scan", theirs, ratio, at_most=1, unit="x the time")
