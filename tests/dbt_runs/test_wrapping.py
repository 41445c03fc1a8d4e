"""Lineage never gets in the way of the job. A small program stands in for dbt here."""

import json
import os
import pty
import signal
import socket
import subprocess

import pytest

from dbt_runs.runs import CUSTOMERS, of_node, read_events, stand_in
from support import forking, processes
from support.endpoint import Endpoint

# Says how many signals came, once it has a line on stdin.
COUNTS_SIGNALS = """
import os, signal, sys
def heard(number, _):
    os.write(1, b"heard %d\\n" % number)
for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
    signal.signal(number, heard)
os.write(1, b"ready\\n")
sys.stdin.readline()
sys.exit(7)
"""


def test_arguments_and_streams_pass_through_untouched(tmp_path):
    program = (
        "import sys; print(sys.argv[1:], flush=True)\n"
        "sys.stdout.buffer.write(sys.stdin.buffer.read()); sys.exit('own words')"
    )
    arguments = ["ls", "--state", "old", "--vars", "{a: '$x y'}", "--resource-type", "test"]

    done = processes.run(
        "dbt", *arguments, cwd=tmp_path, env=stand_in(tmp_path, program), input=b"\xff"
    )

    assert done.stdout == f"{arguments}\n".encode() + b"\xff"
    assert (done.returncode, done.stderr) == (1, "own words\n")
    assert not (tmp_path / ".rowline").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_goes_to_dbt_which_decides_how_to_end(tmp_path, number):
    with subprocess.Popen(
        [*forking.COMMAND, "dbt", "--", "ls"],
        cwd=tmp_path,
        env=processes.environment(stand_in(tmp_path, COUNTS_SIGNALS)),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as wrapper:
        assert wrapper.stdout.readline() == b"ready\n"
        wrapper.send_signal(number)
        assert wrapper.stdout.readline() == b"heard %d\n" % number
        wrapper.communicate(b"\n")

    assert wrapper.returncode == 7


def test_ctrl_c_at_a_terminal_reaches_dbt_once(tmp_path):
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [*forking.COMMAND, "dbt", "--", "ls"],
        cwd=tmp_path,
        env=processes.environment(stand_in(tmp_path, COUNTS_SIGNALS)),
        preexec_fn=lambda: os.login_tty(os.dup(theirs)),
    ) as wrapper:

        def until(words):
            seen = b""
            while words not in seen:
                seen += os.read(ours, 100)
            return seen

        until(b"ready")
        # Held back, so that a second signal could not merge with the first.
        wrapper.send_signal(signal.SIGSTOP)
        os.write(ours, b"\x03")
        seen = until(b"heard 2")
        wrapper.send_signal(signal.SIGCONT)
        with pytest.raises(subprocess.TimeoutExpired):
            wrapper.wait(0.5)
        wrapper.terminate()
        seen += until(b"heard 15")
        os.write(ours, b"\n")
    os.close(ours)
    os.close(theirs)

    assert (seen.count(b"heard 2"), wrapper.returncode) == (1, 7)


def test_a_dbt_that_is_killed_is_an_aborted_run(replay):
    replay.save()
    dbt = stand_in(replay.folder, "import os; os.kill(os.getpid(), 15)")

    done = replay.run("--sink", "file:events.jsonl", "--", "build", **dbt)

    events = read_events(replay.folder / "events.jsonl")
    assert (done.returncode, [each["eventType"] for each in events]) == (143, ["START", "ABORT"])


def test_events_wait_on_disk_while_the_collector_is_down(replay):
    with Endpoint() as collector:
        with collector.outage():
            done = replay.wrap("--sink", collector.url, "--timeout", "200")
        assert (done.returncode, collector.events) == (0, [])
        assert "wait in" in done.stderr
        first, replay.id = replay.id, "0197a2f0-0000-7000-8000-000000000002"

        replay.wrap("--sink", collector.url, "--timeout", "200")

    ends = of_node(list(map(json.loads, collector.events)), CUSTOMERS)[1::2]
    assert [end["run"]["facets"]["parent"]["run"]["runId"] for end in ends] == [first, replay.id]


def test_a_collector_that_never_answers_is_given_up_on(replay):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        done = replay.wrap("--sink", url, "--timeout", "6", exit_code=3)

    assert done.returncode == 3 and "within the timeout" in done.stderr


def test_artifacts_that_never_come_are_given_up_on(tmp_path):
    os.mkfifo(tmp_path / "dbt_project.yml")

    done = processes.run("dbt", "--timeout", "1", "build", cwd=tmp_path, env=stand_in(tmp_path, ""))

    assert done.returncode == 0
    assert "within the timeout; `rowline dbt --artifacts DIR` can still" in done.stderr


def test_a_bad_sink_does_not_fail_the_job(replay):
    done = replay.wrap("--sink", "htp://127.0.0.1:1", "--timeout", "200")

    assert done.returncode == 0 and "htp" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize("variable", ["ROWLINE_SNIK", "ROWLINE_TIMEOUT", "ROWLINE_CONFIG"])
def test_a_bad_setting_does_not_stop_dbt(tmp_path, variable):
    variables = stand_in(tmp_path, "print('built')") | {variable: "wrong"}

    done = processes.run("dbt", "--", "ls", cwd=tmp_path, env=variables)

    assert (done.returncode, done.stdout) == (0, b"built\n")
    assert variable in done.stderr or "wrong" in done.stderr


def test_without_the_extra_dbt_still_runs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys; sys.modules['openlineage.common'] = None"
    )
    variables = stand_in(tmp_path, "print('built')") | {"PYTHONPATH": str(tmp_path)}

    done = processes.run("dbt", "build", cwd=tmp_path, env=variables)

    assert (done.returncode, done.stdout) == (0, b"built\n")
    assert "pip install" in done.stderr and "rowline[dbt]" in done.stderr


def test_openlineage_can_be_switched_off(replay):
    done = replay.wrap("--sink", "file:events.jsonl", OPENLINEAGE_DISABLED="true")

    assert (done.returncode, done.stderr) == (0, "")
    assert not (replay.folder / "events.jsonl").exists()


def test_a_missing_dbt_and_a_missing_command_are_explained(tmp_path):
    missing = processes.run("dbt", "build", cwd=tmp_path, env={"PATH": str(tmp_path)})
    bare = processes.run("dbt", cwd=tmp_path)

    assert missing.returncode == 1 and "no dbt on the PATH" in missing.stderr
    assert bare.returncode == 2 and "--artifacts" in bare.stderr
