"""The options that several services share. The commands offer each field as an option."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rowline._core.settings import DEFAULT_STATE

QUERY_SECONDS = 120
QUERY_BYTES = 4 * 10**9
MAX_DAYS = 36_500


@dataclass(frozen=True)
class DeliveryOptions:
    sink: Sequence[str] = ()
    queue: str | None = None
    state: Path = DEFAULT_STATE


@dataclass(frozen=True)
class CollectorOptions(DeliveryOptions):
    store: str | None = None
    keep_days: float | None = None
    mask_sql: bool = False
    alert_wait: float = 30.0
    page_url: str | None = None


@dataclass(frozen=True)
class StateOptions:
    state: Path = DEFAULT_STATE
    store: str | None = None
    evidence: str | None = None


@dataclass(frozen=True)
class ListenOptions:
    host: str = "127.0.0.1"
    read_token_file: Path | None = None
    no_auth: bool = False
    tls_cert: Path | None = None
    tls_key: Path | None = None
