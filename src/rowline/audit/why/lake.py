"""The store and the tables that one question about rows uses, each opened once."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import cache
from typing import NamedTuple, Self

from rowline._api.authors import Authors, table_name
from rowline._core.address import Address
from rowline._core.arguments import TableArgument
from rowline._core.errors import FILES_GONE, RowlineError, UnknowableError
from rowline.audit import api
from rowline.audit.history import AuditedTable, History
from rowline.audit.replay.sandbox import Sandbox
from rowline.audit.why.options import WhyOptions
from rowline.emitters.tables.table import Table, no_table
from rowline.facets.commit import Commit
from rowline.rows.row_set import TableRows
from rowline.rows.scan import TableScan
from rowline.store import visibility
from rowline.store.database import Database
from rowline.store.queries import origins
from rowline.store.records import Node
from rowline.store.store import Store, store_location

NOT_SHOWN = "the run used a table that you may not see"


class TableAt(NamedTuple):
    """A table at one version. The version is None if it is not known."""

    table: Node
    version: str | None


class LakeReader:
    def __init__(self, options: WhyOptions, replay_seconds: float) -> None:
        self._options, self._stack = options, ExitStack()
        self.store = Store(store_location(options.get("store"), options.get("state")))
        self._stack.enter_context(self.store)
        self._database = self._stack.enter_context(closing(Database(Address(self.store.url))))
        self.sandbox = self._stack.enter_context(Sandbox(replay_seconds))
        self._tables: dict[str, AuditedTable] = {}
        self.rows: Callable[[TableAt], TableRows] = cache(self._rows)
        self.history: Callable[[TableAt], History] = cache(self._history)
        self.authors: Callable[[Node], Authors] = cache(lambda _: Authors(self.store))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def find(self, table: TableArgument) -> tuple[Node, Table]:
        """The table that a user gives, by its place or by any name that the store knows."""
        audited = api.open_table(table, self._options)
        node = self.store.describe(table_name(audited.root)).node
        self._tables[node.id] = audited
        return node, self._table(node)

    def _table(self, node: Node) -> Table:
        if not visibility.sees(node.id):
            raise UnknowableError(NOT_SHOWN)
        if node.dropped_at:
            raise UnknowableError(f"{node.name} has been dropped")
        if node.id not in self._tables:
            if not node.path or node.kind != "table":
                raise UnknowableError(
                    f"{node.name} is not a Delta or Iceberg table in a known place"
                )
            self._tables[node.id] = api.open_table(node.path, self._options)
        if not (table := self._tables[node.id].table):
            raise no_table(node.path or node.name)
        return table

    def _rows(self, at: TableAt) -> TableRows:
        try:
            table = self._table(at.table)
            if at.version is None:
                raise UnknowableError(f"the version of {at.table.name} that was read is not known")
            with table.naming_errors():
                return TableRows.of(TableScan(table, at.version, statistics=True))
        except RowlineError as error:
            raise UnknowableError(str(error)) from None

    def _history(self, at: TableAt) -> History:
        """The commits that led to a version."""
        try:
            table = self._table(at.table)
            with table.naming_errors():
                span = TableScan(table, at.version).at.history
                return History(self._tables[at.table.id], span)
        except RowlineError as error:
            raise UnknowableError(str(error)) from None

    def origin(self, table: Node, commit: Commit) -> origins.CommitOrigin | None:
        with self._database.reading() as session:
            found = origins.origin(session, table.id, commit.version, commit.committed_at)
        return found and _as_seen(found)

    def has_sources(self, table: Node) -> bool:
        with self._database.reading() as session:
            return origins.has_sources(session, table.id)


def _as_seen(origin: origins.CommitOrigin) -> origins.CommitOrigin:
    """Remove the run's SQL and column lineage if it used a table that the reader may not see."""
    run = visibility.shown(origin.run)
    if all(map(visibility.sees, origin.names)):
        return origin._replace(run=run)
    names = {x.table.id: origin.names.get(x.table.id, ()) for x in (*run.inputs, *run.outputs)}
    return origin._replace(run=run, names=names, sql=None, outputs=[])


def reason_of(error: UnknowableError) -> str:
    """The error's reason, reworded where it would wrongly speak of "this commit"."""
    gone = "files that it needs are gone (vacuumed or expired)"
    return gone if error.reason == FILES_GONE else error.reason
