"""Spark in a child process that runs one SQL statement at a time, for tests that interleave."""

import contextlib
import json
import os
import subprocess
import sys

import pytest

from support.jars import jars
from support.programs import shared
from support.shared import REPOSITORY

_REPLY = "reply: "


@contextlib.contextmanager
def _shell(folder):
    pytest.importorskip("pyspark")
    jars("spark")
    with subprocess.Popen(
        [sys.executable, "-m", "support.spark_shell"],
        env=os.environ | {"PYTHONPATH": str(REPOSITORY / "tests")},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        cwd=folder,
    ) as child:

        def sql(statement):
            print(json.dumps(statement), file=child.stdin, flush=True)
            line = next(line for line in child.stdout if line.startswith(_REPLY))
            reply = json.loads(line.removeprefix(_REPLY))
            assert "error" not in reply, reply["error"]
            return reply["rows"]

        yield sql


@pytest.fixture
def spark_sql(request):
    """Runs a statement and gives its rows."""
    sql = shared(request, _shell)
    yield sql
    sql("USE spark_catalog.default")


def use_hadoop_catalog(sql, warehouse):
    """Make an Iceberg catalog over a folder the current one."""
    name = f"c{abs(hash(warehouse))}"
    sql(f"SET spark.sql.catalog.{name}=org.apache.iceberg.spark.SparkCatalog")
    sql(f"SET spark.sql.catalog.{name}.type=hadoop")
    sql(f"SET spark.sql.catalog.{name}.warehouse={warehouse}")
    sql(f"USE {name}")


def _serve():
    from support.spark_session import session

    with session() as spark:
        for line in sys.stdin:
            try:
                reply = {"rows": [list(row) for row in spark.sql(json.loads(line)).collect()]}
            except Exception as error:
                reply = {"error": str(error)[:2000]}
            print(f"\n{_REPLY}{json.dumps(reply, default=str)}", flush=True)


if __name__ == "__main__":
    _serve()
