"""A store that a server holds. Each question is the same method, called there."""

import inspect
import os
from collections.abc import Callable, Iterable
from datetime import date
from functools import cache
from typing import Any, get_type_hints

import msgspec

from rowline._core.client import Client
from rowline._core.errors import RowlineError
from rowline.store.records import Node, Rows, Run

ROUTE = "/client/v1/store"
WALKS = ("upstream", "downstream", "impact", "tagged", "migration_order", "graph")
LOOKUPS = (
    "tables",
    "jobs",
    "describe",
    "commits",
    "commit",
    "gaps",
    "run",
    "runs",
    "pruned_before",
)


class RemoteStore:
    def __init__(self, url: str) -> None:
        self.client = Client(url)

    def call(self, method: Callable[..., Any], *positional: object, **named: object) -> Any:
        _, *given = inspect.signature(method).bind(*positional, **named).arguments.items()
        arguments = {name: _as_sent(name, value) for name, value in given}
        with self.client.request("POST", f"{ROUTE}/{method.__name__}", arguments) as response:
            body = response.read()
        try:
            return _decoder(method).decode(body)
        except msgspec.DecodeError:
            raise RowlineError("the server's answer is not rowline's; check its URL") from None

    def sql(self, query: str) -> Rows:
        from rowline._core import wire
        from rowline.store.row_arrays import as_rows

        with self.client.request("POST", "/api/v1/sql", {"query": query}, wire.ARROW) as response:
            reader = wire.Reader(response)
            return as_rows(msgspec.json.decode(reader.heading)["lines"], reader.tables())


@cache
def _decoder(method: Callable[..., Any]) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(get_type_hints(method)["return"])


def _as_sent(name: str, value: Any) -> object:
    if isinstance(value, Node | Run):
        return value.id
    if isinstance(value, os.PathLike):
        return os.path.abspath(value)
    if value is not None and (isinstance(value, date) or name in ("at", "version")):
        return value.isoformat(timespec="microseconds") if hasattr(value, "hour") else str(value)
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [_as_sent("", each) for each in value]
    return value
