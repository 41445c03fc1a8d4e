import os
import shutil
import signal

import pytest
from hypothesis import settings

from support.shared import corpus

os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    # Where a test opens a bucket by mistake, it meets a closed port here.
    AWS_ENDPOINT_URL="https://127.0.0.1:9",
    AWS_ACCESS_KEY_ID="dummy",
    AWS_SECRET_ACCESS_KEY="dummy",
    DO_NOT_TRACK="1",
    DATAHUB_TELEMETRY_ENABLED="false",
)

# A shell starts background jobs with Ctrl-C ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


# The groups that take longest, which start first.
_SLOW = ("spark_folder", "spark_sql", "collector", "dbt_runs", "airflow_runs", "release")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """With `-n`, tests that share a JVM, a server or Spark's tables stay in one process."""

    def group(item):
        shared = [name for name in _SLOW[:2] if name in item.fixturenames]
        return shared[0] if shared else item.path.parent.name

    if hasattr(config, "workerinput"):
        items.sort(key=lambda item: (*_SLOW, group(item)).index(group(item)))
        for item in items:
            item.add_marker(pytest.mark.xdist_group(group(item)))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_if_skipped((yield))


def _fail_if_skipped(report):
    if report.skipped and os.environ.get("ROWLINE_TEST_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"a skip is a failure under ROWLINE_TEST_NO_SKIPS: {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session")
def public_tables(tmp_path_factory):
    """The public tables, unpacked: delta/NAME and iceberg/NAME. Tests that edit one copy it."""
    folder = tmp_path_factory.mktemp("public")
    for name in ("delta", "iceberg"):
        shutil.unpack_archive(corpus(f"{name}.tar.gz"), folder, filter="data")
    return folder


@pytest.fixture(scope="session")
def spark_folder(tmp_path_factory):
    """Where Spark writes its tables, once for all the tests that read them."""
    return tmp_path_factory.mktemp("spark")
