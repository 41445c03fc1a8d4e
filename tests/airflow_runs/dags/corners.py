"""What the example does not show. Each task has tables of its own, which the test has made."""

import os
import sys
from pathlib import Path

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG, Asset, BaseOperator, task

import rowline
from rowline.airflow import current_run

LAKE = Path(os.environ["CORNERS"])

_APPEND = """
import json, os, deltalake, pyarrow
stamp = deltalake.CommitProperties(custom_metadata=json.loads(os.environ["STAMP"]))
rows = pyarrow.table({"id": [2]})
deltalake.write_deltalake(os.environ["TABLE"], rows, mode="append", commit_properties=stamp)
"""


def asset(name):
    return Asset((LAKE / name).as_uri())


def append(name, **options):
    import pyarrow as pa
    from deltalake import write_deltalake

    write_deltalake(LAKE / name, pa.table({"id": [2]}), mode="append", **options)


class Extracted(BaseOperator):
    """The provider takes this operator's word, and passes over its outlets."""

    def execute(self, context):
        append("extracted", commit_properties=current_run().stamp.deltalake)

    def get_openlineage_facets_on_complete(self, task_instance):
        from airflow.providers.openlineage.extractors import OperatorLineage
        from openlineage.client.event_v2 import Dataset

        return OperatorLineage(inputs=[Dataset("postgres://db:5432", "shop.public.orders")])


with DAG("corners", schedule=None):

    @task(inlets=[asset("still"), asset("moved")], outlets=[asset("plain"), asset("report.csv")])
    def only_declares():
        append("moved")
        append("plain")
        with rowline.run("inner", sink=os.environ["COLLECTOR"]):
            pass

    only_declares()
    Extracted(task_id="extracted", outlets=[asset("extracted")])
    BashOperator(
        task_id="templated",
        bash_command='"$PYTHON" -c "$PROGRAM"',
        env={
            "PYTHON": sys.executable,
            "PROGRAM": _APPEND,
            "TABLE": str(LAKE / "templated"),
            "STAMP": "{{ macros.rowline.stamp(ti) | tojson }}",
        },
        outlets=[asset("templated")],
    )

with DAG("outage", schedule=None):

    @task(inlets=[asset("still")], outlets=[asset("outage")])
    def write():
        append("outage", commit_properties=current_run().stamp.deltalake)

    @task(inlets=[asset("still")])
    def train():
        """Makes no commit."""
        current_run().write_model(LAKE / "model.pkl")
        (LAKE / "model.pkl").write_text("weights")

    train() >> write()
