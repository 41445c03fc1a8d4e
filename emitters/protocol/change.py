"""What an emitter tells the row diff about a commit: which files differ, and how to read them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from pyroaring import BitMap64

from rowline.facets.commit import FileCounts, RowChanges
from rowline.facets.schema import Field

INCOMPLETE = "the commit disagrees with its own checksum or metrics, so it is cut short or edited"
MISCOUNTED = "the log gives a file another number of rows than it holds"


class Column(Field, frozen=True, kw_only=True):
    """A field, with what it takes to find it in a data file and to read it."""

    value_type: str  # in Iceberg's words, whatever the format
    own_type: str | None = None  # its type in its own schema, if `value_type` has been widened
    stored_id: int | None = None  # used where the file has field ids
    stored_names: tuple[str, ...] = ()  # used otherwise
    default: Any = None  # for files written before the column was added
    fields: "tuple[Column, ...]" = ()


class LineageColumns(NamedTuple):
    """The hidden columns in which a rewritten file keeps its rows' ids and versions."""

    row_id: Column
    row_version: Column


@dataclass(frozen=True, slots=True)
class DataFile:
    """A data file as one version of the table sees it."""

    location: str
    file_format: str = "parquet"
    record_count: int | None = None  # deleted rows included
    size: int | None = None
    first_row_id: int | None = None
    row_version: int | None = None
    fresh: bool = False  # known to store no ids or versions, so it need not be opened
    deleted: Callable[[], BitMap64] | None = None  # the positions of its deleted rows
    deleted_count: int | None = None  # their number, where the log states it
    partition: Mapping[int | str, Any] = field(default_factory=dict)  # by stored id or name
    # The log's lowest and highest value of a top-level int, long, date or string column, nulls
    # aside. The highest string may be cut short. Only for a span that asks for statistics.
    bounds: Callable[[Column], tuple[Any, Any] | None] | None = None
    # The log's row count, where only the footer's is trusted. It is used once the file is gone.
    unverified_count: int | None = None
    # Its footer may say that Spark wrote its dates in the legacy calendar. Iceberg ignores that.
    spark_calendar: bool = False


class FileChange(NamedTuple):
    """One file before and after a commit; None where it is not in the table."""

    before: DataFile | None
    after: DataFile | None


class Layout(NamedTuple):
    """How to read the files of one version of the table."""

    columns: tuple[Column, ...] | None = None
    lineage: LineageColumns | None = None  # None unless row ids are stable at this version


class Totals(NamedTuple):
    """Live rows that left their file, and that arrived in one. None is unknown."""

    left: int | None
    arrived: int | None
    net: int | None


@dataclass(frozen=True, slots=True)
class Change:
    files: Sequence[FileChange] = ()
    before: Layout = field(default_factory=Layout)
    after: Layout = field(default_factory=Layout)
    row_version: int | None = None
    # The writer declares that it only moved rows between files.
    rearranges: bool = False
    # The versions before and after gave the same rows ids independently, as on two branches.
    renumbers: bool = False
    # Why rows that got new ids may be copies; None where a new id means a new row.
    ids_in_doubt: str | None = None
    # The table's own key, as paths of names from a top-level column down.
    identifier: Sequence[tuple[str, ...]] = ()
    # Why `files` may not be what really changed. Only `writer_metrics` are used then.
    incomplete_reason: str | None = None
    # The counts that the writer recorded, best first. The diff checks each against the totals.
    writer_metrics: Sequence[Callable[[Totals], RowChanges | None]] = ()
    # It shares no state with the log reader, so another thread or process can diff it.
    portable: bool = False
    # The writer's own copy of the changed rows, each with a `_change_type`.
    change_files: Sequence[DataFile] = ()
    # The columns on which an upsert matched rows. They may identify rows only in this commit.
    upsert_key: Sequence[tuple[str, ...]] = ()
    # Of the rows with its `row_version`, it inserted those from this id on, and updated the rest.
    # None if rows that it only copied may have that version too.
    first_new_id: int | None = None
    # It is an overwrite by a condition, which may copy the other rows of the files that it removes.
    overwrites_some: bool = False
    # The table's live rows before it, where the log tells them.
    rows_before: int | None = None

    @property
    def own_key(self) -> Sequence[tuple[str, ...]]:
        return self.upsert_key or self.identifier

    def without_ids(self) -> "Change":
        """The same change, for a diff that must go by key."""
        return replace(self, before=Layout(self.before.columns), after=Layout(self.after.columns))

    def uncounted(self) -> "Change":
        """The same change, with each file's row count left to its footer."""

        def side(file: DataFile | None) -> DataFile | None:
            # Avro has no footer.
            return replace(file, record_count=None) if file and file.file_format != "avro" else file

        return replace(self, files=[FileChange(*map(side, pair)) for pair in self.files])

    def file_counts(self) -> FileCounts:
        added = [after.size for before, after in self.files if after and not before]
        removed = [before.size for before, after in self.files if before and not after]
        return FileCounts(
            added=len(added),
            removed=len(removed),
            added_bytes=total(added),
            removed_bytes=total(removed),
        )


def total(counts: Sequence[int | None]) -> int | None:
    """A sum that is unknown if any of its terms is."""
    known = [count for count in counts if count is not None]
    return sum(known) if len(known) == len(counts) else None
