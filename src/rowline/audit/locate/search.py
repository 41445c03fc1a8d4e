"""One search: a table, the tables that the person has reached from it, and what rowline keeps."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from rowline._api.authors import open_authors, table_name
from rowline._core.address import Address
from rowline._core.arguments import TableArgument, Where, as_list
from rowline._core.errors import NoSuchTableError, RowlineError
from rowline.audit import api
from rowline.audit.locate.flows import FlowFinder, KeyFlow
from rowline.audit.locate.keys import given_values, read_keys, typed_keys
from rowline.audit.locate.mentions import Mentions
from rowline.audit.locate.options import DEFAULT_TAG, LocateOptions
from rowline.audit.locate.own_state import OwnState
from rowline.audit.locate.places import Place
from rowline.audit.locate.reached import ReachedTable
from rowline.emitters.diff.unified_schema import UnifiedSchema
from rowline.emitters.protocol.change import Column
from rowline.emitters.protocol.emitter import sql_name
from rowline.emitters.storage import typed_location
from rowline.store.database import Database
from rowline.store.queries.nodes import name_in_catalog
from rowline.store.queries.search import NotFoundError
from rowline.store.records import Node


class Search:
    def __init__(
        self, table: TableArgument, where: Where | None, options: LocateOptions, people: str | None
    ) -> None:
        self.options, self.started_at = options, datetime.now(UTC)
        self.notes: list[str] = []
        """What the search could not know of."""
        with ExitStack() as stack:
            authors = open_authors(options.get("store"), options.get("state"))
            self._store = store = stack.enter_context(authors).store
            database = stack.enter_context(closing(Database(Address(store.url)))) if store else None
            self._database = database
            self._flows = FlowFinder(store, database) if store and database else None
            self.tables: dict[str, ReachedTable] = {}
            self.start = self._open_start(table, where)
            self.start.set_given_keys(
                read_keys(self.start.columns, where, options.get("where_file"), people)
            )
            typed_keys(self.start.columns, self.start.keys)  # raises for a value of another type
            self._follow()
            self.mentions = Mentions(x for each in self.tables.values() for x in each.people())
            self.own_state = OwnState(Path(api.state_folder(options)), database, self.mentions)
            self._resources = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def in_tables(self) -> list[Place]:
        return [place for each in self.tables.values() for place in each.places()]

    def in_own_state(self) -> list[Place]:
        tables = self.tables.values()
        found = [x for each in tables for x in each.evidence_places(self.mentions)]
        try:
            return [*found, *self.own_state.places(self.start.searched)]
        except RowlineError as error:
            return [*found, self.start.unreadable(str(error), "Repair that, and search again.")]

    def _open_start(self, table: TableArgument, where: Where | None) -> ReachedTable:
        """Open the table that the user gave, by its location or by any name in the store."""
        try:
            audited = api.open_table(table, self.options)
            node = self._node(table_name(audited.root))
        except NoSuchTableError:
            if not (
                node := self._node(str(table)) or self._node(table_name(typed_location(str(table))))
            ):
                raise
            try:
                audited = api.open_table(node.path or table, self.options)
            except NoSuchTableError:
                return self._known_to_the_store(node, where)
        if not node:
            known = "the store does not know this table" if self._store else "there is no store"
            if self.options.get("downstream"):
                raise RowlineError(
                    f"--downstream needs lineage, and {known}; give --state or --store"
                )
            own = "No clone was" if self._store else "No clone and no stored event was"
            self.notes.append(f"{own} looked for, since {known}.")
        start = self._reach(node, audited.root)
        start.open(audited)
        return start

    def _known_to_the_store(self, node: Node, where: Where | None) -> ReachedTable:
        """A table that is gone or is outside the lake. Stored events may still have its values."""
        assert self._store
        names = [x.name for x in self._store.describe(node).columns if "." not in x.name]
        start = self._reach(node, node.path)
        own = dict.fromkeys(names or (name for name, _ in given_values(where)))
        columns = tuple(Column(name=x, type="string", value_type="string") for x in own)
        start.columns = UnifiedSchema([columns])
        return start

    def _node(self, name: str) -> Node | None:
        with suppress(NotFoundError):
            return self._store.describe(name).node if self._store else None
        return None

    def _follow(self) -> None:
        tagged = self._tagged_columns() if self.options.get("downstream") else {}
        waiting = {self.start.id: self.start}
        while waiting:
            table = waiting.pop(next(iter(waiting)))
            table.search(tagged.get(table.id, set()))
            for location in table.inner_tables:
                inner = self._reach(self._node(table_name(location)), location)
                waiting |= {inner.id: inner} if inner.inherit_keys(table) else {}
            for flow in self._flows_from(table):
                target = self._reach(flow.target, flow.target.path)
                waiting |= {target.id: target} if target.receive(flow, table) else {}

    def _flows_from(self, table: ReachedTable) -> Iterator[KeyFlow]:
        if self._flows and table.node and self.options.get("downstream"):
            yield from self._flows.flows(table.node, table.all_keys, table.other_columns)
        elif self._flows and table.node:
            yield from self._flows.clones(table.node, table.keys)

    def _reach(self, node: Node | None, location: str | None) -> ReachedTable:
        reached = ReachedTable(node, location, self.options)
        if node and self._database and reached.id not in self.tables:
            with self._database.reading() as session:
                name = name_in_catalog(session, node.id)
            reached.searched.sql_name = sql_name(name) if name else None
        return self.tables.setdefault(reached.id, reached)

    def _tagged_columns(self) -> dict[str, set[str]]:
        """By table id, the tagged columns and those that their values certainly flow to."""
        found: dict[str, set[str]] = defaultdict(set)
        for tag in as_list(self.options.get("tag")) or [DEFAULT_TAG]:
            for each in self._store.tagged(tag) if self._store else ():
                found[each.node.id].update(each.columns if each.certain else ())
        if not any(found.values()):
            self.notes.append("No column has the tag, so only the given columns were followed.")
        return found
