"""Exact row lineage for Delta Lake and Iceberg tables, as OpenLineage events."""

from rowline._api import emit, events, log, send
from rowline._version import __version__
from rowline.errors import RowlineError

__all__ = ["RowlineError", "__version__", "emit", "events", "log", "send"]
