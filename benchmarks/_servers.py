"""Servers to measure, and to measure beside. As a program, the empty endpoint on a PORT."""

import os
import re
import sys
from urllib.parse import urlsplit

from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from rowline.service.server import create_server, listen

NO_MARQUEZ = "ROWLINE_TEST_MARQUEZ_URL is not set"


def marquez():
    """A real Marquez, whose database the benchmarks may fill."""
    url = os.environ.get("ROWLINE_TEST_MARQUEZ_URL", "").rstrip("/")
    assert not url or urlsplit(url).hostname in ("127.0.0.1", "localhost"), "not on loopback"
    return url


def lag(server, sink):
    metrics = server.get("/metrics").data.decode()
    return float(re.search(rf'^rowline_sink_lag{{sink="{sink}"}} (\S+)$', metrics, re.MULTILINE)[1])


async def _nothing(request):
    return Response()


if __name__ == "__main__":
    app = Starlette(routes=[Route("/{path:path}", _nothing, methods=["GET", "POST"])])
    create_server(app, None, None, lambda: None).run([listen("127.0.0.1", int(sys.argv[1]), ())])
