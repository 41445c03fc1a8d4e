"""Every kind of event that rowline emits, made by its own code, about the tables of one lake.

Neither dbt nor Airflow is started. dbt's artifacts are written by hand, with the fields that are
read, and Airflow's modules are stand-ins around the plugin's real listener.
"""

import json
import shutil
import subprocess
import sys
import uuid
from datetime import UTC, datetime

import pyarrow as pa
from deltalake import CommitProperties, write_deltalake

from rowline import alerts
from rowline.facets.alerts import Message, alert_event
from support import processes
from support.system_tables import NIGHTLY, as_csv, column, row

UNITY_NAME = "main.sales.payments"
ROWS = pa.table({"id": [1, 2]})

PYTHON_JOB = """
import pyarrow as pa, rowline
from deltalake import write_deltalake

with rowline.run("outer", sink="file:python.jsonl"):
    with rowline.run("inner", sink="file:python.jsonl") as run:
        run.read("orders")
        run.write("customers")
        rows, stamp = pa.table({"id": [3]}), run.stamp.deltalake
        write_deltalake("customers", rows, mode="append", commit_properties=stamp)
"""

AIRFLOW_TASK = """
import os, sys, uuid
from datetime import UTC, datetime
from unittest.mock import MagicMock

class Asset:
    def __init__(self, table):
        self.uri, self.extra = "file://" + os.path.abspath(table), {}

airflow = MagicMock(__version__="3.1.0", AIRFLOW_HOME=".", Asset=Asset, AirflowPlugin=object)
airflow.hookimpl = lambda hook=None, **_: hook or (lambda hook: hook)
airflow.conf.namespace.return_value = "airflow"
airflow.macros.lineage_job_namespace.return_value = "airflow"
airflow.macros.lineage_job_name.return_value = "nightly.load"
airflow.macros.lineage_run_id.return_value = str(uuid.uuid4())
airflow.OpenLineageAdapter.build_dag_run_id.return_value = dag_run = str(uuid.uuid4())
airflow.macros.lineage_root_parent_id.return_value = f"airflow/nightly/{dag_run}"
provider = ("", ".plugins", ".plugins.adapter", ".utils.emission_policy")
for name in ("", ".configuration", ".listeners", ".plugins_manager", ".sdk"):
    sys.modules[f"airflow{name}"] = airflow
for name in provider:
    sys.modules[f"airflow.providers.openlineage{name}"] = airflow

import pyarrow as pa
from deltalake import write_deltalake
from rowline.airflow import current_run
from rowline.airflow._plugin import RowlinePlugin

task = MagicMock(inlets=[Asset("customers")], outlets=[Asset("orders")])
attempt = MagicMock(task=task, dag_id="nightly", start_date=datetime.now(UTC))
[listener] = RowlinePlugin.listeners
listener.on_task_instance_running(attempt)
stamp = current_run().stamp.deltalake
write_deltalake("orders", pa.table({"id": [4]}), mode="append", commit_properties=stamp)
listener.on_task_instance_success(attempt)
listener.before_stopping()
"""

DECLARATIONS = """
version: 1
tables:
  - {name: ./orders, aliases: shop#orders, owners: checkout-team}
  - {name: bi#Weekly revenue, kind: dashboard}
jobs:
  - name: weekly_report
    namespace: bi
    inputs: [orders]
    outputs: [{name: Weekly revenue, columns: {Id: {table: orders, column: id}}}]
"""


