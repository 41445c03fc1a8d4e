"""Loads tables and jobs by id, with what their facets say about them."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

import msgspec

from rowline._core.text import hash_key
from rowline._core.times import from_millis
from rowline.store.queries import columns
from rowline.store.queries.columns import ColumnKey, ColumnNames
from rowline.store.reading.aspects import DATED_ASPECTS, SCHEMA_ASPECTS
from rowline.store.reading.event import DECLARED_ORIGIN
from rowline.store.records import Column, Details, Name, Node
from rowline.store.session import Session
from rowline.store.times import BEGINNING, FOREVER

_NODE_ASPECTS = ("type", "format", "owners")
_KINDS = {kind.upper(): kind for kind in ("view", "file", "topic", "model", "dashboard")}
_DESCRIPTIONS = """
    SELECT s.table_id AS node_id, d.subject_id, d.aspect, d.origin, d.value, d.last_at,
        s.since, s.until
    FROM store_spans s CROSS JOIN store_descriptions d
    WHERE s.table_id IN :ids AND d.subject_id = s.name_id AND d.aspect || '' IN :aspects
        AND CASE WHEN d.origin = :declared THEN s.until = :forever
            ELSE d.first_at < s.until AND d.last_at >= s.since END
    UNION ALL SELECT subject_id, subject_id, aspect, origin, value, last_at, first_at, :forever
    FROM store_descriptions d WHERE subject_id IN :jobs AND d.aspect || '' IN :aspects"""
_LAST_SIGHTING = """SELECT max(time) FROM store_sightings
    WHERE claim_id = :id AND time BETWEEN :since AND :time"""


class LatestFacets:
    """Each producer's latest value for some aspects of some tables and jobs, now or at a time."""

    def __init__(
        self,
        session: Session,
        tables: Collection[str],
        jobs: Collection[str],
        aspects: Collection[str],
        as_of: int | None = None,
    ) -> None:
        given = {"aspects": aspects, "declared": DECLARED_ORIGIN, "forever": FOREVER}
        rows = session.rows(_DESCRIPTIONS, ids=tables, jobs=jobs, **given)
        self._latest: dict[tuple[str, str], dict[str, tuple[int, str]]] = defaultdict(dict)
        for row in rows:
            time = min(row.last_at, row.until - 1, FOREVER if as_of is None else as_of)
            if time < row.last_at and row.aspect in DATED_ASPECTS:
                key = hash_key(row.subject_id, row.aspect, row.origin, row.value)
                since = BEGINNING if row.origin == DECLARED_ORIGIN else row.since
                [time] = session.values(_LAST_SIGHTING, id=key, since=since, time=time)
            if time is not None:
                values = self._latest[row.node_id, row.aspect]
                reported = time, row.value
                values[row.origin] = max(values.get(row.origin, reported), reported)

    def all_values(self, node_id: str, aspect: str) -> list[tuple[int, Any]]:
        values = self._latest.get((node_id, aspect), {})
        return [(time, msgspec.json.decode(value)) for time, value in sorted(values.values())]

    def value(self, node_id: str, aspect: str) -> Any:
        """The value that the user declared, or else the latest one that is not empty."""
        values = self._latest.get((node_id, aspect), {})
        ranked = sorted(values, key=lambda origin: (origin == DECLARED_ORIGIN, values[origin]))
        return next(filter(None, (msgspec.json.decode(values[o][1]) for o in ranked[::-1])), None)

    def schema(self, table_id: str) -> list[Any]:
        """The name, type and description of each column, from the most trusted source."""
        return next(filter(None, (self.value(table_id, each) for each in SCHEMA_ASPECTS)), [])

    def owners(self, node_id: str) -> tuple[str, ...]:
        return tuple(
            sorted({each for _, names in self.all_values(node_id, "owners") for each in names})
        )

    def tags(self, node_id: str, names: ColumnNames) -> dict[ColumnKey | None, set[str]]:
        """The tags by column. Those of the whole table or job are under None."""
        found = defaultdict(set)
        for time, tags in self.all_values(node_id, "tags"):
            for name, value, column in tags:
                key = names.key(node_id, column, time) if column else None
                found[key].add(name if value in (None, "true") else f"{name}={value}")
        return found


