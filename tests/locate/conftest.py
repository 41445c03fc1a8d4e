import pyarrow as pa
import pytest
from deltalake import write_deltalake

from support.locating import ADA


@pytest.fixture(autouse=True)
def _in_own_folder(in_tmp_path):
    pass


@pytest.fixture
def people(tmp_path):
    """Ada is neither a lowest nor a highest value, so no statistic has her."""
    emails = ["aaron@example.org", ADA, "zoe@example.org"]
    rows = pa.table({"id": [41, 42, 43], "email": emails, "city": ["Oslo", "Oslo", "Rome"]})
    write_deltalake(tmp_path / "people", rows)
    return tmp_path / "people"
