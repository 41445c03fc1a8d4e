"""A route: one sink, its name, and the filter that chooses its events."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase

from rowline._core.address import Address
from rowline._core.errors import RowlineError
from rowline._core.http import TIMEOUT_SECONDS
from rowline.collector.sinks import Sink, open_sink
from rowline.facets.envelope import Envelope
from rowline.facets.masking import with_sql_masked

_COMMIT_KINDS = ("data", "maintenance", "backfill", "metadata", "rollback", "gap", "alert")


class _Patterns:
    """Comma-separated glob patterns. A leading `!` excludes, and an exclusion wins."""

    def __init__(self, address: Address, option: str) -> None:
        self.patterns = [
            part.strip() for value in address.options(option) for part in value.split(",")
        ]
        if any(pattern in ("", "!") for pattern in self.patterns):
            raise address.error(f"option {option} has an empty pattern")
        self._included = [pattern for pattern in self.patterns if not pattern.startswith("!")]
        self._excluded = [pattern[1:] for pattern in self.patterns if pattern.startswith("!")]

    def matches(self, value: str) -> bool:
        if not self.patterns:
            return True
        if any(fnmatchcase(value, pattern) for pattern in self._excluded):
            return False
        return not self._included or any(fnmatchcase(value, pattern) for pattern in self._included)


class Filter:
    def __init__(self, address: Address) -> None:
        self._namespaces = _Patterns(address, "namespace")
        self._jobs = _Patterns(address, "job")
        self._kinds = _Patterns(address, "kind")
        for kind in self._kinds.patterns:
            if kind.removeprefix("!") not in _COMMIT_KINDS:
                raise address.error(f"unknown kind {kind!r}; there are {', '.join(_COMMIT_KINDS)}")

    def admits(self, envelope: Envelope) -> bool:
        return (
            self._namespaces.matches(envelope.namespace)
            and self._jobs.matches(envelope.name)
            and (envelope.commit_kind is None or self._kinds.matches(envelope.commit_kind))
        )


@dataclass(frozen=True)
class Route:
    name: str
    filter: Filter
    sink: Sink
    timeout: float = TIMEOUT_SECONDS
    """How many seconds the sink may take to answer."""
    mask_sql: bool = False

    def as_sent(self, event: bytes) -> bytes:
        return with_sql_masked(event) if self.mask_sql else event


@contextmanager
def open_routes(urls: Sequence[str], *, mask_sql: bool = False) -> Iterator[list[Route]]:
    routes: list[Route] = []
    with ExitStack() as stack:
        for address in map(Address, urls):
            if any(route.name == address.name for route in routes):
                raise address.error("two sinks have this name; give one the option name=NAME")
            routes.append(
                Route(
                    address.name, Filter(address), open_sink(address), _timeout(address), mask_sql
                )
            )
            stack.callback(routes[-1].sink.close)
        yield routes


def _timeout(address: Address) -> float:
    # A plugin may have an option of this name in a form of its own.
    with suppress(RowlineError):
        return address.seconds("timeout", TIMEOUT_SECONDS)
    return TIMEOUT_SECONDS
