"""The `datahub` fixture, a stand-in server, and the `acryl` fixture, DataHub's own Python code."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from catalogs.datahub_stand_in import DataHubStandIn
from catalogs.server import serving

from support.shared import REPOSITORY

REQUIREMENTS = REPOSITORY / "tests" / "requirements-datahub.txt"
ORACLE = REPOSITORY / "tests" / "catalogs" / "datahub_oracle.py"


@pytest.fixture
def datahub():
    stand_in = DataHubStandIn()
    with serving(stand_in) as stand_in.url:
        yield stand_in


@pytest.fixture(scope="session")
def acryl(tmp_path_factory):
    """Calls a function of datahub_oracle.py by its name, with arguments in JSON."""
    home = tmp_path_factory.mktemp("acryl")
    environment = {
        **os.environ,
        "HOME": str(home),
        "DATAHUB_TELEMETRY_ENABLED": "false",
        "no_proxy": "127.0.0.1",
    }
    command, pipe = [_python(), "-I", ORACLE], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment) as oracle:

        def call(function, *arguments):
            print(json.dumps([function, *arguments], default=str), file=oracle.stdin, flush=True)
            result, error = json.loads(oracle.stdout.readline())
            assert error is None, error
            return result

        yield call


def _python():
    """An interpreter with acryl-datahub, installed on first use."""
    digest = hashlib.sha256(REQUIREMENTS.read_bytes() + sys.version.encode()).hexdigest()[:12]
    folder = REPOSITORY / ".cache" / f"datahub-{digest}"
    python, done = folder / "bin" / "python", folder / "installed"
    if done.exists() and python.exists():
        return python
    # pip spends many minutes resolving these extras, so it only fetches uv.
    uv = shutil.which("uv", path=Path(sys.executable).parent) or shutil.which("uv")
    commands = [[sys.executable, "-m", "venv", "--clear", folder]]
    if not uv:
        commands.append([python, "-m", "pip", "install", "uv"])
        uv = folder / "bin" / "uv"
    commands.append([uv, "pip", "install", "--python", python, "-r", REQUIREMENTS])
    environment = {"UV_SYSTEM_CERTS": "1", **os.environ}
    for command in commands:
        step = subprocess.run(command, env=environment, capture_output=True, text=True)
        if step.returncode:
            pytest.skip(f"needs acryl-datahub, which did not install: {step.stderr[-300:]}")
    done.touch()
    return python
