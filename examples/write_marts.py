"""Add the rest of the demo's story to the lake that write_lake.py wrote.

    LISTENER=io.openlineage:openlineage-spark_2.13:1.53.0
    SPARK_USER=etl spark-submit --master 'local[1]' --packages $DELTA,$ICEBERG,$LISTENER \\
        examples/write_marts.py /tmp/lake

Three Spark jobs build three more tables, and a few lines of Python fit a model to one of them.
events.jsonl gets the events of Spark's OpenLineage listener, those of the training, and a pair
for each run that write_lake.py stamped, timed around its commit. This needs rowline installed.
"""

import argparse
import json
import statistics
import tempfile
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession
from write_lake import start_spark

import rowline

SPEC = "https://openlineage.io/spec"
PRODUCER = "urn:rowline:examples"

TABLES = (
    """CREATE TABLE lake.customer_value
        (customer_id BIGINT, orders BIGINT, spend DECIMAL(19, 2))
        USING iceberg TBLPROPERTIES ('format-version' = '3')""",
    """CREATE TABLE delta.`{lake}/revenue` (country STRING, customers BIGINT, total DECIMAL(29, 2))
        USING delta TBLPROPERTIES ('delta.enableRowTracking' = 'true')""",
    """CREATE TABLE delta.`{lake}/churn_features`
        (account STRING, tier STRING, credit_used DOUBLE, orders BIGINT)
        USING delta TBLPROPERTIES ('delta.enableRowTracking' = 'true')""",
)
VALUE = """
    MERGE INTO lake.customer_value AS old
    USING (SELECT customer_id, count(id) AS orders, sum(total) AS spend
        FROM lake.orders WHERE id <= {last_order} GROUP BY customer_id) AS new
    ON old.customer_id = new.customer_id
    WHEN MATCHED AND old.orders <> new.orders THEN UPDATE SET orders = new.orders, spend = new.spend
    WHEN NOT MATCHED THEN INSERT *"""
REVENUE = """
    INSERT OVERWRITE delta.`{lake}/revenue`
    SELECT country, count(customer_id), sum(spend)
    FROM lake.customer_value JOIN delta.`{lake}/customers` ON id = customer_id GROUP BY country"""
FEATURES = """
    INSERT OVERWRITE delta.`{lake}/churn_features`
    SELECT account, tier, spend / credit_limit, orders
    FROM lake.customer_value JOIN delta.`{lake}/customers` ON id = customer_id"""


def run_job(lake: Path, heard: Path, name: str, statement: str, **values: object) -> None:
    """One Spark application, with the listener."""
    settings = {
        "spark.extraListeners": "io.openlineage.spark.agent.OpenLineageSparkListener",
        "spark.openlineage.namespace": "shop",
        "spark.openlineage.appName": name,
        "spark.openlineage.jobName.appendDatasetName": "false",
        "spark.openlineage.facets.spark_properties.disabled": "true",
        "spark.openlineage.transport.type": "file",
        "spark.openlineage.transport.location": str(heard),
    }
    spark = start_spark(lake, settings)
    spark.sql(statement.format(lake=lake, **values))
    spark.sparkContext._jsc.sc().listenerBus().waitUntilEmpty()
    spark.stop()


def facet(schema: str, **body: object) -> dict[str, object]:
    return {"_producer": PRODUCER, "_schemaURL": f"{SPEC}/facets/{schema}.json", **body}


def run_events(
    job: str, run_id: str, began: datetime, ended: datetime, **datasets: object
) -> Iterator[dict[str, Any]]:
    for kind, time in (("START", began), ("COMPLETE", ended)):
        yield {
            "eventType": kind,
            "eventTime": time.isoformat(timespec="milliseconds"),
            "producer": PRODUCER,
            "schemaURL": f"{SPEC}/2-0-2/OpenLineage.json#/$defs/RunEvent",
            "run": {"runId": run_id},
            "job": {"namespace": "shop", "name": job},
            **datasets,
        }


def stamped_runs(lake: Path) -> Iterator[dict[str, Any]]:
    margin = timedelta(milliseconds=100)
    for table in (lake / "customers", lake / "orders"):
        for commit in rowline.log(table):
            if (stamp := commit.writer.stamp) and stamp.job_name:
                times = commit.committed_at - margin, commit.committed_at + margin
                outputs = [{"namespace": "file", "name": str(table)}]
                yield from run_events(stamp.job_name, stamp.run_id, *times, outputs=outputs)


def train(spark: SparkSession, lake: Path) -> Iterator[dict[str, Any]]:
    """Fit a line to one version of the features, and report that version."""
    began, table, model = datetime.now(UTC), lake / "churn_features", lake / "churn_model.json"
    version = list(rowline.log(table))[-1].version
    rows = spark.read.format("delta").option("versionAsOf", version).load(str(table)).collect()
    line = statistics.linear_regression([r.credit_used for r in rows], [r.orders for r in rows])
    model.write_text(json.dumps(line._asdict()) + "\n")
    source = {"namespace": "file", "name": str(table)}
    used = {"inputFields": [source | {"field": name} for name in ("credit_used", "orders")]}
    read = {"version": facet("1-0-1/DatasetVersionDatasetFacet", datasetVersion=version)}
    made = {
        "datasetType": facet("1-0-1/DatasetTypeDatasetFacet", datasetType="MODEL"),
        "columnLineage": facet(
            "1-2-0/ColumnLineageDatasetFacet", fields=dict.fromkeys(line._fields, used)
        ),
    }
    inputs = [source | {"facets": read}]
    outputs = [{"namespace": "file", "name": str(model), "facets": made}]
    times = began, datetime.now(UTC)
    return run_events("train_churn", str(uuid.uuid4()), *times, inputs=inputs, outputs=outputs)


def main() -> None:
    parser = argparse.ArgumentParser(description="Add three tables, a model and their events.")
    parser.add_argument("folder", type=Path, help="the folder that write_lake.py wrote")
    lake = parser.parse_args().folder.absolute()

    spark = start_spark(lake)
    for statement in TABLES:
        spark.sql(statement.format(lake=lake))
    spark.stop()
    events = list(stamped_runs(lake))
    with tempfile.TemporaryDirectory() as scratch:
        heard = Path(scratch, "events.jsonl")
        run_job(lake, heard, "build_customer_value", VALUE, last_order=1016)
        run_job(lake, heard, "build_customer_value", VALUE, last_order=1038)
        run_job(lake, heard, "build_features", FEATURES)
        run_job(lake, heard, "build_revenue", REVENUE)
        events += map(json.loads, heard.read_text().splitlines())
        spark = start_spark(lake)
        events += train(spark, lake)
        spark.stop()

    # The progress reports repeat the other events, at several times their size.
    kept = (json.dumps(event) + "\n" for event in events if event["eventType"] != "RUNNING")
    (lake / "events.jsonl").write_text("".join(kept))
    for checksum in list(lake.rglob(".*.crc")):
        checksum.unlink()


if __name__ == "__main__":
    main()
