"""All that a table's log files name and say, also those that no version needs any more."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from rowline._core.errors import FileGoneError, RowlineError
from rowline.emitters.protocol.change import Column, DataFile

RefKind = Literal["branch", "tag", "staged snapshot"]


class Statistics(NamedTuple):
    """The bounds and partition values that some log files record."""

    log_files: list[str]
    data_file: str | None
    """The file that they describe, if they describe just one."""
    values: Callable[[Sequence[Column]], Sequence[Any]]
    """Takes a top-level column and its fields down to one. The values may be given as text."""


class Ref(NamedTuple):
    """A branch, a tag or a staged snapshot: a state of the table other than its main one."""

    kind: RefKind
    name: str
    files: frozenset[str]
    """Its manifests, their list, and its delete files."""


@dataclass
class Inventory:
    format: str
    properties: dict[str, Any] = field(default_factory=dict)
    schemas: list[tuple[Column, ...]] = field(default_factory=list)
    """Oldest first."""
    data_files: dict[str, DataFile] = field(default_factory=dict)
    """Their bounds hold for deleted rows too."""
    change_files: dict[str, DataFile] = field(default_factory=dict)
    """A change feed's files and Iceberg's delete files."""
    log_files: set[str] = field(default_factory=set)
    orphans: set[str] = field(default_factory=set)
    """The log files that the log no longer names."""
    refs: list[Ref] = field(default_factory=list)
    retaining_branches: list[str] = field(default_factory=list)
    """Those that keep earlier snapshots by a retention of their own."""
    statistics: list[Statistics] = field(default_factory=list)
    texts: dict[str, Callable[[], bytes]] = field(default_factory=dict)
    """By log file, the JSON of what else it says, such as a predicate or a snapshot's summary."""
    unreadable: dict[str, str] = field(default_factory=dict)
    """The reason for each."""

    def refs_with(self, file: str) -> list[Ref]:
        return [each for each in self.refs if file in each.files]

    @contextmanager
    def reading(self, log_file: str) -> Iterator[None]:
        self.log_files.add(log_file)
        try:
            yield
        except FileGoneError:
            pass
        except RowlineError as error:
            self.unreadable[log_file] = str(error)
