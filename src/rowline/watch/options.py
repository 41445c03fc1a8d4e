"""What a user can set about a watcher."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class WatchOptions:
    start: str = "earliest"
    interval: float = 5.0
    include: Sequence[str] = ()
    exclude: Sequence[str] = ()
    table_key: Sequence[str] = ()
    by: str | None = None
    table_alias: Sequence[str] = ()
    capture: Sequence[str] = ()
    capture_days: int | None = None
    count_columns: Sequence[str] = ()
    shard: str = "0/1"
    cursors: str | None = None
    evidence: str | None = None
    allow_root: Sequence[str] = ()
    namespace: str = "rowline"
    idle_interval: float | None = None