def own_events(lake):
    """The events of each source, about `orders`, `customers`, and `payments` in Unity Catalog."""
    for table in "orders", "customers", "payments":
        write_deltalake(lake / table, ROWS)
    variables = {"ROWLINE_TIMEOUT": "240", "HOME": str(lake)}

    def rowline(source, *arguments, succeeds=True, **more):
        command, *rest = arguments
        sink = f"--sink=file:{source}.jsonl"
        done = processes.run(command, sink, *rest, cwd=lake, env=variables | more)
        assert (done.returncode == 0) == succeeds, done.stderr

    def python(program, **more):
        env = processes.environment(variables | more)
        subprocess.run([sys.executable, "-c", program], cwd=lake, env=env, check=True)

    rowline("watcher", "watch", "orders", "customers", "--once", "--from", "earliest")
    rowline("watcher", "emit", "payments", "--alias", f"unity-catalog#{UNITY_NAME}")
    python(PYTHON_JOB)
    python(AIRFLOW_TASK, ROWLINE_SINK="file:airflow.jsonl")
    _build_with_dbt(lake)
    rowline("dbt", "dbt", "--artifacts", "target")
    # This dbt fails at once, and so leaves no artifacts.
    (lake / "bin").mkdir()
    (lake / "bin" / "dbt").symlink_to(shutil.which("false"))
    rowline("dbt", "dbt", "--", "build", succeeds=False, PATH=str(lake / "bin"))
    (lake / "lineage.yml").write_text(DECLARATIONS)
    rowline("declare", "declare", "lineage.yml")
    flow = row("01:00:00", NIGHTLY, f"file:{lake}/orders", (UNITY_NAME, f"file:{lake}/payments"))
    (lake / "tables.csv").write_text(as_csv([flow]))
    (lake / "columns.csv").write_text(as_csv([column(flow, "id", "id")]))
    rowline("import", "import", "tables.csv", "columns.csv")
    alert, *_ = alerts(lake / "orders", when="inserted > 0", store="none")
    message = Message(rule=alert.rule, total=1, alerts=(alert,))
    (lake / "alert.jsonl").write_bytes(alert_event(message, "inserted > 0"))
    sources = "watcher", "python", "airflow", "dbt", "declare", "import", "alert"
    return {source: (lake / f"{source}.jsonl").read_bytes().splitlines() for source in sources}


def _build_with_dbt(lake):
    """Leave what `dbt build` would, had its model `customers` read `orders`."""
    invocation, started = str(uuid.uuid4()), _now()
    stamp = CommitProperties(custom_metadata={"openlineage.run-id": invocation})
    write_deltalake(lake / "customers", ROWS, mode="append", commit_properties=stamp)
    nodes = {
        f"model.shop.{name}": {
            "unique_id": f"model.shop.{name}",
            "resource_type": "model",
            "database": None,
            "schema": "shop",
            "name": name,
            "alias": name,
            "description": "",
            "columns": {"id": {"name": "id"}},
            "config": {"materialized": "table", "meta": {"rowline_table": f"./{name}"}},
            "compiled_code": "select id from shop.orders",
        }
        for name in ("orders", "customers")
    }
    orders, customers = nodes
    timing = [{"name": "execute", "started_at": started, "completed_at": _now()}]
    result = {"unique_id": customers, "status": "success", "timing": timing, "adapter_response": {}}
    artifacts = {
        "manifest/v12": {
            "nodes": nodes,
            "sources": {},
            "parent_map": {orders: [], customers: [orders]},
        },
        "run-results/v6": {"results": [result], "args": {"which": "build"}, "elapsed_time": 1},
    }
    (lake / "target").mkdir()
    for schema, artifact in artifacts.items():
        artifact["metadata"] = {
            "dbt_schema_version": f"https://schemas.getdbt.com/dbt/{schema}.json",
            "dbt_version": "1.10.0",
            "invocation_id": invocation,
            "generated_at": _now(),
        }
        name = schema.partition("/")[0].replace("-", "_")
        (lake / "target" / f"{name}.json").write_text(json.dumps(artifact))
    (lake / "dbt_project.yml").write_text("{name: shop, profile: shop}")
    output = "{type: spark, method: session, host: localhost}"
    (lake / "profiles.yml").write_text(f"shop: {{outputs: {{default: {output}}}}}")


def _now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
