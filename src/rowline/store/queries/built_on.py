"""Everything that was built on some commits, or on later versions that still carried them."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache

from rowline._core.deadlines import checked
from rowline.store.facts import RunFacts, Version
from rowline.store.queries.analysis import levels
from rowline.store.queries.uses import TableUse
from rowline.store.queries.version_walk import Link, VersionWalk, committed
from rowline.store.records import Edge
from rowline.store.spans import within
from rowline.store.times import FOREVER
from rowline.store.writing.runs import CLOCK_SKEW

_READERS = f"""
    SELECT a.run_id FROM store_spans s CROSS JOIN store_accesses a CROSS JOIN store_runs r
    WHERE s.table_id = :id AND a.name_id = s.name_id AND a.side = 'in' AND {within("a.time", "s")}
        AND r.id = a.run_id AND (r.declared OR r.last_at >= :since)"""
_CHILDREN = "SELECT id FROM store_runs WHERE parent_id IN :ids"
_COMMITS = (
    "SELECT table_id, version FROM store_history WHERE run_id IN :ids OR statement_id IN :ids"
)


class BuiltOn:
    def __init__(self, walk: VersionWalk) -> None:
        self._walk, self._since = walk, FOREVER
        # By table: the versions that carry the commits, each with whether that is certain.
        self._carrying: dict[str, dict[str, bool]] = defaultdict(dict)
        # By table: from when it may carry them in versions that the store does not know.
        self._unversioned: dict[str, int] = {}
        self._links: dict[Link, bool] = {}
        self._changed: dict[str, None] = {}
        self._readers = cache(self._load_readers)

    def start_at(self, table_id: str, version: str) -> None:
        own = self._walk.history(table_id).versions.get(version)
        self._start(table_id, Version(version), own.time if own else 0, True)

    def start_with_run(self, run_id: str) -> bool:
        """Start at the commits of a run and its children. Returns whether the store knows it."""
        walk, run_ids, level = self._walk, set[str](), {run_id}
        while level:
            run_ids |= level
            level = set(walk.session.values(_CHILDREN, ids=level)) - run_ids
        commits = walk.session.rows(_COMMITS, ids=run_ids)
        for table_id, version in (each for each in commits if "+" not in each.version):
            self.start_at(table_id, version)
        walk.load(run_ids)
        for run in (walk.runs[each] for each in run_ids & walk.runs.keys()):
            for target in walk.outputs(run.id):
                for written, certain in self._written(run, target):
                    self._start(
                        target.table_id, written, written.committed_at or run.first_at, certain
                    )
        return bool(commits) or run_id in walk.runs

    def _start(self, table_id: str, version: Version, time: int, certain: bool) -> None:
        self._since = min(self._since, time - CLOCK_SKEW)
        self._mark(table_id, version, time, certain)

    def edges(self, max_depth: int | None) -> list[Edge]:
        """The edges found. Each one's depth is the step at which to rebuild its target."""
        while self._changed:
            del self._changed[table_id := next(iter(self._changed))]
            self._carry_forward(table_id)
            self._follow_readers(table_id)
        pairs = [(link.source_id, link.target_id) for link in self._links if link.source_id]
        steps = levels(pairs)
        found = [(link, steps[link.target_id], sure) for link, sure in self._links.items()]
        return self._walk.edges(
            [each for each in found if max_depth is None or each[1] <= max_depth]
        )

    def _mark(self, table_id: str, written: Version, time: int, certain: bool) -> None:
        carrying, version = self._carrying[table_id], written.version
        if version and (version not in carrying or carrying[version] < certain):
            carrying[version], self._changed[table_id] = certain, None
        is_logged = version in self._walk.history(table_id).versions
        if not is_logged and time < self._unversioned.get(table_id, FOREVER + 1):
            self._unversioned[table_id], self._changed[table_id] = time, None

    def _add(self, link: Link, certain: bool, since: int | None = None) -> None:
        self._links[link] = certain or self._links.get(link, False)
        self._mark(link.target_id, link.written, since or link.time, certain)

    def _carry_forward(self, table_id: str) -> None:
        carrying, history = self._carrying[table_id], self._walk.history(table_id)
        has_begun = False
        for own in checked(history.versions.values()):
            bases = [each for each in own.bases or () if each in carrying]
            for base in bases:
                read = committed(history.versions[base])
                link = Link(table_id, read, own.run_id, table_id, committed(own), own.time)
                self._add(link, carrying[base] and own.is_sure)
            is_later = has_begun or own.time >= self._unversioned.get(table_id, FOREVER)
            if own.bases is None and is_later:
                link = Link(table_id, Version(), own.run_id, table_id, committed(own), own.time)
                self._add(link, False)
            has_begun |= own.version in carrying

    def _load_readers(self, table_id: str) -> set[str]:
        found = set(self._walk.session.values(_READERS, id=table_id, since=self._since))
        self._walk.load(found)
        return found

    def _follow_readers(self, table_id: str) -> None:
        for run in checked([self._walk.runs[each] for each in sorted(self._readers(table_id))]):
            for source, target in self._walk.pairs(run.id):
                for read in source.versions if source.table_id == table_id else ():
                    # What a run keeps of its own target is followed through the log.
                    is_kept = target.table_id == table_id and not read.version
                    if not is_kept and (certain := self._has_read(run, source, read)) is not None:
                        self._add_outputs(run, table_id, read, target, certain)

    def _add_outputs(
        self, run: RunFacts, source_id: str, read: Version, target: TableUse, certain: bool
    ) -> None:
        is_same = source_id == target.table_id
        read = read._replace(basis="commit") if is_same else read
        for written, is_own in self._written(run, target):
            time = written.committed_at or run.last_at
            is_earlier = time < (read.committed_at or 0) and not _is_standing(run)
            if not (is_earlier or (is_same and read.version == written.version)):
                link = Link(source_id, read, run.id, target.table_id, written, time)
                self._add(link, certain and is_own, FOREVER if _is_standing(run) else time)

    def _has_read(self, run: RunFacts, source: TableUse, read: Version) -> bool | None:
        """Whether the run read an affected version: True if surely, False if maybe, None if not."""
        carrying, history = self._carrying[source.table_id], self._walk.history(source.table_id)
        if read.version and read.version in carrying:
            return carrying[read.version] and source.certain
        if read.version in history.versions:
            return None
        start, end = (FOREVER, FOREVER) if _is_standing(run) else (run.first_at, run.last_at)
        start = 0 if run.travels else run.step.reads_from if run.step else start
        seen = list(history.current_between(start - CLOCK_SKEW, end + CLOCK_SKEW))
        is_possible = any(each in carrying or not each for each in seen)
        is_possible |= self._unversioned.get(source.table_id, FOREVER + 1) <= end
        return False if is_possible else None

    def _written(self, run: RunFacts, target: TableUse) -> Iterator[tuple[Version, bool]]:
        """The versions that a run wrote, or may have."""
        versions = self._walk.history(target.table_id).made_by(run.id)
        yield from ((committed(each), each.run_id == run.id) for each in versions)
        if target.versions[0].version or not versions:
            yield target.versions[0], target.certain


def _is_standing(run: RunFacts) -> bool:
    """Declared lineage has no runs, and so stands for whatever reads the table now."""
    return run.declared and not run.step
