"""Follows a person's keys through lineage, from one table to those that are built from it."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import product
from typing import NamedTuple

from rowline.audit.locate.keys import Keys, merged
from rowline.audit.locate.mentions import is_distinctive
from rowline.audit.why.column_keys import column_uses
from rowline.facets.events import Json
from rowline.facets.sql.lineage import parsed_links
from rowline.store.database import Database
from rowline.store.queries import origins
from rowline.store.queries.search import NotFoundError
from rowline.store.records import Edge, Node
from rowline.store.store import Store

Columns = set[str | None]
"""None stands for any column."""


class KeyMapping(NamedTuple):
    """The columns of a key in the source and in the target."""

    source: tuple[str, ...]
    target: tuple[str, ...]
    uncertain_reason: str | None = None
    """Why a row that has the key may be somebody else's."""


@dataclass
class KeyFlow:
    """The person's keys and other columns that one job carries to one target table."""

    target: Node
    keys: Keys = field(default_factory=dict)
    columns: Columns = field(default_factory=set)
    """The columns that may hold the person's data, but have no known value to search for."""
    incomplete_reason: str | None = None
    """Why a search for the keys may not find all of the person's rows."""
    mappings: list[KeyMapping] = field(default_factory=list)
    is_clone: bool = False


class FlowFinder:
    def __init__(self, store: Store, database: Database) -> None:
        self._store, self._database = store, database
        self._copies = cache(self._copied_columns)

    def clones(self, source: Node, keys: Keys) -> Iterator[KeyFlow]:
        edges = self._store.downstream(source, depth=1)
        for target in {each.target for each in edges if not each.job and each.target}:
            with self._database.reading() as session:
                if target.id != source.id and origins.was_cloned_into(session, target.id):
                    yield KeyFlow(
                        target, keys, mappings=[KeyMapping(x, x) for x in keys], is_clone=True
                    )

    def flows(self, source: Node, keys: Keys, others: Columns) -> Iterator[KeyFlow]:
        """The flows out of a table. `others` are its non-key columns with the person's data."""
        clones = {each.target.id: each for each in self.clones(source, keys)}
        by_job: dict[tuple[Node, Node | None], dict[str | None, list[Edge]]] = defaultdict(dict)
        for column in sorted({name for names in keys for name in names} | others, key=str):
            for edge in self._edges(source, column):
                if (
                    edge.target
                    and edge.target.id != source.id
                    and edge.transformation != "indirect"
                ):
                    by_job[edge.target, edge.job].setdefault(column, []).append(edge)
        for (target, job), edges in by_job.items():
            if job or target.id not in clones:
                yield self._flow(source, target, keys, others, edges)
        for each in clones.values():
            each.columns = others
            yield each

    def _edges(self, source: Node, column: str | None) -> list[Edge]:
        try:
            return self._store.downstream(source, column, depth=1)
        except NotFoundError:  # the store has not heard of the column
            return self._store.downstream(source, depth=1)

    def _flow(
        self,
        source: Node,
        target: Node,
        keys: Keys,
        others: Columns,
        edges: dict[str | None, list[Edge]],
    ) -> KeyFlow:
        flow, followed = KeyFlow(target), set[Edge]()
        for names, people in keys.items():
            choices = ([x for x in edges.get(name, ()) if _has_column(x, name)] for name in names)
            for own in product(*choices):
                are_copies = all(map(self._is_copy, own))
                followed.update(own if are_copies and others.isdisjoint(names) else ())
                # A computed column may still have the value, and a long value is no coincidence.
                is_likely = are_copies or all(x.source_column == x.target_column for x in own)
                if sought := {x for x in people if is_likely or any(map(is_distinctive, x))}:
                    named = tuple(str(each.target_column) for each in own)
                    flow.keys = merged(flow.keys, {named: sought})
                    reasons = self._uncertain_reasons(source, target, named, are_copies)
                    flow.mappings.append(KeyMapping(names, named, next(reasons, None)))
        rest = [(name, x) for name, own in edges.items() for x in own if x not in followed]
        flow.columns = {edge.target_column for _, edge in rest}
        flow.incomplete_reason = None if followed else _incomplete_reason(source, others, *rest[0])
        return flow

    def _uncertain_reasons(
        self, source: Node, target: Node, columns: Collection[str], are_copies: bool
    ) -> Iterator[str]:
        for column in columns:
            edges = self._store.upstream(target, column, depth=1)
            feeding = {x.source.name for x in edges if x.source and x.transformation != "indirect"}
            if others := sorted(feeding - {source.name, target.name}):
                yield f"{column} is also filled from {', '.join(others)}"
            elif not are_copies:
                yield f"{column} is not known to be a plain copy"

    def _is_copy(self, edge: Edge) -> bool:
        assert edge.source and edge.target
        source, target = str(edge.source_column).lower(), str(edge.target_column).lower()
        pairs = self._copies(edge.run_id, edge.source, edge.target) if edge.run_id else ()
        # The copy of a struct has copies of its fields.
        return any(
            f"{source}.".startswith(f"{one}.") and target == other + source[len(one) :]
            for one, other in pairs
        )

    def _copied_columns(self, run_id: str, source: Node, target: Node) -> set[tuple[str, str]]:
        """The (source, target) columns that the run's lineage or SQL shows to be plain copies."""
        with self._database.reading() as session:
            origin = origins.of_run(session, run_id, target.id, None)
        if not origin or source.id not in origin.names:
            return set()
        uses = [x for x in column_uses(origin, target.id, source.id) if x.target]
        found = {(each.column, str(each.target)) for each in uses if each.kind == "IDENTITY"}
        if origin.sql:
            read = [(use.table.id, self._as_dataset(use.table)) for use in origin.run.inputs]
            written = [(target.id, self._as_dataset(target))]
            links = parsed_links(origin.sql, origin.dialect, read, written, copies=True)
            own = (each for each in links if each.source_id == source.id)
            found |= {(str(x.source_column).lower(), str(x.target_column).lower()) for x in own}
        return found

    def _as_dataset(self, table: Node) -> Json:
        details = self._store.describe(table)
        names = [{"namespace": each.namespace, "name": each.name} for each in details.names]
        names.append({"namespace": table.namespace, "name": table.name.rpartition("/")[2]})
        fields = [{"name": x.name, "type": x.type} for x in details.columns if "." not in x.name]
        facets = {"symlinks": {"identifiers": names}, "schema": {"fields": fields}}
        return {"namespace": table.namespace, "name": table.name, "facets": facets}


def _has_column(edge: Edge, name: str | None) -> bool:
    """Whether the edge leads from this very column to a known one, and is not masked."""
    is_own = (edge.source_column or "").lower() == str(name).lower()
    return is_own and bool(edge.target_column) and edge.transformation != "masked"


def _incomplete_reason(source: Node, others: Columns, name: str | None, edge: Edge) -> str:
    if not (name and edge.target_column):
        return f"it is built from {source.name}, and no column lineage says with which columns"
    origin = f"its column {edge.target_column} comes from {name} of {source.name}"
    if edge.transformation == "masked":
        return f"{origin}, but is masked, hashed or counted"
    if name not in others:
        return f"{origin}, but not as a plain copy of a whole key"
    return f"{origin}, where no value is known to be this person's alone"
