import pytest

from support.object_stores import s3  # noqa: F401
from support.spark_shell import spark_sql  # noqa: F401
from support.table_catalogs import sql_catalog  # noqa: F401


@pytest.fixture(autouse=True)
def _own_state(tmp_path, monkeypatch):
    """The state folder is .rowline in the working directory."""
    monkeypatch.chdir(tmp_path)
