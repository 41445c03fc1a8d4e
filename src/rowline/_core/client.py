"""Requests to a rowline server."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from urllib.parse import urlencode, urlsplit

import msgspec
import urllib3

from rowline._core.errors import NotFoundError, RowlineError

VALUES_HEADER = "Rowline-Values-Token"
CUT_OFF = "the server's answer was cut off, so it is incomplete; ask again"

_CONNECT_SECONDS = 10


class Client:
    """Threads may share one."""

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url.strip())
        except ValueError:
            parts = urlsplit("")
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise RowlineError("a server is http://HOST:PORT or https://HOST:PORT")
        if parts.username or parts.query:
            raise RowlineError("a server's URL takes no password; set ROWLINE_READ_TOKEN")
        self.url = f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/')}"
        # The server limits the time. A redirect could take the tokens to another host.
        timeout = urllib3.Timeout(connect=_CONNECT_SECONDS, read=None)
        self._pool = urllib3.PoolManager(retries=False, timeout=timeout)

    def close(self) -> None:
        self._pool.clear()

    @contextmanager
    def request(
        self, method: str, path: str, fields: Mapping[str, object], accept: str = "*/*"
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        """Yields a successful response, whose body is still to be read."""
        target, body = encoded(method, path, fields)
        headers = {"Accept": accept, "Content-Type": "application/json", **_credentials()}
        try:
            response = self._pool.request(
                method, self.url + target, body=body, headers=headers, preload_content=False
            )
        except urllib3.exceptions.SSLError as error:
            advice = "for a private authority, set SSL_CERT_FILE"
            raise RowlineError(f"{self.url} cannot be trusted ({error}); {advice}") from None
        except urllib3.exceptions.HTTPError:
            raise RowlineError(f"{self.url} does not answer; check --server") from None
        try:
            if response.status != 200:
                raise refusal(response.status, response.read(1 << 16))
            yield response
        except urllib3.exceptions.HTTPError:
            raise RowlineError(CUT_OFF) from None
        finally:
            # A connection that closes early tells the server to stop.
            response.close()
            response.release_conn()


def encoded(method: str, path: str, fields: Mapping[str, object]) -> tuple[str, bytes]:
    """The path with its query string, and the body."""
    if method == "GET":
        return f"{path}?{urlencode(fields, doseq=True)}", b""
    try:
        return path, msgspec.json.encode(fields)
    except UnicodeError:
        raise RowlineError("an argument is not valid Unicode") from None


def refusal(status: int, body: bytes) -> RowlineError:
    try:
        message = msgspec.json.decode(body, type=dict[str, str])["error"]
    except (msgspec.DecodeError, KeyError):
        return RowlineError(f"the server answered {status}, and not as rowline; check its URL")
    if message == "Not Found":
        return RowlineError(
            "the server has no such route; check its URL, its store and its version"
        )
    if status == 401:
        message += f"; set ROWLINE_{'VALUES' if 'values' in message else 'READ'}_TOKEN"
    return (NotFoundError if status == 404 else RowlineError)(message)


def _credentials() -> dict[str, str]:
    def first(right: str) -> str:
        words = os.environ.get(f"ROWLINE_{right}_TOKEN", "").split() or [""]
        return os.fsencode(words[0]).decode("latin-1")

    read, values = first("READ"), first("VALUES")
    return {"Authorization": read and f"Bearer {read}", VALUES_HEADER: values}
