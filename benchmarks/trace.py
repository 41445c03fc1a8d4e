"""One row through 1,000 commits of 10,000,000 rows, beside a filtered read of each version."""

import json
import os

import numpy as np
import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder

import rowline
import rowline.audit.trace
from benchmarks._logs import DeltaWriter, IcebergWriter
from benchmarks._measure import data, function
from benchmarks._report import row
from benchmarks._tables import scaled, write_file

FILES, ROWS_IN_A_FILE, COMMITS = 100, scaled(100_000), scaled(1000)
SOUGHT = 42 * ROWS_IN_A_FILE + 42


class Writer(DeltaWriter):
    """Gives each file the true bounds of `id`, which both sides use."""

    def _add(self, file):
        add = super()._add(file)
        stats = json.loads(add["stats"])
        stats["minValues"]["id"], stats["maxValues"]["id"] = self.bounds[file.name]
        return add | {"stats": json.dumps(stats)}


class Iceberg(IcebergWriter):
    def _entry(self, file):
        entry = super()._entry(file)
        for end, value in zip(("lower", "upper"), self.bounds[file.name], strict=True):
            entry["data_file"][f"{end}_bounds"][0]["value"] = value.to_bytes(8, "little")
        return entry


def build(folder):
    """After the load, each commit rewrites a random file, and updates a tenth of its rows."""
    random, bounds = np.random.default_rng(0), {}
    tracked, plain = Writer(folder / "tracked"), Writer(folder / "plain", row_ids=False)
    iceberg = Iceberg(folder / "iceberg")
    tracked.bounds = plain.bounds = iceberg.bounds = bounds
    ids = np.arange(FILES * ROWS_IN_A_FILE).reshape(FILES, -1)
    updates, versions = np.zeros_like(ids), np.ones_like(ids)

    def write(number, stored=None):
        file = write_file(tracked.root, ids[number], updates[number], stored)
        for other in (plain, iceberg):
            os.link(tracked.root / file.name, other.root / file.name)
        bounds[file.name] = ids[number, [0, -1]].tolist()
        return file

    files = list(map(write, range(FILES)))
    for writer in (tracked, plain):
        writer.commit(files)
    iceberg.commit(files, publish=False)
    for version in range(2, COMMITS + 1):
        number = random.integers(FILES)
        touched = random.random(ROWS_IN_A_FILE) < 0.1
        touched[SOUGHT % ROWS_IN_A_FILE] = version % 2
        updates[number] += touched
        versions[number, touched] = version
        stored = np.ma.array(ids[number]), np.ma.array(versions[number], mask=touched)
        old, files[number] = files[number], write(number, stored)
        for writer in (tracked, plain):
            writer.commit([files[number]], [old])
        iceberg.commit([files[number]], [old], publish=version == COMMITS)
        for writer, interval in ((plain, 10), (tracked, 100)):
            if version % interval == 0:
                DeltaTable(writer.root).create_checkpoint()


def tables():
    """One history as three tables: tracked (Delta), plain (Delta without row ids), iceberg."""
    return data(f"trace-{ROWS_IN_A_FILE}-{COMMITS}-v2", build)


def ours(table, question):
    records = rowline.trace(table, **question, store="none", state=table).to_pylist()
    return [(int(each["version"]), each["after"]["amount"]) for each in records]


def time_travel(path):
    table, found = DeltaTable(path, version=0), []
    for version in range(1, COMMITS + 1):
        table.load_as_version(version)
        query = QueryBuilder().register("t", table).execute(f"SELECT * FROM t WHERE id = {SOUGHT}")
        [amount] = pa.table(query.read_all())["amount"].to_pylist()
        if not found or found[-1][1] != amount:
            found.append((version, amount))
    return found


def run(full):
    folder = tables()
    theirs = function(time_travel, folder / "plain")
    size = f"{COMMITS:,} commits of {FILES * ROWS_IN_A_FILE:,} rows"
    for how, table, question in (
        ("`--where`, with row ids", "tracked", {"where": {"id": SOUGHT}}),
        ("`--row-id`", "tracked", {"row_id": SOUGHT}),
        ("`--where`, by key", "plain", {"where": {"id": SOUGHT}}),
    ):
        traced = function(ours, folder / table, question)
        assert traced.answer == theirs.answer, (traced.answer, theirs.answer)
        beside = "a filtered read of each version with deltalake"
        ratio = theirs.wall / traced.wall
        row(
            f"Trace by {how}, through {size}",
            traced,
            beside,
            theirs,
            ratio,
            at_least=20,
            unit="x faster",
        )
