"""What the root of the command does for every command."""

import signal
import subprocess

import pytest
import typer
from typer.testing import CliRunner

import rowline
from rowline.cli import app
from support.endpoint import wait_until
from support.events import event, lines
from support.forking import COMMAND
from support.processes import Process, environment, run
from support.shared import REPOSITORY


def command_paths(command, path=()):
    for name, child in getattr(command, "commands", {}).items():
        yield (*path, name)
        yield from command_paths(child, (*path, name))


@pytest.mark.parametrize("path", list(command_paths(typer.main.get_command(app))), ids=" ".join)
def test_every_commands_help_has_an_example(path, tmp_path):
    arguments = {"args": [*path, "--help"], "env": {"COLUMNS": "200"}}
    assert f"Example: rowline {' '.join(path)}" in CliRunner().invoke(app, **arguments).stdout


def test_version(tmp_path):
    assert run("--version", cwd=tmp_path).stdout.decode() == f"rowline {rowline.__version__}\n"


def test_an_error_is_one_line(tmp_path):
    done = run("send", "no\nsuch", "--sink", "file:out.jsonl", cwd=tmp_path)
    assert (done.returncode, done.stderr) == (1, "rowline: no\\nsuch: No such file or directory\n")


def test_settings_reach_the_real_commands(tmp_path):
    (tmp_path / "other.yml").write_text("log-level: error\nsend:\n  sink: file:out.jsonl\n")
    done = run("send", "-", cwd=tmp_path, env={"ROWLINE_CONFIG": "other.yml"}, input=event(0))
    assert (done.stderr, lines(tmp_path / "out.jsonl")) == ("", [event(0)])
    assert "missing.yml" in run("--config", "missing.yml", "status", cwd=tmp_path).stderr


def test_ctrl_c_ends_quietly(tmp_path, endpoint):
    """Even while a sink is not answering."""
    (tmp_path / "events").write_bytes(b"\n".join(map(event, range(500))))
    with (
        endpoint.outage(),
        Process("send", "events", "--sink", endpoint.url, cwd=tmp_path) as sender,
    ):
        wait_until(lambda: endpoint.requests)
        sender.child.send_signal(signal.SIGINT)
        assert (sender.child.wait(120), sender.log()) == (130, "")


def test_a_closed_pipe_ends_quietly(tmp_path):
    command = [*COMMAND, "emit", REPOSITORY / "examples" / "lake" / "customers"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=tmp_path, env=environment(), **pipes) as child:
        child.stdout.close()
        assert (child.stderr.read(), child.wait()) == (b"", 1)
