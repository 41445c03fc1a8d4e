"""Who may write events, and who may read what the server knows."""

import hmac
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, Literal, TypeVar

import structlog
from starlette.exceptions import HTTPException
from starlette.requests import Request

from rowline._core.address import Secret
from rowline._core.errors import RowlineError

Right = Literal["write", "read"]
Content = TypeVar("Content")

log = structlog.get_logger()


class Reloaded(Generic[Content]):
    """What a file says. It is read again when it changes, and while it is bad nobody gets in."""

    def __init__(self, file: Path | None, load: Callable[[], Content]) -> None:
        self._file, self._load = file, load
        self._version = self._file_version()
        self._content: Content | None = load()

    def current(self) -> Content:
        if (version := self._file_version()) != self._version:
            self._version, self._content = version, None
            try:
                self._content = self._load()
            except RowlineError as error:
                log.error("access_unreadable", reason=str(error))
        if self._content is None:
            # A producer would drop its event after a 401, and sends it again after this.
            raise HTTPException(503, "a file of tokens is bad; see the log", {"Retry-After": "5"})
        return self._content

    def _file_version(self) -> object:
        with suppress(OSError):
            found = self._file and self._file.stat()
            return found and (found.st_ino, found.st_ctime_ns, found.st_size)
        return None


class Tokens:
    """Those of one right. Several let users move to a new one before the old one goes."""

    def __init__(
        self, right: str = "", file: Path | None = None, variable: str | None = None
    ) -> None:
        """By default, the variable is ROWLINE_READ_TOKEN or the like."""
        variable = f"ROWLINE_{right.upper()}_TOKEN" if variable is None else variable
        self.is_set = file is not None or variable in os.environ

        def load() -> tuple[bytes, ...]:
            try:
                text = Secret(variable=variable, file=file).reveal() if self.is_set else ""
            except RowlineError as error:
                raise RowlineError(f"the {right} token: {error}") from None
            return tuple(map(os.fsencode, text.split()))

        self.current: Callable[[], tuple[bytes, ...]] = Reloaded(file, load).current

    def usable(self) -> tuple[bytes, ...]:
        """There are none while their file is bad."""
        with suppress(HTTPException):
            return self.current()
        return ()


@dataclass(frozen=True)
class AccessTokens:
    """The bearer tokens for writing and for reading. A right that is not set is open to all."""

    write: Tokens = field(default_factory=Tokens)
    read: Tokens = field(default_factory=Tokens)

    @classmethod
    def load(
        cls, write_file: Path | None, read_file: Path | None, *, has_readers: bool = False
    ) -> "AccessTokens":
        """Read the files, or else ROWLINE_WRITE_TOKEN and ROWLINE_READ_TOKEN."""
        access = cls(Tokens("write", write_file), Tokens("read", read_file))
        if set(access.write.current()) & set(access.read.current()):
            raise RowlineError("the write token and the read token must differ")
        access.read.is_set |= has_readers
        return access

    def require(self, right: Right, request: Request) -> None:
        tokens, others = (self.write, self.read) if right == "write" else (self.read, self.write)
        if not tokens.is_set:
            # Loopback keeps out other machines, but not the pages in this machine's browser.
            if right == "write" and "origin" in request.headers:
                raise HTTPException(403, "a web page needs a write token")
            return
        if _has_bearer_token(request, tokens.current()):
            return
        if _has_bearer_token(request, others.usable()):
            raise HTTPException(403, f"this needs the {right} token")
        raise unauthorized(right)


def bearer_token(request: Request) -> bytes:
    scheme, _, text = request.headers.get("authorization", "").partition(" ")
    return text.strip().encode("latin-1") if scheme.lower() == "bearer" else b""


def _has_bearer_token(request: Request, tokens: Iterable[bytes]) -> bool:
    given = bearer_token(request)
    return any(hmac.compare_digest(given, token) for token in tokens)


def unauthorized(right: str) -> HTTPException:
    return HTTPException(401, f"this needs the {right} token", {"WWW-Authenticate": "Bearer"})
