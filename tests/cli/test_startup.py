"""Heavy packages are imported on first use."""

import subprocess
import sys

import pytest

from support.processes import Server, environment

HEAVY = """alembic airflow boto3 dbt deltalake duckdb fastavro kafka msgspec networkx numpy obstore
    openlineage pandas prometheus_client pyarrow pyiceberg pyroaring pyspark requests sqlalchemy
    sqlglot starlette structlog urllib3 uvicorn"""


@pytest.mark.parametrize("code", ["import rowline", "from rowline.cli import main; main()"])
def test_importing_rowline_and_asking_for_help_load_nothing_heavy(tmp_path, code):
    report = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    command = [sys.executable, "-c", f"{report}; {code}", "--help"]
    done = subprocess.run(
        command, cwd=tmp_path, env=environment(), capture_output=True, text=True, check=True
    )
    loaded = set(done.stderr.split())
    assert "rowline" in loaded
    assert not loaded.intersection(HEAVY.split())


def test_a_server_with_no_store_loads_no_library_for_queries(tmp_path):
    with Server(cwd=tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1"}) as server:
        loaded = {line.rpartition("|")[2].strip() for line in server.log().splitlines()}
    assert "uvicorn" in loaded
    assert not loaded & {"duckdb", "numpy", "pyarrow", "sqlalchemy", "sqlglot"}
