"""The Dockerfile, without a container engine."""

import os
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from support.deployment import (
    check,
    get,
    image_command,
    image_environment,
    instructions,
    localized,
    service,
)
from support.endpoint import free_port
from support.shared import REPOSITORY


def test_the_build_context_is_enough_for_a_whole_wheel(tmp_path):
    """.dockerignore lets through every file of the package, and what the build reads."""
    uv = shutil.which("uv", path=Path(sys.executable).parent) or shutil.which("uv")
    if not uv:
        pytest.skip("needs uv")
    rules = (REPOSITORY / ".dockerignore").read_text().splitlines()
    assert "*" in rules
    context = tmp_path / "context"
    context.mkdir()
    allowed = [rule[1:] for rule in rules if rule.startswith("!")]
    check("cp", "-a", "--parents", *allowed, context, cwd=REPOSITORY)
    check(
        uv, "build", "--wheel", "-o", tmp_path, context, env={"UV_SYSTEM_CERTS": "1", **os.environ}
    )
    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        packed = set(archive.namelist())
    source = REPOSITORY / "src"
    expected = {
        str(Path(folder, name).relative_to(source))
        for folder, _, names in os.walk(source / "rowline", followlinks=True)
        for name in names
        if "__pycache__" not in folder
    }
    assert expected - packed == set()


def test_the_default_command_serves(tmp_path):
    """It listens on the exposed port, keeps its state in the volume, and does not run as root."""
    assert int(instructions("USER")[-1].partition(":")[0]) > 0
    [exposed], [volume], port = instructions("EXPOSE"), instructions("VOLUME"), free_port()
    places = {exposed: port, volume: tmp_path / "volume"}
    command, env = localized([image_command(), image_environment()], places)
    with service(command, tmp_path / "elsewhere", port, env):
        assert get(port, "/readyz").status == 200
    assert list((tmp_path / "volume").glob("state/*"))
