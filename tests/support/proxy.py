"""An HTTP proxy on loopback that counts requests and fails on demand."""

import contextlib
import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from typing import NamedTuple
from urllib.parse import urlsplit


class Request(NamedTuple):
    method: str
    path: str  # as sent, with the query string


class Proxy:
    """`requests` lists what came in. The Host header is kept, so signatures stay valid."""

    def __init__(self, upstream):
        self.requests = []
        self._upstream = urlsplit(upstream).netloc
        self._rules = []
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.proxy = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    @contextlib.contextmanager
    def intercepting(self, rule):
        """`rule(request, forward)` gives (status, headers, body), as `forward()` does."""
        self._rules = [*self._rules, rule]
        try:
            yield
        finally:
            self._rules = [each for each in self._rules if each is not rule]

    @contextlib.contextmanager
    def failing(self, status, matches=lambda request: True, body=b""):
        """Answer with a status, or with "hang" hold requests back until the block ends."""
        ended = threading.Event()

        def rule(request, forward):
            if matches(request):
                if status != "hang":
                    return status, [], body
                ended.wait()
            return forward()

        try:
            with self.intercepting(rule):
                yield
        finally:
            ended.set()

    def _answer(self, request, rules):
        if rules:
            return rules[-1](request, lambda: self._answer(request, rules[:-1]))
        with contextlib.closing(HTTPConnection(self._upstream, timeout=120)) as connection:
            connection.request(request.method, request.path, request.body, request.headers)
            reply = connection.getresponse()
            return reply.status, reply.getheaders(), reply.read()


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, client_address):
        """Tests kill clients in mid-request."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        proxy = self.server.proxy
        hop_by_hop = ("expect", "transfer-encoding")
        sent = {k.lower(): v for k, v in self.headers.items() if k.lower() not in hop_by_hop}
        request = SimpleNamespace(
            method=self.command, path=self.path, headers=sent, body=self._body() or None
        )
        proxy.requests.append(Request(self.command, self.path))
        status, headers, body = proxy._answer(request, proxy._rules)
        headers = {k.lower(): v for k, v in headers if k.lower() not in (*hop_by_hop, "connection")}
        if self.command != "HEAD":
            headers["content-length"] = len(body)
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

    def _body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)
