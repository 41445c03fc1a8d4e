"""A table of any format: its commits, each with its row changes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from msgspec.structs import replace

from rowline.emitters.diff import diff
from rowline.emitters.emitter import Entry, TableLog, installed
from rowline.emitters.key import Key
from rowline.emitters.span import Span
from rowline.emitters.storage import Storage
from rowline.errors import RowlineError
from rowline.facets.commit import Commit


class Table:
    def __init__(
        self,
        location: str,
        *,
        allow_roots: Sequence[str] = (),
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self.location = location
        self.sql_name: str | None = None
        with self.naming_errors():
            self.storage, self.log = _detect(location, allow_roots, storage_options)

    def commits(self, span: Span, key: Sequence[str] = ()) -> Iterator[Commit]:
        with self.naming_errors():
            columns = Key(key, self.log.schema()) if key else None
            for entry in self.log.entries(span):
                yield self.resolve(entry, columns)

    def resolve(self, entry: Entry, key: Key | None) -> Commit:
        commit, change = entry
        try:
            paths = key.paths(change.after.columns) if key else change.identifier
            rows = diff(self.storage, change, paths)
        except RowlineError as error:
            raise RowlineError(f"version {commit.version}: {error}") from error
        # A filter on `kind` must never hide a change of rows, whatever the writer called it.
        changed = rows.inserted or rows.updated or rows.deleted or rows.net_rows
        mislabelled = changed and commit.kind in ("maintenance", "backfill", "metadata")
        return replace(commit, rows=rows, kind="data" if mislabelled else commit.kind)

    @contextmanager
    def naming_errors(self) -> Iterator[None]:
        try:
            yield
        except RowlineError as error:
            raise RowlineError(" ".join(f"{self.location}: {error}".splitlines())) from error


def _detect(
    location: str, allow_roots: Sequence[str], options: Mapping[str, Any] | None
) -> tuple[Storage, TableLog]:
    for emitter in installed():
        storage = Storage([emitter.root(location), *allow_roots], options)
        if log := emitter.open(storage, location):
            return storage, log
    raise RowlineError(
        "no Delta or Iceberg table here; give the folder that holds _delta_log/ or metadata/, "
        "or an Iceberg metadata file"
    )
