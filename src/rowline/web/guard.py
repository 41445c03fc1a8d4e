"""Authenticates readers. A browser exchanges its token for a cookie that scripts cannot read."""

import hmac
import ipaddress
import os
from contextlib import AbstractContextManager, suppress

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from rowline._core.client import VALUES_HEADER
from rowline._core.errors import RowlineError
from rowline.collector.intake.access import AccessTokens, Tokens, bearer_token, unauthorized
from rowline.questions.guest import Rights
from rowline.store import visibility
from rowline.store.store import Store
from rowline.web.readers import Reader, Readers

_COOKIE = "rowline_read"
_ALL_LINEAGE = Rights(("*",))


class Guard:
    def __init__(
        self,
        access: AccessTokens,
        *,
        any_host: bool,
        values: Tokens | None = None,
        readers: Readers | None = None,
        open_values: bool = False,
    ) -> None:
        """With `open_values` and no read token, anybody sees the values in the roots."""
        self._anybody = Reader("anybody", Rights(values=("*",)) if open_values else _ALL_LINEAGE)
        self._access, self._any_host, self._readers = access, any_host, readers
        self._values = values or Tokens()
        self.has_values_tokens = self._values.is_set
        self.secret = os.urandom(16)
        """For the ids of hidden nodes."""
        others = {*access.read.usable(), *access.write.usable()}
        if others.intersection(self._values.usable()):
            raise RowlineError("the values token must differ from the read and write tokens")
        named = [token for token, _ in readers.tokens()] if readers else []
        if len({*named} - others - {*self._values.usable()}) < len(named):
            raise RowlineError("each reader's token must differ from all other tokens")

    def require(self, request: Request) -> Reader:
        name, rights = self._reader(request)
        given = request.headers.get(VALUES_HEADER, "").encode("latin-1"), bearer_token(request)
        if any(hmac.compare_digest(x, token) for x in given for token in self._values.usable()):
            seen = ("*",) if rights.seen is None else rights.seen
            return Reader(f"{name}, with the values token", Rights(values=seen))
        return Reader(name, rights)

    def require_values(self, reader: Reader) -> None:
        if not reader.rights.values:
            if self.has_values_tokens:
                raise unauthorized("values")
            raise HTTPException(403, "you may see no table's values; see the server's access file")

    def seeing(self, store: Store, reader: Reader) -> AbstractContextManager[None]:
        """Within it, the store answers this thread with only what the reader may see."""
        return visibility.applied(store._view(reader.rights.seen, self.secret))

    def _reader(self, request: Request) -> Reader:
        if not self._access.read.is_set:
            # DNS rebinding: a web site can point its own name at 127.0.0.1, and read the answers.
            if not (self._any_host or _is_ip_or_localhost(request.url.hostname or "")):
                raise HTTPException(403, "with no read token, open this page as localhost")
            return self._anybody
        tokens, cookie = self._tokens(), request.cookies.get(_COOKIE, "").encode()
        found = [x for token, x in tokens if hmac.compare_digest(token, bearer_token(request))]
        found += [x for token, x in tokens if hmac.compare_digest(_cookie(token).encode(), cookie)]
        if reader := found[0] if found else self._readers and self._readers.behind_proxy(request):
            return reader
        self._access.require("read", request)
        raise unauthorized("read")

    def _tokens(self) -> list[tuple[bytes, Reader]]:
        plain = [(x, Reader("the read token", _ALL_LINEAGE)) for x in self._access.read.usable()]
        # If the access file is bad, `behind_proxy` says so to those who need it.
        with suppress(HTTPException):
            plain += list(self._readers.tokens() if self._readers else ())
        return plain

    async def sign_in(self, request: Request) -> Response:
        self.require(request)
        response, token = Response(status_code=204), bearer_token(request)
        if token in dict(self._tokens()):
            secure = request.url.scheme == "https"
            response.set_cookie(_COOKIE, _cookie(token), httponly=True, secure=secure)
        return response

    async def sign_out(self, request: Request) -> Response:
        (response := Response(status_code=204)).delete_cookie(_COOKIE, httponly=True)
        return response

    def has_session(self, request: Request) -> bool:
        return _COOKIE in request.cookies and self._access.read.is_set


def _cookie(token: bytes) -> str:
    """A token's cookie. It does not reveal the token, and stops working when that is removed."""
    return hmac.digest(token, b"rowline page", "sha256").hex()


def _is_ip_or_localhost(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return True
