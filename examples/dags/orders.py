"""A DAG that writes a Delta table and an Iceberg table, and goes wrong twice on purpose.

It needs deltalake and pyiceberg[sql-sqlite], and keeps its tables under $LAKE (/tmp/orders).
"""

import os
from datetime import timedelta
from pathlib import Path

from airflow.sdk import Asset, dag, task

from rowline.airflow import EmitCommitsOperator, current_run

LAKE = Path(os.environ.get("LAKE", "/tmp/orders"))
ORDERS, TOTALS = LAKE / "orders", LAKE / "shop" / "totals"

orders = Asset(ORDERS.as_uri(), extra={"rowline": {"key": "id"}})
totals = Asset(TOTALS.as_uri())


def write_orders(ids, region, mode="append"):
    import pyarrow as pa
    from deltalake import write_deltalake

    rows = pa.table({"id": ids, "region": [region] * len(ids), "amount": [10] * len(ids)})
    write_deltalake(ORDERS, rows, mode=mode, commit_properties=current_run().stamp.deltalake)


@dag(dag_id="orders", schedule=None)
def pipeline():
    @task(outlets=[orders])
    def start():
        write_orders([1], "north", mode="overwrite")

    @task(outlets=[orders])
    def load(region):
        """Mapped, so two of these append at about the same time."""
        write_orders({"east": [2, 3], "west": [4, 5, 6]}[region], region)

    @task(inlets=[orders], outlets=[orders], retries=1, retry_delay=timedelta(0))
    def reprice(ti):
        """Each attempt commits, and the first one then fails."""
        from deltalake import DeltaTable

        DeltaTable(ORDERS).update(
            new_values={"amount": 10 + ti.try_number},
            predicate="region = 'east'",
            commit_properties=current_run().stamp.deltalake,
        )
        if ti.try_number == 1:
            raise ConnectionError("lost the connection after the commit")

    @task(inlets=[orders], outlets=[totals])
    def summarise():
        from deltalake import DeltaTable
        from pyiceberg.catalog.sql import SqlCatalog

        run = current_run()
        rows = DeltaTable(ORDERS, version=run.read(ORDERS)).to_pyarrow_table(engine="datafusion")
        sums = rows.group_by("region").aggregate([("amount", "sum")])
        catalog = SqlCatalog("lake", uri=f"sqlite:///{LAKE}/catalog.db", warehouse=LAKE.as_uri())
        catalog.create_namespace_if_not_exists("shop")
        table = catalog.create_table_if_not_exists("shop.totals", sums.schema, TOTALS.as_uri())
        table.append(sums, snapshot_properties=run.stamp)

    @task(outlets=[orders])
    def purge():
        """Commits, and then fails for good."""
        from deltalake import DeltaTable

        DeltaTable(ORDERS).delete("id = 1", commit_properties=current_run().stamp.deltalake)
        raise ValueError("the check after the commit failed")

    # Picks up what no task declared, or what was written outside Airflow.
    emit = EmitCommitsOperator(
        task_id="emit", paths=[LAKE], options=["--table-key", "orders=id"], trigger_rule="all_done"
    )

    start() >> load.expand(region=["east", "west"]) >> reprice() >> summarise() >> purge() >> emit


pipeline()
