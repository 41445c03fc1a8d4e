"""Tells which edges have ended.

An edge has ended when its job has completed a run without it, more than a wait after the last run
with it. The wait is longer if the job had left the edge out before, since it may come back again.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from rowline._core.times import DAY
from rowline.facets.column_link import ColumnLink
from rowline.store.facts import RunFacts
from rowline.store.queries.columns import ColumnKey, ColumnNames
from rowline.store.queries.hops import lacks_column_lineage
from rowline.store.queries.uses import TableUse
from rowline.store.session import Session
from rowline.store.times import BEGINNING, FOREVER
from rowline.store.writing.runs import load_links

_WAIT = 8 * DAY
"""Long enough for an input that is read once a week."""
_WAIT_IF_LEFT_OUT_BEFORE = 35 * DAY
"""Long enough for an input that is read once a month."""
PAUSE_RESOLUTION = 16 * DAY
"""A pause that is shorter than this is less than half the wait, so its length does not matter."""

_COMPLETED = """SELECT r.completed_at FROM store_runs r
    WHERE r.shape_id = s.id AND r.completed_at IS NOT NULL AND r.completed_at < :before
    ORDER BY r.completed_at"""
_LAST_COMPLETED = f"""SELECT s.job_id, max(({_COMPLETED} DESC LIMIT 1))
    FROM store_shapes s WHERE s.job_id IN :ids GROUP BY s.job_id"""
_SHAPES = f"""
    SELECT s.id, s.job_id, coalesce((
            SELECT first_at FROM store_pruned_runs
            WHERE shape_id = s.id AND moment = 'completed' AND first_at < ({_COMPLETED} LIMIT 1)
        ), ({_COMPLETED} LIMIT 1)), ({_COMPLETED} DESC LIMIT 1), (
        SELECT r.last_at FROM store_runs r
        WHERE r.shape_id = s.id AND r.first_at < :before AND NOT r.declared
        ORDER BY r.first_at DESC, r.id DESC LIMIT 1)
    FROM store_shapes s WHERE s.job_id IN :ids"""
_DATASETS = "SELECT shape_id, side, name_id, listed FROM store_shape_tables WHERE shape_id IN :ids"
_ALIASES = """SELECT DISTINCT a.name_id, b.name_id FROM store_spans a CROSS JOIN store_spans b
    WHERE a.name_id IN :ids AND b.table_id = a.table_id"""
# Only a pause of weeks matters, so each day's first and last run stand for all of that day's.
_STARTS = f"""SELECT min(first_at), max(first_at) FROM store_runs
    WHERE shape_id IN :ids AND first_at < :before GROUP BY first_at / {DAY}
    UNION ALL SELECT first_at, last_at FROM store_pruned_runs
    WHERE shape_id IN :ids AND moment = 'began'"""


class ReportedFlow(NamedTuple):
    """What an edge says that its job does. None stands for any table, column or transformation."""

    job_id: str
    source: TableUse | None
    source_column: ColumnKey | None
    target: TableUse | None
    target_column: ColumnKey | None
    transformation: str | None


class _Link(NamedTuple):
    source_column: ColumnKey
    target_column: ColumnKey | None
    transformation: str | None


class _ColumnLineage(NamedTuple):
    """One shape's links from one table to another, by the top-level column that they read."""

    links: dict[str, list[_Link]]
    is_listed: bool
    is_complete: bool


@dataclass(eq=False)
class _Shape:
    """The runs of a job that have the same inputs, outputs and column lineage."""

    id: str
    job_id: str
    first_completed_at: int
    last_completed_at: int
    last_seen_at: int
    inputs: set[str] = field(default_factory=set)
    outputs: dict[str, bool] = field(default_factory=dict)  # whether it lists its own sources
    links: dict[tuple[str, str], list[ColumnLink]] = field(default_factory=dict)


class _Uses(NamedTuple):
    """The shapes that have a flow, and when the last of their runs was seen."""

    shape_ids: frozenset[str]
    last_at: int
    possible: set[_Shape]  # also those that do not say


