"""The files in deploy/, and their commands as plain processes on loopback."""

import contextlib
import json
import re
import shlex
import shutil
import subprocess

import pytest
import urllib3
import yaml

from support.command import LAKE, ROWLINE
from support.endpoint import wait_until
from support.programs import running
from support.shared import REPOSITORY

DEPLOY = REPOSITORY / "deploy"


def program(name, package):
    return shutil.which(name) or pytest.skip(f"needs {name}, from Debian's {package} package")


def check(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def instructions(keyword):
    """The arguments of each such instruction in the Dockerfile."""
    text = (DEPLOY / "Dockerfile").read_text().replace("\\\n", "")
    return re.findall(rf"^{keyword} (.*)", text, re.MULTILINE)


def image_command(arguments=None):
    """What a container runs, with our `rowline` for the image's."""
    [entry] = json.loads(instructions("ENTRYPOINT")[-1])
    assert entry == "rowline"
    return [ROWLINE, *(arguments or json.loads(instructions("CMD")[-1]))]


def image_environment():
    variables = dict(shlex.split(each)[0].split("=", 1) for each in instructions("ENV"))
    del variables["PATH"]
    return variables


def manifests(name):
    return list(yaml.safe_load_all((DEPLOY / "kubernetes" / name).read_text()))


def localized(value, places):
    """With hosts, ports and folders replaced, and bound to loopback alone."""
    places = {"0.0.0.0": "127.0.0.1", **places}
    pattern = "|".join(map(re.escape, sorted(places, key=len, reverse=True)))
    return json.loads(re.sub(pattern, lambda found: str(places[found[0]]), json.dumps(value)))


@contextlib.contextmanager
def service(command, folder, port, env):
    """Runs rowline, and at the end requires that SIGTERM stops it cleanly."""
    folder.mkdir(parents=True, exist_ok=True)
    with running(command, folder, f"http://127.0.0.1:{port}/healthz", env) as child:
        yield child
        child.terminate()
        assert child.wait(120) == 0, (folder / "server.log").read_text()


def get(port, path, token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return urllib3.request("GET", f"http://127.0.0.1:{port}{path}", headers=headers, timeout=60)


def wait_for_the_example_lake(marquez, namespace, folder):
    """Until Marquez shows the last version of the Delta table, and the Iceberg table."""
    last = str(max(int(log.stem) for log in LAKE.glob("customers/_delta_log/*.json")))

    def arrived():
        customers = marquez.dataset(namespace, f"{folder}/customers")
        version = customers and customers["facets"].get("version", {}).get("datasetVersion")
        return version == last and marquez.dataset(namespace, f"{folder}/orders")

    wait_until(arrived, "the example lake's commits")
