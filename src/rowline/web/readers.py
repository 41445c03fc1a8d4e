"""The access file: named readers, how each is recognised, and which tables they may see."""

import hmac
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import yaml
from msgspec import Struct
from starlette.requests import Request

from rowline._core.arguments import as_list
from rowline._core.errors import RowlineError, validation_message
from rowline._core.yaml_files import read_yaml
from rowline.collector.intake.access import Reloaded, Tokens
from rowline.questions.guest import Rights

PROXY_HEADER = "Rowline-Proxy-Secret"

_Several = str | list[str]


class Reader(NamedTuple):
    name: str
    rights: Rights


class _Secret(Struct, kw_only=True, rename="kebab", forbid_unknown_fields=True):
    token_env: str | None = None
    token_file: str | None = None


class _Entry(_Secret, kw_only=True):
    lineage: _Several = []
    values: _Several = []
    users: _Several = []
    groups: _Several = []


class _Proxy(_Secret, kw_only=True):
    user_header: str = "X-Forwarded-User"
    groups_header: str | None = None


class _Document(Struct, forbid_unknown_fields=True):
    readers: dict[str, _Entry]
    proxy: _Proxy | None = None


class _Access:
    def __init__(self, file: Path) -> None:
        text = read_yaml(file, lambda content: yaml.load(content, yaml.BaseLoader))
        try:
            self.document = msgspec.convert(text, _Document)
        except msgspec.ValidationError as error:
            raise RowlineError(f"{file}: {validation_message(error)}") from None

        def tokens(name: str, own: _Secret) -> Tokens:
            path = file.parent / own.token_file if own.token_file else None
            if own.token_env and not path and own.token_env not in os.environ:
                raise RowlineError(f"{file}: the variable with the token of {name} is not set")
            return Tokens(name, path, own.token_env or "")

        self.tokens = {name: tokens(name, each) for name, each in self.document.readers.items()}
        proxy = self.document.proxy
        self.proxy_secrets = tokens("the proxy", proxy) if proxy else Tokens()
        if proxy and not self.proxy_secrets.is_set:
            raise RowlineError(f"{file}: the proxy needs token-env or token-file")
        for name, each in self.document.readers.items():
            if not (self.tokens[name].is_set or (proxy and (each.users or each.groups))):
                raise RowlineError(f"{file}: {name} needs a token, or users or groups and a proxy")


class Readers:
    def __init__(self, file: Path) -> None:
        self._access = Reloaded(file, lambda: _Access(file))

    def tokens(self) -> Iterator[tuple[bytes, Reader]]:
        access = self._access.current()
        for name, tokens in access.tokens.items():
            reader = _reader(name, [access.document.readers[name]])
            yield from ((each, reader) for each in tokens.usable())

    def behind_proxy(self, request: Request) -> Reader | None:
        """The user whom the proxy has signed in, with the rights of all entries that name them."""
        access, headers = self._access.current(), request.headers
        given, proxy = headers.get(PROXY_HEADER, "").encode("latin-1"), access.document.proxy
        is_trusted = any(hmac.compare_digest(given, x) for x in access.proxy_secrets.usable())
        # A second header would be the client's own.
        if not (proxy and is_trusted and len(users := headers.getlist(proxy.user_header)) == 1):
            return None
        listed = headers.get(proxy.groups_header, "") if proxy.groups_header else ""
        groups, user = {each.strip() for each in listed.split(",")}, users[0].strip()
        own = [
            each
            for each in access.document.readers.values()
            if {"*", user.lower()} & {x.lower() for x in as_list(each.users)}
            or groups.intersection(as_list(each.groups))
        ]
        return _reader(user, own) if user else None


def _reader(name: str, entries: Sequence[_Entry]) -> Reader:
    lineage = tuple(pattern for each in entries for pattern in as_list(each.lineage))
    values = tuple(pattern for each in entries for pattern in as_list(each.values))
    return Reader(name, Rights(lineage, values))