def have_ended(
    session: Session,
    edges: Collection[tuple[ReportedFlow, RunFacts]],
    names: ColumnNames,
    as_of: int | None,
) -> list[bool]:
    """For each flow, with the run that reported it, whether it had ended by then."""
    before = FOREVER if as_of is None else as_of + 1
    job_ids = {flow.job_id for flow, _ in edges}
    last_completed = dict(session.rows(_LAST_COMPLETED, ids=job_ids, before=before))

    def is_old(flow: ReportedFlow, run: RunFacts) -> bool:
        latest = last_completed.get(flow.job_id)
        return not run.declared and latest is not None and latest - run.last_at > _WAIT

    # Nearly every edge is from a recent run of its job, and needs no closer look.
    if not (old := [edge for edge in edges if is_old(*edge)]):
        return [False] * len(edges)
    history = _JobHistory(session, old, names, before)
    return [is_old(*edge) and history.has_ended(*edge) for edge in edges]


class _JobHistory:
    """All the shapes of some edges' jobs."""

    def __init__(
        self,
        session: Session,
        edges: Collection[tuple[ReportedFlow, RunFacts]],
        names: ColumnNames,
        before: int,
    ) -> None:
        self._session, self._names, self._before = session, names, before
        runs = {run.id: run for _, run in edges}.values()
        name_ids = {name_id for run in runs for name_id in (*run.inputs, *run.outputs)}
        self._aliases: dict[str, set[str]] = defaultdict(set)
        for name_id, alias in session.rows(_ALIASES, ids=name_ids):
            self._aliases[name_id].add(alias)
        self._readers: dict[tuple[str, str], list[_Shape]] = defaultdict(list)
        # These two list the shapes by job and output, and all of a job's under the output None.
        self._oldest_first: dict[tuple[str, str | None], list[_Shape]] = defaultdict(list)
        self._newest_first: dict[tuple[str, str | None], list[_Shape]] = defaultdict(list)
        shapes = _load_shapes(session, [flow for flow, _ in edges], before)
        for shape in sorted(shapes, key=lambda each: each.first_completed_at):
            for name_id in shape.inputs:
                self._readers[shape.job_id, name_id].append(shape)
            for output in (None, *shape.outputs):
                self._oldest_first[shape.job_id, output].append(shape)
        for key, listed in self._oldest_first.items():
            self._newest_first[key] = sorted(listed, key=lambda each: -each.last_completed_at)
        self._uses: dict[tuple[object, ...], _Uses] = {}
        self._lineage: dict[tuple[str, str, str], _ColumnLineage] = {}
        self._pauses: dict[frozenset[str], int] = {}

    def has_ended(self, flow: ReportedFlow, run: RunFacts) -> bool:
        uses = self._uses_of(flow)
        last_use = max(run.last_at, uses.last_at)

        def first_without(listed: list[_Shape]) -> _Shape | None:
            # A run that names no input at all has not said what it read.
            told = (each for each in listed if each.inputs or not flow.source)
            return next((each for each in told if each not in uses.possible), None)

        # One job name can cover unrelated statements, so only runs with an output in common count.
        outputs = {alias for name_id in run.outputs for alias in self._aliases[name_id]}
        keys = [(flow.job_id, output) for output in (outputs if flow.target else [None])]
        newest = filter(None, (first_without(self._newest_first[key]) for key in keys))
        oldest = filter(None, (first_without(self._oldest_first[key]) for key in keys))
        absence = max((shape.last_completed_at for shape in newest), default=last_use) - last_use
        if all(shape.first_completed_at >= last_use for shape in oldest):
            return absence > _WAIT
        return absence > _WAIT_IF_LEFT_OUT_BEFORE and absence > 2 * self._longest_pause(uses)

    def _longest_pause(self, uses: _Uses) -> int:
        if uses.shape_ids not in self._pauses:
            days = self._session.rows(_STARTS, ids=uses.shape_ids, before=self._before)
            starts = sorted(time for day in days for time in day)
            self._pauses[uses.shape_ids] = max((b - a for a, b in pairwise(starts)), default=0)
        return self._pauses[uses.shape_ids]

    def _uses_of(self, flow: ReportedFlow) -> _Uses:
        source, target = (end and end.name_id for end in (flow.source, flow.target))
        key = source, target, flow._replace(source=None, target=None)
        if key not in self._uses:
            sides = [
                [shapes[flow.job_id, alias] for alias in self._aliases[name_id]]
                for shapes, name_id in ((self._readers, source), (self._oldest_first, target))
                if name_id
            ]
            # A job that writes a new folder each day has many readers of its input, and one writer.
            fewest = min(sides, key=lambda lists: sum(map(len, lists)))
            found = {shape: self._has(shape, flow) for listed in fewest for shape in listed}
            certain = [shape for shape, has in found.items() if has]
            self._uses[key] = _Uses(
                frozenset(shape.id for shape in certain),
                max((shape.last_seen_at for shape in certain), default=BEGINNING),
                {shape for shape, has in found.items() if has is not False},
            )
        return self._uses[key]

    def _has(self, shape: _Shape, flow: ReportedFlow) -> bool | None:
        """Whether a shape that names one end of the flow has the flow. None if it does not say."""
        if not (flow.source and flow.target):
            return True
        read = self._aliases[flow.source.name_id] & shape.inputs
        written = self._aliases[flow.target.name_id] & shape.outputs.keys()
        if not (read and written):
            return False
        key = shape.id, flow.source.name_id, flow.target.name_id
        if key not in self._lineage:
            links = [x for a in read for b in written for x in shape.links.get((a, b), ())]
            self._lineage[key] = self._column_lineage(links, flow.source, flow.target, shape)
        lineage = self._lineage[key]
        if not lineage.is_listed and all(shape.outputs[name_id] for name_id in written):
            return False
        if not (flow.source_column or flow.target_column):
            return True
        if flow.source_column:
            candidates: Iterable[_Link] = lineage.links.get(flow.source_column.top_level, ())
        else:
            candidates = (link for links in lineage.links.values() for link in links)
        if any(_carries(link, flow) for link in candidates):
            return True
        if lineage.is_complete:
            return False
        # A flow that came from a run with no column lineage says no more than this shape does.
        return None if flow.transformation or (flow.source_column and flow.target_column) else True

    def _column_lineage(
        self, links: list[ColumnLink], source: TableUse, target: TableUse, shape: _Shape
    ) -> _ColumnLineage:
        def key(table: TableUse, name: str) -> ColumnKey:
            return self._names.key(table.table_id, name, shape.last_seen_at)

        by_column = defaultdict(list)
        for link in links:
            if link.source_column:
                read = key(source, link.source_column)
                written = key(target, link.target_column) if link.target_column else None
                by_column[read.top_level].append(_Link(read, written, link.transformation))
        return _ColumnLineage(by_column, bool(links), not lacks_column_lineage(links))


