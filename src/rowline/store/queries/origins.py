"""What a commit was made from: its run's inputs, and the SQL and column lineage in its events."""

import json
import zlib
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from rowline._core.times import to_millis
from rowline.facets.events import Json
from rowline.facets.fields import part, parts, text
from rowline.store.facts import RunFacts, version_key
from rowline.store.queries import history, nodes
from rowline.store.records import Name, Run
from rowline.store.session import Session
from rowline.store.writing import runs

_AUTHOR = """SELECT coalesce(statement_id, run_id) FROM store_history
    WHERE table_id = :table AND version_key = :key AND version = :version AND time = :time"""
_FOLDED = """SELECT facts FROM store_steps WHERE parent_id = :parent AND folded_into = :id
    AND last_at BETWEEN :first AND :last"""
_HAS_SOURCES = """SELECT 1 FROM store_spans s
    CROSS JOIN store_shape_tables o CROSS JOIN store_shape_tables i
    WHERE s.table_id = :id AND o.name_id = s.name_id AND o.side = 'out'
        AND i.shape_id = o.shape_id AND i.side = 'in'
        AND NOT EXISTS (SELECT 1 FROM store_spans WHERE name_id = i.name_id AND table_id = :id)
    LIMIT 1"""
MAX_POSSIBLE_VERSIONS = 16
_NEWEST = f"""SELECT table_version, time, format FROM store_history
    WHERE table_id = :id AND table_version IS NOT NULL AND time <= :until
    ORDER BY time DESC, place DESC, id DESC LIMIT {MAX_POSSIBLE_VERSIONS + 1}"""


class CommitOrigin(NamedTuple):
    run: Run
    names: dict[str, tuple[Name, ...]]
    """The names of each table that the run used, by its id."""
    sql: str | None
    dialect: str | None
    outputs: list[Json]
    """The datasets in its events that have column lineage."""
    verb: str | None
    """The statement's verb, such as INSERT, if the run is a Spark statement."""
    possible_versions: dict[str, list[str]]
    """Oldest first, by the id of each input whose version is not known but is one of a few."""


def has_sources(session: Session, table_id: str) -> bool:
    """Whether any job is reported to write the table from another."""
    return bool(session.rows(_HAS_SOURCES, id=table_id))


def was_cloned_into(session: Session, table_id: str) -> bool:
    query = "SELECT 1 FROM store_history WHERE table_id = :id AND operation = 'CLONE' LIMIT 1"
    return bool(session.rows(query, id=table_id))


def origin(
    session: Session, table_id: str, version: str, committed_at: datetime
) -> CommitOrigin | None:
    """The run that made a commit, or None if the store lacks either of them.

    The time is needed because a table that is created again reuses its version numbers.
    """
    commit = {"version": version, "key": version_key(version), "time": to_millis(committed_at)}
    run_id = next(iter(session.values(_AUTHOR, table=table_id, **commit)), None)
    return of_run(session, run_id, table_id, committed_at) if run_id else None


def of_run(
    session: Session, run_id: str, table_id: str, committed_at: datetime | None
) -> CommitOrigin | None:
    """What a run read, with its SQL. `possible_versions` is empty without `committed_at`."""
    if not (run := history.run(session, run_id)):
        return None
    facts = runs.load(session, "store_runs", [run.id])[run.id]
    events = list(_events(session, facts))
    own = (event for event in events if event["run"]["runId"].lower() == run.id)
    sql = next((x for e in own if text(x := part(e, "job", "facets", "sql"), "query")), {})
    outputs = (each for event in events for each in parts(event, "outputs"))
    table_ids = {table_id, *(use.table.id for use in run.inputs)}
    unsure = {use.table.id for use in run.inputs if not use.version} - {table_id}
    possible = {
        x: _possible_versions(session, facts, x, to_millis(committed_at))
        for x in unsure
        if committed_at
    }
    return CommitOrigin(
        run,
        {each: nodes.names_of(session, each) for each in table_ids},
        text(sql, "query"),
        text(sql, "dialect") or ("spark" if facts.step else None),
        [each for each in outputs if part(each, "facets", "columnLineage")],
        facts.step.verb if facts.step else None,
        {key: versions for key, versions in sorted(possible.items()) if versions},
    )


def _possible_versions(session: Session, run: RunFacts, table_id: str, until: int) -> list[str]:
    """The table's versions between the run's start and its commit, or none if not known."""
    step = run.step
    if run.is_imported or run.travels or (step.streams if step else run.started_at is None):
        return []
    begins = cached_from = step.reads_from if step else run.first_at
    if step:
        # Spark may keep an Iceberg table in its cache for as long as the application runs.
        application = runs.load(session, "store_runs", [run.parent_id or ""]).values()
        cached_from = min([begins, *(each.first_at for each in application)])
    found: dict[str, None] = {}
    newest = session.rows(_NEWEST, id=table_id, until=until + runs.CLOCK_SKEW)
    for count, row in enumerate(newest, 1):
        if count > MAX_POSSIBLE_VERSIONS or not row.table_version:
            return []
        found[row.table_version] = None
        if row.time < (cached_from if row.format == "iceberg" else begins) - runs.CLOCK_SKEW:
            break
    return list(reversed(found))


def _events(session: Session, run: RunFacts) -> Iterator[Json]:
    """The run's first and last events and those of its steps, newest first, found by time."""
    steps = [run]
    if run.step and run.parent_id:
        period = {"first": run.first_at, "last": run.last_at}
        folded = session.values(_FOLDED, parent=run.parent_id, id=run.id, **period)
        steps += map(runs.decode_run, folded)
    times = {time for each in steps for time in (each.first_at, each.last_at)}
    times.update(access.time for access in run.outputs.values())
    ids = {each.id for each in steps}
    query = "SELECT body FROM store_events WHERE time IN :times ORDER BY time DESC, digest"
    for body in session.values(query, times=times):
        event = json.loads(zlib.decompress(body), parse_int=float)
        if (text(part(event, "run"), "runId") or "").lower() in ids:
            yield event
