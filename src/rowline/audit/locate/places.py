"""The places that hold a value, and what it takes to clear each."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Literal, NamedTuple

from rowline.audit.locate.key_matching import StoredKey
from rowline.emitters.diff.unified_schema import ColumnPath
from rowline.emitters.protocol.inventory import Ref

Kind = Literal[
    "live",
    "branch",
    "masked",
    "old-version",
    "change-file",
    "orphan",
    "statistics",
    "evidence",
    "store",
    "queue",
    "sink",
    "unreadable",
]


class Cleanup(Enum):
    PURGE = auto()
    """Rewrite the files that have deleted rows."""
    REWRITE = auto()
    """Rewrite all files."""
    VACUUM = auto()
    REMOVE_ORPHANS = auto()
    CLEAN_LOG = auto()
    CLEAN_METADATA = auto()
    """Iceberg's metadata files, as opposed to its manifests."""
    ERASE = auto()


@dataclass(frozen=True)
class Remedy:
    actions: frozenset[Cleanup] = frozenset()
    rows_of: frozenset[StoredKey] = frozenset()
    """Whose live rows to delete."""
    refs: frozenset[Ref] = frozenset()
    by_hand: frozenset[str] = frozenset()
    """The manual steps, as sentences."""

    @classmethod
    def of(cls, *actions: Cleanup) -> "Remedy":
        return cls(frozenset(actions))

    @classmethod
    def manual(cls, sentence: str) -> "Remedy":
        return cls(by_hand=frozenset([sentence]))

    @classmethod
    def of_all(cls, several: "list[Remedy]") -> "Remedy":
        parts = ([getattr(x, name) for x in several] for name in cls.__dataclass_fields__)
        return cls(*(frozenset().union(*each) for each in parts))


@dataclass(eq=False)
class SearchedTable:
    """What the statements for a table need to know of it."""

    name: str
    path: str | None = None
    owners: tuple[str, ...] = ()
    format: str | None = None
    sql_name: str | None = None
    properties: dict[str, str] = field(default_factory=dict)
    erase_commands: list[str] = field(default_factory=list)
    has_captured_values: bool = False
    warnings: list[str] = field(default_factory=list)
    """What to know before the statements are run."""
    unsure: dict[tuple[ColumnPath, ...], str] = field(default_factory=dict)
    """For the columns of a key, why a row that has it may be somebody else's."""
    inner_tables: list[str] = field(default_factory=list)
    """The tables in its folder, whose files an engine would take for orphans."""


class Place(NamedTuple):
    table: SearchedTable
    kind: Kind
    file: str | None
    remedy: Remedy
    rows: int | None = None
    """How many rows, or in a store, queue or sink how many events. None if not counted."""
    reason: str | None = None
