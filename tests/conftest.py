import gc
import os
import shutil
import signal
import tarfile

import pytest
import structlog
from hypothesis import settings

from support import forking, programs
from support.endpoint import Endpoint
from support.shared import corpus

pytest_plugins = [
    f"support.{name}"
    for name in (
        "atlas",
        "datahub",
        "kafka",
        "marquez",
        "object_stores",
        "postgresql",
        "spark_shell",
        "stores",
        "table_catalogs",
        "unity_catalog",
    )
]

os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    # Where a test opens a bucket by mistake, it meets a closed port here.
    AWS_ENDPOINT_URL="https://127.0.0.1:9",
    AWS_ACCESS_KEY_ID="dummy",
    AWS_SECRET_ACCESS_KEY="dummy",
    DO_NOT_TRACK="1",
    DATAHUB_TELEMETRY_ENABLED="false",
)
# The tests start hundreds of processes, each of which would otherwise compile the source anew,
# and start threads for linear algebra that it never does.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
os.environ["OPENBLAS_NUM_THREADS"] = "1"
forking.switch_on()

# A shell starts background jobs with Ctrl-C ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Debian 12's Python is older than the argument `filter`, which later ones ask for.
if hasattr(tarfile, "data_filter"):
    tarfile.TarFile.extraction_filter = staticmethod(tarfile.data_filter)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


# Fixtures that run Java, a real server or a browser, or that install an environment.
_SLOW_FIXTURES = {
    *("spark_folder", "spark_sql", "kafka", "rest_catalog", "postgresql", "s3", "azure", "browser"),
    *("acryl", "sdk", "programs", "wheel", "outside_programs"),
}
# The groups that take longest, which start first.
_FIRST = ("spark_folder", "spark_sql", "delivery", "dbt_runs", "airflow_runs", "queues", "release")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Mark tests as slow by their fixtures, and keep those that share a server in one process."""

    def group(item):
        shared = [name for name in _FIRST[:2] if name in item.fixturenames]
        return shared[0] if shared else item.path.parent.name

    for item in items:
        # A parameter can name the fixture that a test then asks for.
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        if _SLOW_FIXTURES & {*item.fixturenames, *(p for p in parameters if isinstance(p, str))}:
            item.add_marker(pytest.mark.slow)
    if hasattr(config, "workerinput"):
        items.sort(key=lambda item: (*_FIRST, group(item)).index(group(item)))
        for item in items:
            item.add_marker(pytest.mark.xdist_group(group(item)))


def pytest_collection_finish():
    """Python would otherwise search all that the tests import for cycles, again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    programs.allowed = bool(item.get_closest_marker("slow"))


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
        shutil.unpack_archive(corpus(f"{name}.tar.gz"), folder)
    return folder


@pytest.fixture(scope="session")
def spark_folder(tmp_path_factory):
    """Where Spark writes its tables, once for all the tests that read them."""
    return tmp_path_factory.mktemp("spark")


@pytest.fixture(scope="session")
def outside_programs():
    """For a test that installs a program or starts a server without another slow fixture."""


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    """The default state folder and settings file are in the working directory."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def endpoint():
    with Endpoint() as endpoint:
        yield endpoint


@pytest.fixture
def logs():
    structlog.reset_defaults()
    with structlog.testing.capture_logs() as captured:
        yield captured
