"""Write the small lake that `rowline demo` reads, with nothing but Spark SQL.

    DELTA=io.delta:delta-spark_4.1_2.13:4.4.0
    ICEBERG=org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:1.12.0
    SPARK_USER=etl spark-submit --master 'local[1]' --packages $DELTA,$ICEBERG \\
        examples/write_lake.py /tmp/lake

The job has no listener, no change feed and no rowline in it. All that rowline reports later
comes from the tables' own files.
"""

import argparse
import json
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pyspark.sql import SparkSession

COUNTRIES = ("DE", "FR", "JP", "US")


def write_customers(spark: SparkSession, lake: Path) -> None:
    """A Delta table that gets its rows first and row tracking later."""
    table = f"delta.`{lake / 'customers'}`"

    def customers(ids: Iterable[int], tier: str = "basic") -> str:
        return values((n, f"account-{n:03}", COUNTRIES[n % 4], tier, 500) for n in ids)

    spark.sql(f"""
        CREATE TABLE {table} (id BIGINT, account STRING, country STRING, tier STRING, credit INT)
        USING delta TBLPROPERTIES ('delta.columnMapping.mode' = 'name')
    """)
    spark.sql(f"INSERT INTO {table} {customers(range(1, 13))}")
    spark.sql(f"INSERT INTO {table} {customers(range(13, 25))}")

    # Three commits: a protocol upgrade, the backfill that numbers the rows, and the property.
    spark.sql(f"ALTER TABLE {table} SET TBLPROPERTIES ('delta.enableRowTracking' = 'true')")
    with stamped(spark, "load_customers"):
        spark.sql(f"INSERT INTO {table} {customers(range(25, 31))}")

    # With no deletion vectors yet, changing two rows rewrites their file and copies ten more.
    spark.sql(f"UPDATE {table} SET tier = 'plus', credit = 2000 WHERE id IN (3, 7)")

    spark.sql(f"ALTER TABLE {table} SET TBLPROPERTIES ('delta.enableDeletionVectors' = 'true')")
    with stamped(spark, "sync_customers"):
        spark.sql(f"""
            MERGE INTO {table} AS old
            USING ({customers([7, 14, 15, 31, 32], "premium")}
                AS changes (id, account, country, tier, credit)) AS new
            ON old.id = new.id
            WHEN MATCHED THEN UPDATE SET tier = new.tier
            WHEN NOT MATCHED THEN INSERT *
        """)
    spark.sql(f"ALTER TABLE {table} RENAME COLUMN credit TO credit_limit")
    with stamped(spark, "erase_closed_accounts"):
        spark.sql(f"DELETE FROM {table} WHERE id IN (5, 20, 21)")
    spark.sql(f"OPTIMIZE {table}")
    spark.sql(f"UPDATE {table} SET credit_limit = 5000 WHERE tier = 'premium' AND country = 'US'")


def write_orders(spark: SparkSession) -> None:
    """An Iceberg V3 table, which has row lineage from its first snapshot."""

    def orders(ids: Iterable[int], status: str = "placed") -> str:
        return values((n, n * 7 % 24 + 1, status, 20 + n * 37 % 180) for n in ids)

    # UPDATE copies on write, the default. MERGE and DELETE write deletion vectors.
    spark.sql("""
        CREATE TABLE lake.orders (id BIGINT, customer_id BIGINT, status STRING, total DECIMAL(9, 2))
        USING iceberg TBLPROPERTIES (
            'format-version' = '3',
            'write.merge.mode' = 'merge-on-read',
            'write.delete.mode' = 'merge-on-read'
        )
    """)
    for batch in (range(1001, 1021), range(1021, 1037)):
        with stamped(spark, "load_orders"):
            spark.sql(f"INSERT INTO lake.orders {orders(batch)}")
    spark.sql("UPDATE lake.orders SET status = 'paid' WHERE id <= 1006")
    with stamped(spark, "sync_orders"):
        spark.sql(f"""
            MERGE INTO lake.orders AS old
            USING ({orders([1002, 1003, 1004, 1037, 1038], "shipped")}
                AS changes (id, customer_id, status, total)
                UNION ALL {orders([1025], "cancelled")}) AS new
            ON old.id = new.id
            WHEN MATCHED AND new.status = 'cancelled' THEN DELETE
            WHEN MATCHED THEN UPDATE SET status = new.status
            WHEN NOT MATCHED THEN INSERT *
        """)
    spark.sql("DELETE FROM lake.orders WHERE customer_id IN (5, 20, 21)")
    spark.sql(
        "CALL lake.system.rewrite_data_files('orders', options => map('rewrite-all', 'true'))"
    )
    spark.sql("ALTER TABLE lake.orders ADD COLUMN carrier STRING")
    spark.sql("UPDATE lake.orders SET carrier = 'post' WHERE status = 'shipped'")


@contextmanager
def stamped(spark: SparkSession, job: str) -> Iterator[None]:
    """Name an OpenLineage run in the commits made inside the block, in either format."""
    stamp = {
        "openlineage.run-id": str(uuid.uuid4()),
        "openlineage.job-namespace": "shop",
        "openlineage.job-name": job,
    }
    settings = {f"spark.sql.iceberg.snapshot-property.{key}": stamp[key] for key in stamp}
    settings["spark.databricks.delta.commitInfo.userMetadata"] = json.dumps(stamp)
    for key, value in settings.items():
        spark.conf.set(key, value)
    try:
        yield
    finally:
        for key in settings:
            spark.conf.unset(key)


def values(rows: Iterable[tuple[int | str, ...]]) -> str:
    return "VALUES " + ", ".join(map(repr, rows))


def start_spark(lake: Path, settings: dict[str, str] | None = None) -> SparkSession:
    extensions = (
        "io.delta.sql.DeltaSparkSessionExtension",
        "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
    )
    return (
        SparkSession.builder.appName("shop")
        .config("spark.sql.extensions", ",".join(extensions))
        .config(
            "spark.sql.catalog.spark_catalog", "org.apache.spark.sql.delta.catalog.DeltaCatalog"
        )
        .config("spark.sql.catalog.lake", "org.apache.iceberg.spark.SparkCatalog")
        .config("spark.sql.catalog.lake.type", "hadoop")
        .config("spark.sql.catalog.lake.warehouse", str(lake))
        .config("spark.sql.shuffle.partitions", 1)
        .config("spark.databricks.delta.snapshotPartitions", 1)
        .config(map=settings or {})
        .getOrCreate()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Write a Delta table and an Iceberg V3 table.")
    parser.add_argument("folder", type=Path, help="a folder that does not exist yet")
    lake = parser.parse_args().folder.absolute()
    if lake.exists():
        parser.error(f"{lake} exists already")

    spark = start_spark(lake)
    write_customers(spark, lake)
    write_orders(spark)
    spark.stop()

    # Hadoop's local file system leaves a checksum beside each file. They belong to neither format.
    for checksum in list(lake.rglob(".*.crc")):
        checksum.unlink()


if __name__ == "__main__":
    main()
