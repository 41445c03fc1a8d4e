"""The child process: `python -m killed_alerts.spark_job FOLDER COUNT`. It stamps no commit."""

import sys
from pathlib import Path

from killed_alerts.trial import TABLES, statements
from support.spark_session import listener_session

folder, count = Path(sys.argv[1]), int(sys.argv[2])
with listener_session(folder, iceberg=folder / "lake") as spark:
    for name, definition in TABLES.items():
        spark.sql(f"CREATE TABLE {name} {definition} AS SELECT id, 0 v FROM range(0, 100000, 1, 1)")
    for statement in statements(count):
        spark.sql(statement.sql).collect()
    spark.sparkContext._jsc.sc().listenerBus().waitUntilEmpty(300_000)
