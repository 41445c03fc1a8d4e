"""Lineage between versions: what one was built from, and what was built on it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from typing import NamedTuple

from rowline._core.deadlines import checked
from rowline._core.times import from_millis
from rowline.store.facts import RunFacts, Version, version_key
from rowline.store.queries import nodes, uses
from rowline.store.queries.origins import has_sources
from rowline.store.queries.uses import TableUse, shown_basis
from rowline.store.queries.version_history import StoredVersion, VersionHistory
from rowline.store.queries.walk import edge_order
from rowline.store.records import Edge
from rowline.store.session import Session
from rowline.store.spans import within
from rowline.store.writing import runs

_REPORTERS = f"""SELECT a.run_id FROM store_spans s CROSS JOIN store_accesses a
    WHERE s.table_id = :id AND a.name_id = s.name_id AND a.version_key = :key
        AND a.side = 'out' AND a.version = :version AND {within("a.time", "s")}"""


class Link(NamedTuple):
    """An edge, before its tables and its job are loaded."""

    source_id: str | None
    read: Version
    run_id: str | None
    target_id: str
    written: Version
    time: int


class VersionWalk:
    """What the walks in both directions need, each part loaded once."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.history = cache(lambda table_id: VersionHistory(session, table_id))
        self.runs: dict[str, RunFacts] = {}
        self._uses: dict[tuple[str, str], dict[str, TableUse]] = defaultdict(dict)

    def load(self, run_ids: Iterable[str | None]) -> None:
        if new := {each for each in run_ids if each and each not in self.runs}:
            self.runs |= runs.load(self.session, "store_runs", new)
            self._uses |= uses.load(self.session, new)

    def pairs(self, run_id: str) -> Iterator[tuple[TableUse, TableUse]]:
        """Each input of a loaded run, with each output that it feeds."""
        run = self.runs[run_id]
        linked = {(each.source_id, each.target_id) for each in run.links}
        for target in self.outputs(run_id):
            for source in self._uses[run_id, "in"].values():
                is_linked = (source.name_id, target.name_id) in linked
                if is_linked or not run.outputs[target.name_id].lists_sources:
                    yield source, target

    def outputs(self, run_id: str) -> list[TableUse]:
        found = self._uses[run_id, "out"].values()
        return [each for each in found if each.versions[0].basis != "unwritten"]

    def edges(self, links: Collection[tuple[Link, int, bool]]) -> list[Edge]:
        """Each link comes with its depth, and with whether it is certain."""
        self.load(link.run_id for link, _, _ in links)
        table_ids = {x for link, _, _ in links for x in (link.source_id, link.target_id) if x}
        job_ids = {run.job_id for run in self.runs.values() if run.job_id}
        known = nodes.load(self.session, table_ids, job_ids)
        found = []
        for link, depth, certain in checked(links):
            run = self.runs.get(link.run_id or "")
            edge = Edge(
                depth=depth,
                source=known.get(link.source_id or ""),
                source_version=link.read.version,
                source_version_basis=shown_basis(link.read),
                job=known.get(run.job_id or "") if run else None,
                target=known[link.target_id],
                target_version=link.written.version,
                target_version_basis=shown_basis(link.written),
                certain=certain,
                run_id=None if run and run.declared else link.run_id,
                run_state=run.state if run else None,
                seen_at=from_millis(link.time),
            )
            found.append(edge)
        return sorted(found, key=lambda x: (*edge_order(x)[:2], x.seen_at, edge_order(x)))


def committed(version: StoredVersion) -> Version:
    return Version(version.version, "commit", version.time)


def built_from(walk: VersionWalk, table_id: str, version: str, max_depth: int | None) -> list[Edge]:
    """An edge for each source of each commit whose rows may still be in the version."""
    found: dict[Link, tuple[int, bool]] = {}
    seen: set[tuple[str, str, bool]] = set()
    level, depth = [(table_id, version, True)], 0
    while level and depth != max_depth:
        depth += 1
        links = [each for start in level for each in _sources(walk, *start, seen)]
        level = []
        for link, certain in links:
            known = found.get(link)
            found[link] = known if known and known[1] >= certain else (depth, certain)
            if link.source_id and link.read.version:
                level.append((link.source_id, link.read.version, certain))
    return walk.edges([(link, *marks) for link, marks in found.items()])


def _sources(
    walk: VersionWalk, table_id: str, version: str, certain: bool, seen: set[tuple[str, str, bool]]
) -> Iterator[tuple[Link, bool]]:
    history, kept = walk.history(table_id), []
    pending = [(version, certain)]
    while pending:
        version, certain = pending.pop()
        if not {(table_id, version, certain), (table_id, version, True)} & seen:
            seen.add((table_id, version, certain))
            kept.append((version, own := history.versions.get(version), certain))
            pending += [(base, certain and own.is_sure) for base in own.bases or ()] if own else ()
    walk.load(own.run_id for _, own, _ in kept if own)
    is_derived = bool(kept) and has_sources(walk.session, table_id)
    for version, own, certain in checked(kept):
        run_ids = [own.run_id] if own and own.run_id in walk.runs else []
        if not run_ids and is_derived and (not own or own.adds_values):
            given = {"id": table_id, "key": version_key(version), "version": version}
            walk.load(run_ids := walk.session.values(_REPORTERS, **given))
        written = committed(own) if own else Version(version, "reported")
        for run_id in filter(None, run_ids) if not own or own.adds_values else ():
            time = own.time if own else walk.runs[run_id].last_at
            for source, target in (x for x in walk.pairs(run_id) if x[1].table_id == table_id):
                for read in uses.feeding_versions(source, target._replace(versions=(written,))):
                    link = Link(source.table_id, read, run_id, table_id, written, time)
                    # Its own earlier rows are followed through the log.
                    if source.table_id != table_id or read.version:
                        yield link, certain and source.certain
        is_lost = not own or own.bases is None or (own.adds_values and not run_ids)
        if is_derived and is_lost:
            time = own.time if own else max((walk.runs[x].last_at for x in run_ids if x), default=0)
            yield Link(None, Version(), None, table_id, written, time), False
