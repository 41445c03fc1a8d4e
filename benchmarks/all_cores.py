"""The files of one commit, and the commits of a backfill: on all cores beside one."""

import numpy as np
import pyarrow as pa

from benchmarks._logs import DeltaWriter
from benchmarks._measure import data
from benchmarks._report import row
from benchmarks._tables import rewrite, scaled, write_file
from benchmarks._warm import warm
from rowline._api import encoded_events

COMMITS = 40


def backfill(rows):
    """Each commit rewrites the table's one file, and updates 1% of its rows."""

    def build(folder):
        writer, random = DeltaWriter(folder), np.random.default_rng(0)
        ids, versions = np.arange(rows), np.ones(rows, np.int64)
        file = write_file(folder, ids)
        writer.commit([file])
        for version in range(2, COMMITS + 2):
            updated = random.random(rows) < 0.01
            stored = np.ma.array(ids), np.ma.array(versions, mask=updated)
            old, file = file, write_file(folder, ids, updated, stored)
            writer.commit([file], [old])
            versions = np.where(updated, version, versions)

    return data(f"backfill-{COMMITS}-{rows}-v1", build)


def events(table, cores):
    pa.set_cpu_count(cores)
    return list(encoded_events(table, {}))


def run(full):
    large, each, cores = scaled(10_000_000), scaled(250_000), pa.cpu_count()
    tables = {
        f"One rewrite of {large:,} rows": rewrite(large) / "delta",
        f"{COMMITS} rewrites of {each:,} rows": backfill(each),
    }
    for work, table in tables.items():
        many, one = warm(events, table, cores), warm(events, table, 1)
        assert many.answer == one.answer
        row(
            f"{work}, on {cores} cores",
            many,
            "one core",
            one,
            one.wall / many.wall,
            unit="x faster",
        )
