"""Exact row lineage for Delta Lake and Iceberg tables, as OpenLineage events."""

from importlib import import_module
from typing import TYPE_CHECKING

from rowline._api import emit, events, log, send
from rowline._core.errors import RowlineError
from rowline._version import __version__
from rowline.audit.verbs import revert, scan
from rowline.questions.functions import alerts, blame, changes, diff, locate, trace, why

__all__ = [
    "RowlineError",
    "Store",
    "__version__",
    "alerts",
    "blame",
    "changes",
    "diff",
    "emit",
    "events",
    "locate",
    "log",
    "revert",
    "run",
    "scan",
    "send",
    "trace",
    "why",
]

if TYPE_CHECKING:
    from rowline._runs import run
    from rowline.store.store import Store
else:
    # These bring packages that most programs that import rowline never need.
    _ON_FIRST_USE = {"Store": "rowline.store.store", "run": "rowline._runs"}

    def __getattr__(name: str) -> object:
        if name not in _ON_FIRST_USE:
            raise AttributeError(f"module 'rowline' has no attribute {name!r}")
        return getattr(import_module(_ON_FIRST_USE[name]), name)