def load(session: Session, tables: Collection[str], jobs: Collection[str] = ()) -> dict[str, Node]:
    facets = LatestFacets(session, tables, jobs, _NODE_ASPECTS)
    query = """SELECT id, namespace, name, path, dropped_at, 0 FROM store_tables WHERE id IN :tables
        UNION ALL SELECT id, namespace, name, NULL, NULL, 1 FROM store_jobs WHERE id IN :jobs"""
    rows = session.rows(query, tables=tables, jobs=jobs)
    return {
        node_id: Node(
            id=node_id,
            kind="job" if is_job else _kind(facets.value(node_id, "type"), namespace),
            namespace=namespace,
            name=name,
            path=path,
            format=facets.value(node_id, "format"),
            owners=facets.owners(node_id),
            dropped_at=None if dropped_at is None else from_millis(dropped_at),
        )
        for node_id, namespace, name, path, dropped_at, is_job in rows
    }


def _kind(reported: str | None, namespace: str) -> str:
    return _KINDS.get(reported or "", "topic" if namespace.startswith("kafka://") else "table")


def ordered(nodes: Iterable[Node]) -> list[Node]:
    return sorted(nodes, key=lambda node: (node.name, node.namespace, node.id))


def details(session: Session, node: Node, as_of: int | None = None) -> Details:
    jobs = [node.id] if node.kind == "job" else []
    facets = LatestFacets(session, [node.id], jobs, DATED_ASPECTS, as_of)
    names = ColumnNames(session, [node.id])
    tags = facets.tags(node.id, names)
    time = FOREVER - 1 if as_of is None else as_of
    schema = facets.schema(node.id)
    fields = {
        names.key(node.id, name, time).folded(): (name, kind, text) for name, kind, text in schema
    }
    # dbt documents columns that have no description in the table's own log.
    for aspect in SCHEMA_ASPECTS:
        for reported_at, other in facets.all_values(node.id, aspect):
            for name, _, text in other:
                key = names.key(node.id, name, reported_at).folded()
                if key in fields and text and not fields[key][2]:
                    fields[key] = (*fields[key][:2], text)
    if not schema:
        mentioned = {*columns.linked(session, node.id, names, as_of), *filter(None, tags)}
        for key in sorted(mentioned, key=str):
            if not key.was_dropped_by(time):
                fields.setdefault(key.folded(), (key.name, None, None))
    by_column: dict[ColumnKey, set[str]] = defaultdict(set)
    for key in filter(None, tags):
        by_column[key.folded()] |= tags[key]
    return Details(
        node=node,
        description=facets.value(node.id, "description"),
        tags=tuple(sorted(tags.get(None, ()))),
        names=names_of(session, node.id),
        columns=tuple(
            Column(name=name, type=kind, description=text, tags=tuple(sorted(by_column[key])))
            for key, (name, kind, text) in fields.items()
        ),
    )


def name_in_catalog(session: Session, table_id: str) -> tuple[str, ...] | None:
    """Its catalog, database and name, if all the engines that gave these agree."""
    query = """SELECT DISTINCT c.catalog_name, c.database_name, c.table_name
        FROM store_spans s CROSS JOIN store_catalog_names c CROSS JOIN store_spans own
        WHERE s.table_id = :id AND c.dataset_id = s.name_id AND c.catalog_name <> ''
            AND own.name_id = c.name_id AND own.table_id = :id AND own.until = :forever"""
    rows = session.rows(query, id=table_id, forever=FOREVER)
    # Spark reports a write to a branch under the name DATABASE.TABLE.branch_NAME.
    found = [row for row in rows if not row.table_name.startswith("branch_")]
    return tuple(found[0]) if len(found) == 1 else None


def names_of(session: Session, table_id: str) -> tuple[Name, ...]:
    query = """
        SELECT n.namespace, n.name, max(s.until) FROM store_spans s CROSS JOIN store_names n
        WHERE s.table_id = :id AND n.id = s.name_id AND s.since < :forever - 1
        GROUP BY n.namespace, n.name ORDER BY 3 DESC, 2, 1"""
    return tuple(
        Name(namespace=namespace, name=name, current=until >= FOREVER - 1)
        for namespace, name, until in session.rows(query, id=table_id, forever=FOREVER)
    )
