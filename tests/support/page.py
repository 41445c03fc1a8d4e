"""`rowline serve` as a child process, for tests of its page and API."""

import json
import os
import time
from contextlib import contextmanager

import urllib3

from support import forking

READ, VALUES = "read-token", "values-token"


@contextmanager
def serving(state, *options, **environment):
    """Yields the URL. The server's log is `serve.log` in the state folder."""
    log = state / "serve.log"
    command = ["serve", "--state", state, "--port", "0", *options]
    with (
        log.open("w") as errors,
        forking.popen(command, stderr=errors, env=os.environ | environment) as process,
    ):
        try:
            while not (found := [x for x in log.read_text().split("\n")[:-1] if "listening" in x]):
                assert process.poll() is None, log.read_text()
                time.sleep(0.05)
            yield json.loads(found[0])["url"]
        finally:
            process.terminate()


def fetch(url, headers=None, **fields):
    return urllib3.request("GET", url, fields=fields, headers=headers, retries=False, timeout=300)
