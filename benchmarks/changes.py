"""`rowline changes` of 1,000,000 rows in each format, beside DuckDB's COPY. Whole processes.

DuckDB is given the finished records, as a Parquet file. rowline reads them from the table.
"""

import sys
from functools import partial

import duckdb
import numpy as np

from benchmarks._logs import DeltaWriter
from benchmarks._measure import ROWLINE, command, data, medians, scratch
from benchmarks._report import row
from benchmarks._tables import scaled, write_file

ROWS, FILES = scaled(1_000_000), 4
COMMITS = {"inserts": 1, "updates": 2}
# For each format: DuckDB's statement, and how it reads rowline's file back to check it.
FORMATS = {
    "jsonl": ("COPY (FROM '{}') TO '{}' (FORMAT json)", "after.{} FROM read_json('{}')"),
    "csv": (
        "COPY (SELECT * EXCLUDE (before, after), before.*, after.* FROM '{}') TO '{}'",
        "\"after.{}\" FROM read_csv('{}')",
    ),
    "parquet": ("COPY (FROM '{}') TO '{}' (COMPRESSION zstd)", "after.{} FROM '{}'"),
}


def build(folder):
    """Version 1 inserts the rows, and version 2 updates them all."""
    writer, parts = DeltaWriter(folder), np.array_split(np.arange(ROWS), FILES)
    before = [write_file(folder, ids) for ids in parts]
    writer.commit(before)
    stored = [(np.ma.array(ids), np.ma.masked_all_like(ids)) for ids in parts]
    writer.commit([write_file(folder, each[0].data, True, each) for each in stored], before)


def ours(table, version, output):
    span = ("--from", version, "--to", version, "--store", "none")
    with output.open("wb") as file:
        return command(ROWLINE, "changes", table, *span, "--format", output.suffix[1:], stdout=file)


def duckdb_copy(statement):
    program = "import duckdb, sys; duckdb.sql('SET enable_progress_bar = false;' + sys.argv[1])"
    return command(sys.executable, "-c", program, statement)


def run(full):
    table = data(f"changes-{ROWS}-v1", build)
    for kind, version in COMMITS.items():
        with scratch() as folder:
            ours(table, version, records := folder / "records.parquet")
            for format, (copy, read) in FORMATS.items():
                output = folder / f"ours.{format}"
                cost, theirs = medians(
                    partial(ours, table, version, output),
                    partial(duckdb_copy, copy.format(records, folder / f"theirs.{format}")),
                )
                ids = duckdb.sql(f"SELECT {read.format('id', output)}").fetchnumpy().popitem()[1]
                assert np.array_equal(np.sort(ids), np.arange(ROWS))
                work, ratio = f"Changes, {ROWS:,} {kind}, as {format}", cost.wall / theirs.wall
                row(work, cost, "DuckDB's COPY", theirs, ratio, at_most=2, unit="x the time")
