"""The Compose file as Compose resolves it, with real Kafka and PostgreSQL processes."""

import contextlib
import json
import os
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from support import postgresql
from support.command import LAKE
from support.deployment import (
    DEPLOY,
    check,
    get,
    image_command,
    image_environment,
    localized,
    service,
    wait_for_the_example_lake,
)
from support.endpoint import free_port, wait_until
from support.jars import JAVA_OPTIONS, jars
from support.programs import from_conda

pytestmark = pytest.mark.usefixtures("outside_programs")

SECRETS = {"ROWLINE_WRITE_TOKEN": "w-1", "ROWLINE_READ_TOKEN": "r-2", "DATABASE_PASSWORD": "p-3"}
JAVA = ["java", *JAVA_OPTIONS]


def resolve(secrets):
    compose = from_conda("docker-compose=5.5.1", "docker-compose")
    file = DEPLOY / "compose" / "compose.yaml"
    command = [compose, "--env-file", os.devnull, "-f", file, "config", "--format", "json"]
    return subprocess.run(command, env=secrets, capture_output=True, text=True)


@pytest.fixture(scope="module")
def services():
    done = resolve(SECRETS)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


@pytest.mark.parametrize("secret", SECRETS)
def test_no_secret_has_a_default(secret):
    """Compose stops, and names the one that is missing."""
    done = resolve({name: value for name, value in SECRETS.items() if name != secret})
    assert done.returncode
    assert secret in done.stderr


def test_ports_are_local_and_mounted_files_exist(services):
    """Marquez has no sign-in, and Docker turns a missing file into an empty folder."""
    assert {port["host_ip"] for s in services.values() for port in s.get("ports", ())} == {
        "127.0.0.1"
    }
    mounts = [mount for s in services.values() for mount in s.get("volumes", ())]
    assert all(os.path.exists(mount["source"]) for mount in mounts if mount["type"] == "bind")


@contextlib.contextmanager
def kafka(variables, folder):
    """As the image does it: KAFKA_A_B is the setting a.b."""
    settings = folder / "server.properties"
    names = {name: name.removeprefix("KAFKA_").lower().replace("_", ".") for name in variables}
    settings.write_text("".join(f"{names[name]}={value}\n" for name, value in variables.items()))
    java = [*JAVA, "-cp", os.pathsep.join(map(str, jars("kafka")))]
    check(
        *java, "kafka.tools.StorageTool", "format", "-t", "cm93bGluZS10ZXN0LWthZg", "-c", settings
    )
    port = urlsplit(variables["KAFKA_ADVERTISED_LISTENERS"]).port
    with subprocess.Popen([*java, "kafka.Kafka", settings]) as broker:

        def listens():
            assert broker.poll() is None
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                return True

        try:
            wait_until(listens, "Kafka to start", seconds=300)
            yield
        finally:
            broker.kill()


def test_the_stack_carries_the_example_lake_to_marquez(services, marquez, tmp_path):
    """Cursors land in PostgreSQL, and the health checks pass."""
    port, broker = free_port(), free_port()
    [lake] = [m["source"] for m in services["rowline"]["volumes"] if m["target"] == "/lake"]
    with postgresql.running() as database:
        places = {
            "5050": port,
            "=/lake": f"={lake}",
            "/var/lib": tmp_path,
            "9092": broker,
            "9093": free_port(),
            "kafka:9092": f"127.0.0.1:{broker}",
            "5432": database.port,
            "postgres:5432": f"127.0.0.1:{database.port}",
            "marquez:5000": urlsplit(marquez.url).netloc,
        }
        local = localized(services, places)
        rowline, postgres = local["rowline"], local["postgres"]
        assert postgres["environment"]["POSTGRES_USER"] == postgresql.USER
        assert postgres["environment"]["POSTGRES_PASSWORD"] == rowline["environment"]["PGPASSWORD"]
        with database.connect() as admin:
            admin.execute(f"CREATE DATABASE {postgres['environment']['POSTGRES_DB']}")
            admin.execute((DEPLOY / "compose" / "marquez.sql").read_text())
        check(*postgres["healthcheck"]["test"][1:])
        env = localized(image_environment(), places) | rowline["environment"]
        with (
            kafka(local["kafka"]["environment"], tmp_path),
            service(image_command(rowline["command"]), tmp_path / "rowline", port, env),
        ):
            wait_for_the_example_lake(marquez, "file", LAKE)
            check(sys.executable, *rowline["healthcheck"]["test"][2:])
            assert get(port, "/metrics").status == 401
            assert get(port, "/metrics", SECRETS["ROWLINE_READ_TOKEN"]).status == 200
        with database.connect("rowline") as reader:
            [(cursors,)] = reader.execute("SELECT count(*) FROM rowline_watch_tables")
        assert cursors >= 2
