"""The unit as systemd checks it, and its command as a plain process."""

import configparser
import shlex
from urllib.parse import urlsplit

from support.command import LAKE, ROWLINE
from support.deployment import (
    DEPLOY,
    check,
    localized,
    program,
    service,
    wait_for_the_example_lake,
)
from support.endpoint import free_port

UNIT = (DEPLOY / "systemd" / "rowline.service").read_text()
INSTALLED = {"/opt/rowline/bin/rowline": ROWLINE}


def test_systemd_accepts_the_unit(tmp_path):
    """It only warns of an unknown setting, so it must say nothing of this file."""
    (tmp_path / "rowline.service").write_text(localized(UNIT, INSTALLED))
    analyze = program("systemd-analyze", "systemd")
    assert "rowline.service" not in check(analyze, "verify", tmp_path / "rowline.service").stderr


def test_the_command_carries_the_example_lake_to_marquez(marquez, tmp_path):
    """Its state is in the one folder that the unit lets it write."""
    unit = configparser.ConfigParser()
    unit.read_string(UNIT)
    port, state = free_port(), tmp_path / "state"
    places = INSTALLED | {
        "/etc/rowline": tmp_path,
        f"/var/lib/{unit['Service']['StateDirectory']}": state,
        "/srv/lake": LAKE,
        "5050": port,
        "localhost:5000": urlsplit(marquez.url).netloc,
    }
    settings = (DEPLOY / "systemd" / "rowline.yml").read_text()
    (tmp_path / "rowline.yml").write_text(localized(settings, places))
    command = localized(shlex.split(unit["Service"]["ExecStart"]), places)
    with service(command, tmp_path / "elsewhere", port, {}):
        wait_for_the_example_lake(marquez, "file", LAKE)
    assert list(state.iterdir())
    assert [file.name for file in (tmp_path / "elsewhere").iterdir()] == ["server.log"]
