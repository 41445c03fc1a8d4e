"""The rowline command as real processes."""

import contextlib
import json
import os

import urllib3

from support import forking
from support.endpoint import free_port, wait_until


def environment(extra=None):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("ROWLINE_", "OPENLIN"))}
    return inherited | (extra or {})


def run(*arguments, cwd, env=None, input=b""):
    """Run to the end. `stdout` is bytes and `stderr` is text."""
    done = forking.run(arguments, cwd=cwd, env=environment(env), input=input)
    done.stderr = done.stderr.decode()
    return done


def records(*arguments, cwd):
    done = run(*arguments, "--format", "jsonl", cwd=cwd)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


class Process:
    """A long-running command that can be killed and started again."""

    def __init__(self, *arguments, cwd, env=None, **popen):
        self._arguments = arguments
        self._options = {"cwd": cwd, "env": environment(env), **popen}
        self._log = cwd / f"{arguments[0]}-{id(self)}.log"
        self.child = None

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        with self._log.open("ab") as log:
            self.child = forking.popen(self._arguments, stdout=log, stderr=log, **self._options)

    def kill(self):
        if self.child:
            self.child.kill()
            self.child.wait()

    def terminate(self):
        self.child.terminate()
        return self.child.wait(120)

    def log(self):
        return self._log.read_text()


class Server(Process):
    """`rowline serve` on a free port, which it keeps across restarts."""

    def __init__(self, *arguments, ca_file=None, **options):
        self.port = free_port()
        super().__init__("serve", "--port", self.port, "--store", "none", *arguments, **options)
        self.url = f"{'https' if ca_file else 'http'}://127.0.0.1:{self.port}"
        self._pool = urllib3.PoolManager(maxsize=16, ca_certs=ca_file, retries=False, timeout=120)

    def start(self):
        super().start()
        wait_until(self._answers, "the server to start")

    def _answers(self):
        assert self.child.poll() is None, self.log()
        with contextlib.suppress(urllib3.exceptions.HTTPError):
            return self.get("/healthz").status == 200

    def get(self, path, **headers):
        return self._pool.request("GET", self.url + path, headers=headers)

    def post(self, body, path="", **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        return self._pool.request(
            "POST", f"{self.url}/api/v1/lineage{path}", body=body, headers=headers
        )

    def post_batch(self, events):
        return self.post(b"[" + b",".join(events) + b"]", "/batch")
