"""A Databricks workspace's REST API, which the `unity` sink writes to and an import reads."""

import base64
import json
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlencode

from rowline.collector.address import Secret
from rowline.collector.sinks import Address, SinkError, UnavailableError
from rowline.collector.sinks.http import HttpClient
from rowline.errors import RowlineError

Json = dict[str, Any]

IMPORTER = "urn:rowline:import:1"
"""The producer of imported events. With no release in it, an upgrade changes no event."""
TABLE_NAMESPACE = "unity-catalog"
"""Where Spark's integration, and our emitter, put a table's three-part name."""

_MAX_REPLY_BYTES = 128 << 20
_RENEW_AFTER = 0.9  # of a token's life


class SignInError(UnavailableError):
    """The workspace refuses the service principal. An import does not wait for that to pass."""


class Workspace:
    """Requests from any thread, with each failure raised as a `SinkError`.

    Beside the HTTP client's options, it reads `client_id` and `client_secret_env` or `_file`.
    """

    def __init__(self, address: Address) -> None:
        self._client = HttpClient(address, max_reply_bytes=_MAX_REPLY_BYTES)
        if self._client.base_path:
            raise address.error("give the workspace's host with no path after it")
        self.host = address.netloc.lower()
        self._client_id = address.option("client_id")
        self._client_secret = address.secret("client_secret")
        oauth = self._client_id, self._client_secret
        if any(oauth) if address.secret("token") else not all(oauth):
            raise address.error(
                "sign in with either token_env=VARIABLE, or client_id=ID and "
                "client_secret_env=VARIABLE for a service principal"
            )
        self._signing_in = threading.Lock()
        self._authorization = ""
        self._renew_at = 0.0

    def request(
        self,
        method: str,
        path: str,
        query: Mapping[str, object] | None = None,
        body: Json | None = None,
    ) -> Json:
        target = f"{path}?{urlencode(query)}" if query else path
        content = None if body is None else json.dumps(body).encode()
        headers = self._headers()
        try:
            return self._client.ask(method, target, content, headers)
        except SinkError as failure:
            # Databricks answers 403 as well as 401 to a token that has run out.
            if not (headers and failure.status in (401, 403)):
                raise
        return self._client.ask(method, target, content, self._headers(headers))

    def find(self, path: str) -> Json | None:
        try:
            return self.request("GET", path)
        except SinkError as failure:
            if failure.status == 404:
                return None
            raise

    def listed(self, path: str, field: str, query: Mapping[str, object]) -> Iterator[Json]:
        tokens: set[str] = set()
        while True:
            page = self.request("GET", path, query)
            # An empty list is left out, and an empty page may come before a full one.
            yield from page.get(field) or ()
            if not (token := page.get("next_page_token")):
                return
            if token in tokens:
                raise UnavailableError("the workspace repeats a page of its listing")
            tokens.add(token)
            query = {**query, "page_token": token}

    def _headers(self, refused: Mapping[str, str] | None = None) -> dict[str, str]:
        if not self._client_secret:
            return {}
        with self._signing_in:
            if time.time() >= self._renew_at or refused == {"Authorization": self._authorization}:
                self._sign_in(self._client_secret)
            return {"Authorization": self._authorization}

    def _sign_in(self, secret: Secret) -> None:
        try:
            credentials = f"{self._client_id}:{secret.reveal()}"
        except RowlineError as error:
            raise SignInError(f"no client secret: {error}") from None
        headers = {
            "Authorization": f"Basic {base64.b64encode(credentials.encode()).decode()}",
            "Content-Type": "application/x-www-form-urlencoded",
        }
        form = b"grant_type=client_credentials&scope=all-apis"
        try:
            grant = self._client.ask("POST", "/oidc/v1/token", form, headers)
            self._authorization = f"Bearer {grant['access_token']}"
            self._renew_at = time.time() + _RENEW_AFTER * int(grant["expires_in"])
        except (KeyError, TypeError, ValueError):
            raise UnavailableError("the workspace gave no OAuth token") from None
        except SinkError as failure:
            if failure.status not in (400, 401, 403, 404):
                raise
            raise SignInError(
                f"no OAuth token (HTTP {failure.status}); check the host, client_id and the secret"
            ) from None

    def close(self) -> None:
        self._client.close()