def _carries(link: _Link, flow: ReportedFlow) -> bool:
    columns = (link.source_column, flow.source_column), (link.target_column, flow.target_column)
    transformations = {link.transformation, flow.transformation} - {None}
    return len(transformations) < 2 and all(a.overlaps(b) for a, b in columns if a and b)


def _load_shapes(
    session: Session, flows: Collection[ReportedFlow], before: int
) -> Collection[_Shape]:
    shapes = {}
    rows = session.rows(_SHAPES, ids={flow.job_id for flow in flows}, before=before)
    for shape_id, job_id, first, last, seen_at in rows:
        if seen_at is not None:
            # A shape whose runs all failed or still run never shows that an edge is left out.
            oldest, newest = (FOREVER, BEGINNING) if last is None else (first, last)
            shapes[shape_id] = _Shape(shape_id, job_id, oldest, newest, seen_at)
    for shape_id, side, name_id, listed in session.rows(_DATASETS, ids=shapes):
        if side == "in":
            shapes[shape_id].inputs.add(name_id)
        else:
            shapes[shape_id].outputs[name_id] = bool(listed)
    by_column = any(flow.source_column or flow.target_column for flow in flows)
    wanted = [key for key, shape in shapes.items() if by_column or any(shape.outputs.values())]
    for shape_id, links in load_links(session, wanted).items():
        for link in links:
            shapes[shape_id].links.setdefault((link.source_id, link.target_id), []).append(link)
    return shapes.values()
