"""Starts the rowline command by forking a process that has done its imports.

Those are most of what a short command costs, and the tests run thousands. Each still gets a process
of its own, in which nothing has run yet. As a program, this module is that parent.
"""

import atexit
import ctypes
import gc
import importlib
import os
import pickle
import socket
import subprocess
import sys
import threading
from functools import cache

COMMAND = [sys.executable, "-c", "from rowline.cli import main; main()"]

_MODULES = (
    *("alembic.command", "duckdb", "fastavro", "msgspec", "networkx", "numpy.ma", "obstore.store"),
    *("prometheus_client", "pyarrow.compute", "pyarrow.parquet", "pydantic.type_adapter"),
    *("pydantic.types", "pyroaring", "rich.table", "sqlalchemy.dialects.postgresql"),
    *("sqlalchemy.dialects.sqlite", "sqlglot.dialects.spark", "sqlglot.optimizer", "structlog"),
    *("starlette.applications", "typer", "urllib3", "uvicorn", "yaml"),
    *("rowline.audit.net", "rowline.audit.trace", "rowline.cli.history", "rowline.cli.rows"),
    *("rowline.emitters.delta", "rowline.service.pipeline", "rowline.service.server"),
    *("rowline.store.sink", "rowline.watch.setup", "rowline.web.routes"),
)
# Python or a library reads these as it starts.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "TZ", "ARROW_", "OMP_", "OPENBLAS_", "LD_", "MALLOC_")
_SET_CHILD_SUBREAPER = 36
_MESSAGE_BYTES = 1 << 17

_lock, _parent_variables = threading.Lock(), None


def switch_on():
    """For the tests. A benchmark must measure a process that starts afresh."""
    global _parent_variables
    _parent_variables = _read_at_start(os.environ)


def popen(arguments, *, cwd=None, env=None, stdin=None, stdout=None, stderr=None, **others):
    """As `subprocess.Popen`. With an option that a fork cannot honour, it starts afresh."""
    env = os.environ if env is None else env
    command = [*COMMAND, *map(str, arguments)]
    is_usual = others.keys() <= {"text"} and _read_at_start(env) == _parent_variables
    fits = len(pickle.dumps((command, dict(env)))) < _MESSAGE_BYTES
    start = _Forked if is_usual and fits and sys.platform == "linux" else subprocess.Popen
    return start(command, cwd=cwd, env=env, stdin=stdin, stdout=stdout, stderr=stderr, **others)


def run(arguments, *, input=None, timeout=300, **options):
    """As `subprocess.run`, with the output captured unless the options send it elsewhere."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    pipes |= {} if input is None else {"stdin": subprocess.PIPE}
    with popen(arguments, **pipes | options) as child:
        try:
            output = child.communicate(input, timeout)
        finally:
            child.kill()
    return subprocess.CompletedProcess(child.args, child.returncode, *output)


def _read_at_start(env):
    return {name: value for name, value in env.items() if name.startswith(_READ_AT_START)}


class _Forked(subprocess.Popen):
    def _execute_child(self, command, _executable, _preexec, _close, _pass, cwd, env, *rest):
        ends = rest[3:9]
        streams = [own if end == -1 else end for own, end in enumerate((ends[0], ends[3], ends[5]))]
        request = command[len(COMMAND) :], os.path.abspath(cwd or "."), dict(env)
        prctl = ctypes.CDLL(None).prctl
        with _lock:
            parent = _start_parent()
            # The command is orphaned at once and comes to this process, which can then wait for it.
            prctl(_SET_CHILD_SUBREAPER, 1)
            try:
                socket.send_fds(parent, [pickle.dumps(request)], streams)
                self.pid = int(parent.recv(32))
            finally:
                prctl(_SET_CHILD_SUBREAPER, 0)
        self._child_created = True
        self._close_pipe_fds(*ends)


@cache
def _start_parent():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    env = {k: v for k, v in os.environ.items() if not k.startswith(_READ_AT_START)}
    with theirs:
        command = [sys.executable, "-P", __file__]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        parent = subprocess.Popen(
            command, stdin=theirs, env=env | _parent_variables, cwd="/", **quiet
        )
    atexit.register(lambda: (ours.close(), parent.wait()))
    ours.recv(32)
    return ours


def _fork_for_each_request():
    """Returns only in a command's process, with its request."""
    requests = socket.socket(fileno=os.dup(0))
    for name in _MODULES:
        importlib.import_module(name)
    gc.freeze()
    requests.send(b"ready")
    while (received := socket.recv_fds(requests, _MESSAGE_BYTES, 3))[0]:
        (message, streams, *_), (reading, writing) = received, os.pipe()
        if not (between := os.fork()):
            if command := os.fork():
                os.write(writing, b"%d" % command)
                os._exit(0)
            for number, stream in enumerate(streams):
                os.dup2(stream, number)
            for each in (*streams, reading, writing, requests.detach()):
                os.close(each)
            return pickle.loads(message)
        os.waitpid(between, 0)
        requests.send(os.read(reading, 32))
        for each in (*streams, reading, writing):
            os.close(each)
    sys.exit()


def _run_command(arguments, cwd, env):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update({name: os.fsdecode(value) for name, value in env.items()})
    sys.argv, sys.path[:0] = ["-c", *arguments], [""]
    # Python's own were made for the parent's streams, and remember what kind of file those were.
    sys.stdin = sys.__stdin__ = open(0, closefd=False)  # noqa: SIM115
    sys.stdout = sys.__stdout__ = open(1, "w", closefd=False)  # noqa: SIM115
    errors = open(2, "w", 1, errors="backslashreplace", closefd=False)  # noqa: SIM115
    sys.stderr = sys.__stderr__ = errors
    sys.modules["__main__"] = type(sys)("__main__")
    from rowline.cli import main

    main()


if __name__ == "__main__":
    _run_command(*_fork_for_each_request())
