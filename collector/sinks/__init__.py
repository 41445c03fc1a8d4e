"""A sink sends events and classifies its failures. Retries and ordering are left to delivery.

A package adds one with an entry point in the group `rowline.sinks`. The entry point's name is the
URL scheme up to any `+`. It is called with the `Address`, reads all its options from it at once,
and contacts nothing until the first `send`. `rowline.testing.sinks` holds the contract's tests.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import Literal, Protocol, runtime_checkable

from rowline._core.address import Address
from rowline._core.errors import RejectedError, RowlineError, SinkError, UnavailableError

__all__ = [
    "Address",
    "BatchSink",
    "CheckableSink",
    "Checked",
    "RejectedError",
    "Sink",
    "SinkError",
    "UnavailableError",
    "open_sink",
]


class Sink(Protocol):
    def send(self, event: bytes) -> None:
        """Return once the receiver has the event for good, or raise a `SinkError`.

        The event is JSON with a valid envelope, and may have been sent before. Several threads
        call this at once, but never with events of the same table or run.
        """

    def close(self) -> None: ...


@runtime_checkable
class BatchSink(Sink, Protocol):
    """A sink that is faster with many events at once. One thread calls it, in queue order."""

    def send_batch(self, events: Sequence[bytes]) -> None:
        """Send in order. After a failure, the events come again, singly or in other batches."""


@runtime_checkable
class DeduplicatingSink(Sink, Protocol):
    """A sink that drops the events that it has. It may have lost some, so it gets every repeat."""

    drops_duplicates: Literal[True]


@runtime_checkable
class SelectiveSink(Sink, Protocol):
    """A sink that is only for some events. The others count as filtered."""

    def wants(self, event: bytes) -> bool: ...


@dataclass(frozen=True)
class Checked:
    """What a check verified, in a few words for the user. It must hold no secret."""

    verified: str
    unverified: str = ""
    """What else delivery needs, which only sending a real event would test."""


@runtime_checkable
class CheckableSink(Sink, Protocol):
    """A sink that `rowline check` can try."""

    def check(self) -> Checked:
        """Test the receiver without changing anything in it. A `RowlineError` says what to fix."""


def open_sink(address: Address) -> Sink:
    """The sink that is installed for the address's scheme."""
    installed = entry_points(group="rowline.sinks")
    name = address.scheme.partition("+")[0]
    if name not in installed.names:
        known = ", ".join(sorted(installed.names))
        raise RowlineError(f"no sink is installed for the scheme {name!r}; there are {known}")
    try:
        factory = installed[name].load()
    except ImportError as error:
        raise address.error(f"this sink needs {error.name}, which is not installed") from error
    sink: Sink = factory(address)
    address.refuse_unknown_options()
    return sink
