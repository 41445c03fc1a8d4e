"""The row diff of a large rewrite, beside reading its lineage columns, DuckDB and Spark.

Each contender has a process of its own, all cores, and a first run that does not count.
"""

import importlib.util
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
from pyroaring import BitMap64

import rowline
from benchmarks._logs import ROW_ID, ROW_VERSION
from benchmarks._measure import function, process, scratch, timed
from benchmarks._report import not_measured, row
from benchmarks._tables import changed_rows, rewrite, rewritten_files, scaled
from benchmarks._warm import warm

FORMATS = {"delta": "Delta", "iceberg": "Iceberg"}

# Over the rows before (b) and after (a), by row id. Sums of ids stand in for the sets.
JOIN = """
SELECT count(*) FILTER (WHERE b.id IS NULL),
       count(*) FILTER (WHERE a.version != b.version),
       count(*) FILTER (WHERE b.id IS NOT NULL AND a.version IS NULL),
       sum(b.id) FILTER (WHERE a.version != b.version),
       sum(b.id) FILTER (WHERE a.version IS NULL)
FROM ({before}) b FULL JOIN ({after}) a ON a.id = b.id
"""


def ours(table):
    [commit] = rowline.log(table, from_=2)
    return commit.rows


def read_columns(folder):
    """Only the new files store any. Unlike rowline, it verifies no page checksums."""

    def read(path):
        file = pq.ParquetFile(path, pre_buffer=False)
        batches = file.iter_batches(1 << 17, columns=[ROW_ID, ROW_VERSION], use_threads=False)
        return sum(batch.num_rows for batch in batches)

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return sum(pool.map(read, rewritten_files(folder)[1]))


def duckdb_join(folder):
    """It is spared the log: in version 1, the column `id` equals the row id."""
    import duckdb

    before, after = (f"read_parquet({files})" for files in rewritten_files(folder))
    query = JOIN.format(
        before=f"SELECT id, 1 AS version FROM {before}",
        after=f"SELECT {ROW_ID} AS id, coalesce({ROW_VERSION}, 2) AS version FROM {after}",
    )
    with duckdb.connect() as database:
        database.execute("SET enable_progress_bar = false")
        return database.sql(query).fetchall()[0]


def spark_joins(folder):
    """For each format, through its own reader and its own row ids: the second run."""
    from pyspark.sql import SparkSession

    from support.jars import jars

    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    needed = (jar for jar in jars("spark") if jar.name.startswith(("delta-", "iceberg-", "unity")))
    with scratch() as spill:
        settings = {
            "spark.master": "local[*]",
            "spark.driver.memory": "4g",
            "spark.driver.extraClassPath": os.pathsep.join(map(str, needed)),
            "spark.local.dir": spill,
            "spark.log.level": "ERROR",
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.sql.shuffle.partitions": 4 * pa.cpu_count(),
            "spark.sql.warehouse.dir": spill / "warehouse",
            "spark.databricks.delta.snapshotPartitions": 1,
            "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
            "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        }
        with SparkSession.builder.config(map=settings).getOrCreate() as spark:
            return {format: _spark_join(spark, format, folder / format) for format in FORMATS}


def _spark_join(spark, format, table):
    def join():
        delta = ("_metadata.row_id", "_metadata.row_commit_version")
        columns = delta if format == "delta" else (ROW_ID, ROW_VERSION)
        for version in (1, 2):
            rows = spark.read.format(format).option("versionAsOf", version).load(str(table))
            rows.select(*columns).toDF("id", "version").createOrReplaceTempView(f"v{version}")
        return tuple(spark.sql(JOIN.format(before="TABLE v1", after="TABLE v2")).first())

    join()
    return timed(join)._replace(peak=process(spark.sparkContext._gateway.proc.pid).peak)


def checked(cost, rows):
    """Holds our id sets to the generator's, and gives them the shape of the joins' answer."""
    ids, (updated, deleted) = cost.answer.row_ids, changed_rows(rows)
    assert (ids.updated, ids.deleted) == (BitMap64(updated.tolist()), BitMap64(deleted.tolist()))
    assert len(ids.inserted) == rows // 100 and ids.inserted.min() >= rows
    assert cost.answer.copied == rows - len(updated) - len(deleted)
    sets = (ids.inserted, ids.updated, ids.deleted)
    return cost._replace(answer=(*map(len, sets), sum(ids.updated), sum(ids.deleted)))


def beside_a_join(work, cost, name, theirs, at_least):
    assert cost.answer == theirs.answer, (name, cost.answer, theirs.answer)
    row(work, cost, name, theirs, theirs.wall / cost.wall, at_least=at_least, unit="x faster")


def compare(rows, shuffled):
    folder, costs = rewrite(rows, shuffled), {}
    joined = warm(duckdb_join, folder, repeats=1)
    for format, name in FORMATS.items():
        work = f"Row diff, {rows:,} rows{', shuffled' if shuffled else ''}, {name}"
        cost = costs[format] = checked(warm(ours, folder / format, repeats=7), rows)
        read = warm(read_columns, folder, repeats=7)
        assert read.answer == rows
        report = partial(row, work, cost, "reading the two lineage columns", read)
        report(cost.wall / read.wall, at_most=3 if shuffled else 2, unit="x the time")
        beside_a_join(work, cost, "DuckDB's join", joined, 5)
    return folder, costs


def run(full):
    rows = scaled(10_000_000)
    folder, costs = compare(rows, shuffled=False)
    compare(rows, shuffled=True)
    has_spark = importlib.util.find_spec("pyspark") and all(map(shutil.which, ("java", "mvn")))
    joins = function(spark_joins, folder).answer if has_spark else None
    for format, name in FORMATS.items():
        work, cost = f"Row diff, {rows:,} rows, {name}", costs[format]
        if joins:
            beside_a_join(work, cost, "the join in warm Spark", joins[format], 10)
        else:
            not_measured(work, "the join in warm Spark", "needs pyspark, Java and Maven")
        row(f"{work}: memory", cost, ratio=cost.peak, at_most=400, unit=" MB")
    for format, name in FORMATS.items() if full else ():
        work, cost = f"Row diff, {10 * rows:,} rows, {name}", costs[format]
        large = checked(warm(ours, rewrite(10 * rows) / format), 10 * rows)
        ratio = large.wall / cost.wall
        row(work, large, f"{rows:,} rows", cost, ratio, at_most=12, unit="x the time")
        row(f"{work}: memory", large, ratio=large.peak, at_most=1000, unit=" MB")
