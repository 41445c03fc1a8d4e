"""A small local Spark with Delta and Iceberg, tuned for many tiny commits."""

import os
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from support.jars import QUICK_JVM, jars

# The other jars of the profile are older copies of what Spark brings itself.
_NEEDED_JARS = ("delta-", "iceberg-", "unitycatalog-")

_SETTINGS = {
    "spark.master": "local[1]",
    "spark.app.name": "oracle",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.memory": "1500m",
    "spark.driver.extraJavaOptions": (
        f"{' '.join(QUICK_JVM)} -XX:ReservedCodeCacheSize=256m"
        " -XX:MetaspaceSize=512m -Xms1500m -Xmn700m"
    ),
    "spark.log.level": "ERROR",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.extensions": (
        "io.delta.sql.DeltaSparkSessionExtension,"
        "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions"
    ),
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.shuffle.partitions": "1",
    "spark.sql.sources.parallelPartitionDiscovery.parallelism": "1",  # or VACUUM runs 10,000 tasks
    "spark.databricks.delta.snapshotPartitions": "1",
    # Planning and compiling a query take far longer than running it on a few dozen rows.
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.sql.constraintPropagation.enabled": "false",
    "spark.sql.artifact.isolation.enabled": "false",
    "spark.sql.lightweightPlanChangeValidation": "false",
    "spark.sql.maxPlanStringLength": "100",
    "spark.sql.subexpressionElimination.enabled": "false",
    "spark.broadcast.compress": "false",
    "spark.shuffle.compress": "false",
    "spark.databricks.delta.merge.materializeSource": "none",
    "spark.sql.ui.explainMode": "simple",
    "spark.sql.ui.retainedExecutions": "1",
    "spark.ui.retainedJobs": "10",
    "spark.ui.retainedStages": "10",
    "spark.python.sql.dataFrameDebugging.enabled": "false",
    "spark.delta.logStore.class": "io.delta.storage.LocalLogStore",
}


@contextmanager
def session(settings=None, extra_jars=()):
    """A SparkSession. Its JVM lasts as long as this process, so tests use `support.spark`."""
    from pyspark.sql import SparkSession

    os.environ.update(SPARK_LOCAL_IP="127.0.0.1", SPARK_USER="etl", PYSPARK_PYTHON=sys.executable)
    class_path = [str(jar) for jar in jars("spark") if jar.name.startswith(_NEEDED_JARS)]
    with tempfile.TemporaryDirectory(prefix="spark-") as scratch:
        places = {
            "spark.driver.extraClassPath": os.pathsep.join([*class_path, *extra_jars]),
            "spark.local.dir": scratch,
            "spark.sql.warehouse.dir": str(Path(scratch) / "warehouse"),
        }
        spark = SparkSession.builder.config(map=_SETTINGS | places | (settings or {})).getOrCreate()
        try:
            yield spark
        finally:
            spark.stop()


def listener_session(folder, iceberg):
    """A session whose OpenLineage listener writes FOLDER/spark.jsonl, with the catalog `ice`."""
    listener = [str(jar) for jar in jars("spark-listener") if "openlineage" in jar.name]
    settings = {
        "spark.extraListeners": "io.openlineage.spark.agent.OpenLineageSparkListener",
        "spark.openlineage.namespace": "etl",
        "spark.openlineage.transport.type": "file",
        "spark.openlineage.transport.location": folder / "spark.jsonl",
        "spark.sql.warehouse.dir": folder / "lake",
        "spark.sql.catalog.ice": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.ice.type": "hadoop",
        "spark.sql.catalog.ice.warehouse": iceberg,
    }
    return session(settings, listener)


@contextmanager
def configured(spark, settings):
    """Change session settings for the length of the block."""
    before = {key: spark.conf.get(key, None) for key in settings}
    for key, value in settings.items():
        spark.conf.set(key, value)
    try:
        yield
    finally:
        for key, value in before.items():
            if value is None:
                spark.conf.unset(key)
            else:
                spark.conf.set(key, value)
