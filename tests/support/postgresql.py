"""A real PostgreSQL on loopback, for root and for other users.

Import both fixtures into a conftest. `postgresql` is one server for the whole test session, and
`postgresql_url` is a rowline URL of a new, empty database on it.
"""

import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

USER = "rowline"
_SETTINGS = "-c fsync=off -c shared_buffers=64MB -c listen_addresses=127.0.0.1"


def _programs():
    packaged = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    found = shutil.which("initdb") or (packaged[-1] if packaged else None)
    if not found:
        pytest.skip("needs PostgreSQL: initdb on PATH, or Debian's postgresql package")
    return Path(found).resolve().parent


@dataclass
class Server:
    folder: Path
    port: int
    settings: str

    def run(self, program, *arguments):
        # PostgreSQL refuses to run as root.
        user = "nobody" if os.geteuid() == 0 else None
        command = [_programs() / program, "-D", self.folder / "data", *arguments]
        subprocess.run(command, check=True, user=user, cwd=self.folder, stdout=subprocess.DEVNULL)

    def start(self):
        options = f"{self.settings} -p {self.port} -k {self.folder}"
        self.run("pg_ctl", "-w", "-t", "300", "-l", self.folder / "log", "-o", options, "start")

    def stop(self):
        self.run("pg_ctl", "-w", "-t", "300", "-m", "fast", "stop")

    def connect(self, database="postgres"):
        import psycopg

        return psycopg.connect(
            host="127.0.0.1", port=self.port, user=USER, dbname=database, autocommit=True
        )

    def new_database(self):
        """The name of a new, empty database."""
        name = f"test_{uuid.uuid4().hex}"
        with self.connect() as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return name

    def url(self, database):
        return f"postgresql://127.0.0.1:{self.port}/{database}?user={USER}"


@contextmanager
def running(settings=_SETTINGS):
    """A server that trusts every local client. Skips the test where PostgreSQL is missing."""
    pytest.importorskip("psycopg", reason="needs psycopg: install rowline[postgresql]")
    _programs()
    # Not under pytest's own folder, which other users cannot enter.
    with tempfile.TemporaryDirectory(prefix="postgresql-") as folder:
        if os.geteuid() == 0:
            shutil.chown(folder, "nobody")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            server = Server(Path(folder), probe.getsockname()[1], settings)
        server.run("initdb", "--no-sync", "-A", "trust", "-U", USER, "-E", "UTF8", "--no-locale")
        server.start()
        try:
            yield server
        finally:
            server.stop()


@pytest.fixture(scope="session")
def postgresql():
    with running() as server:
        yield server


@pytest.fixture
def postgresql_url(postgresql):
    return postgresql.url(postgresql.new_database())
