"""Exact row lineage for Delta Lake and Iceberg tables, as OpenLineage events."""

from typing import TYPE_CHECKING

from rowline._api import emit, events, log, send
from rowline._version import __version__
from rowline.errors import RowlineError

if TYPE_CHECKING:
    from rowline.collector.store.store import Store

__all__ = ["RowlineError", "Store", "__version__", "emit", "events", "log", "send"]


def __getattr__(name: str) -> "type[Store]":
    # The store brings SQLAlchemy, which most programs that import rowline never need.
    if name != "Store":
        raise AttributeError(f"module 'rowline' has no attribute {name!r}")
    from rowline.collector.store.store import Store

    return Store
