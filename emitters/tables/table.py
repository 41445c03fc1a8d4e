"""A table of any format: its commits, each with its row changes."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, cast

from msgspec.structs import replace

from rowline._core.arguments import TableArgument
from rowline._core.errors import NoSuchTableError, RowlineError
from rowline.emitters.catalogs import CatalogTable, open_catalog
from rowline.emitters.diff import diff
from rowline.emitters.diff.key import NEEDS_KEY, Key, UnusedKeyNotice
from rowline.emitters.protocol.emitter import (
    Emitter,
    Entry,
    TableLog,
    installed,
    load_failures,
    sql_name,
)
from rowline.emitters.protocol.span import Span
from rowline.emitters.protocol.versions import versions_of
from rowline.emitters.storage import Storage, typed_location
from rowline.emitters.tables import backfill, gate
from rowline.emitters.tables.handles import Handle, read_handle
from rowline.facets.commit import Commit

if TYPE_CHECKING:
    from rowline.emitters.delta.log import DeltaLog

Engine = Literal["local", "spark"]


class Detected(NamedTuple):
    emitter: Emitter
    storage: Storage
    log: TableLog


class Table:
    def __init__(self, table: TableArgument, allow_roots: Sequence[str] = ()) -> None:
        given = read_handle(table)
        self.listed = _look_up(given) if isinstance(given, str) else None
        if self.listed:
            handle = Handle(self.listed.location, self.listed.storage_options, self.listed.name)
        else:
            handle = Handle(typed_location(given), {}) if isinstance(given, str) else given
        self.location, self.name = handle.location, handle.name
        self._label = str(given) if self.listed else self.name or self.location
        gate.require_permission(min((each.root(self.location) for each in installed()), key=len))
        with self.naming_errors():
            found = detect(self.location, allow_roots, handle.storage_options)
        if found is None:
            raise no_table(self._label)
        self.storage, self.log, self.format = found.storage, found.log, found.emitter.format
        self.root = found.emitter.root(self.location)
        if handle.delta_version is not None:
            cast("DeltaLog", self.log).listing.end_at(handle.delta_version)

    @property
    def sql_name(self) -> str | None:
        return self.name and sql_name(self.name.removeprefix("unity:").split("."))

    def name_in_sql(self) -> str:
        """Its name in a catalog, or else the one that its log suggests."""
        return self.sql_name or str(cast(Any, self.log).sql_name())

    def planned(self) -> int | None:
        """How many commits the walk under way will give, where its log says."""
        return getattr(self.log, "planned", None)

    def commits(
        self, span: Span, key: Sequence[str] = (), engine: Engine = "local", *, by_key: bool = False
    ) -> Iterator[Commit]:
        with self.naming_errors():
            columns = Key(key, self.log.schema()) if key else None
            entries = self.log.entries(span._replace(counts_rows=True))
            one = partial(resolve, self.storage, key=columns)
            if by_key:
                if not (key or versions_of(self.log).version(None).identifier):
                    raise RowlineError(NEEDS_KEY)
                entries = (Entry(commit, change.without_ids()) for commit, change in entries)
            if engine == "spark":
                from rowline.emitters.tables import spark

                commits = spark.resolve_all(entries, one, self.storage, keyed=bool(key))
            else:
                commits = backfill.resolve_all(entries, one, keyed=bool(key))
            notice = UnusedKeyNotice(self._label, has_key=bool(key))
            for commit in commits:
                notice.after(commit.rows)
                yield commit

    @contextmanager
    def naming_errors(self, *others: "Table") -> Iterator[None]:
        """Put the table's name before an error, with those of any others that may be its cause."""
        try:
            yield
        except RowlineError as error:
            label = " or ".join(dict.fromkeys(each._label for each in (self, *others)))
            raise RowlineError(" ".join(f"{label}: {error}".splitlines())) from error


def resolve(storage: Storage, entry: Entry, key: Key | None) -> Commit:
    """The entry's commit, with its rows worked out."""
    commit, change = entry
    try:
        rows = diff(storage, change, key.paths(change.after.columns) if key else change.own_key)
    except RowlineError as error:
        raise RowlineError(f"version {commit.version}: {error}") from error
    # A log that gives the table fewer rows than the commit found in it has miscounted.
    found = max((rows.updated or 0) + (rows.deleted or 0), -(rows.net_rows or 0))
    if change.rows_before is not None and change.rows_before >= found:
        rows = replace(rows, rows_before=change.rows_before)
    # A filter on `kind` must never hide a change of rows, whatever the writer called it.
    changed = rows.inserted or rows.updated or rows.deleted or rows.net_rows
    mislabelled = changed and commit.kind in ("maintenance", "backfill", "metadata")
    return replace(commit, rows=rows, kind="data" if mislabelled else commit.kind)


def detect(
    location: str, allow_roots: Sequence[str], options: Mapping[str, Any] | None
) -> Detected | None:
    # A file's name tells its format. Asking the others would list what is no folder.
    claiming = [each for each in installed() if each.root(location) != location]
    for emitter in claiming or installed():
        storage = Storage([emitter.root(location), *allow_roots], options)
        if log := emitter.open(storage, location):
            return Detected(emitter, storage, log)
    return None


def no_table(location: str) -> NoSuchTableError:
    is_missing = location.startswith("/") and not os.path.exists(location)
    return NoSuchTableError(
        f"{location}: no Delta or Iceberg table here{', nor any folder' if is_missing else ''}; "
        "give the folder that holds _delta_log/ or metadata/, an Iceberg metadata file, or a name "
        f"in a configured catalog or in the store of --state{load_failures()}"
    )


def may_be_catalog_name(text: str) -> bool:
    """A path that exists wins over a catalog of that name."""
    return "/" not in text and not os.path.exists(text)


def _look_up(text: str) -> CatalogTable | None:
    catalog = open_catalog(text) if may_be_catalog_name(text) else None
    if catalog is None:
        return None
    listed = catalog.look_up(text)
    if listed is None:
        raise NoSuchTableError(f"{text}: the catalog has no Delta or Iceberg table of that name")
    return listed
