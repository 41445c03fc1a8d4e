"""Adds a batch of events. The events and all that is derived from them commit together."""

import zlib
from collections.abc import Collection, Iterable, Sequence

import structlog

from rowline._core.text import hash_key
from rowline.facets.envelope import digest
from rowline.store.alerting import unchecked
from rowline.store.facts import CatalogName, Description, Facts, RunFacts
from rowline.store.horizon import pruned_before
from rowline.store.reading.aspects import DATED_ASPECTS
from rowline.store.reading.event import read_facts
from rowline.store.session import Session, widening
from rowline.store.writing import (
    claims,
    columns,
    commits,
    linking,
    references,
    runs,
    steps,
    versions,
)
from rowline.store.writing.settled import SettledCommits, SettledVersions

_REBUILD_EVENTS = 2_000
_NEXT_EVENTS = """SELECT serial, time, body FROM store_events
    WHERE serial > :last ORDER BY serial LIMIT :most"""
_DERIVED_TABLES = (
    *("names", "claims", "sightings", "spans", "tables", "descriptions", "jobs", "shapes"),
    *("shape_tables", "shape_links", "runs", "accesses", "tokens", "commits", "history"),
    *("schema_changes", "column_spans", "steps", "catalog_names"),
)

log = structlog.get_logger()


class Batch:
    """Events with their facts. Reading them parses SQL, so it is done before the transaction."""

    def __init__(self, events: Sequence[bytes]) -> None:
        self._events = {digest(event).hex(): event for event in events}
        self._facts = {key: read(event) for key, event in self._events.items()}

    def add_to(self, session: Session) -> None:
        """Store and apply the new events. An event whose digest is stored has been applied."""
        query = "SELECT digest FROM store_events WHERE digest IN :ids"
        known = set(session.values(query, ids=self._events))
        new = [key for key in self._events if key not in known]
        rows = ((key, zlib.compress(self._events[key], 1), self._facts[key].time) for key in new)
        session.insert("store_events (digest, body, time)", rows)
        changed = _apply(session, (self._facts[key] for key in new))
        unchecked.note(session, changed, pruned_before(session))


def rebuild(session: Session) -> int:
    """Work everything out again from the events, and return how many there are."""
    horizon = pruned_before(session)
    old_commits = SettledCommits.read(session, horizon)
    old_versions = SettledVersions.read(session, horizon)
    for table in _DERIVED_TABLES:
        session.rows(f"DELETE FROM store_{table}")
    count = last = 0
    while rows := session.rows(_NEXT_EVENTS, last=last, most=_REBUILD_EVENTS):
        facts = [read(zlib.decompress(row.body)) for row in rows]
        _apply(session, facts)
        session.execute_many(
            "UPDATE store_events SET time = :time WHERE serial = :serial",
            [
                {"serial": row.serial, "time": each.time}
                for row, each in zip(rows, facts, strict=True)
                if row.time != each.time
            ],
        )
        count, last = count + len(rows), rows[-1].serial
    old_commits.restore(session)
    old_versions.restore(session)
    entries = linking.entries_of_commits(session, [row["twin_id"] for row in old_commits.rows])
    later = versions.runs_around(session, entries) | versions.runs_that_claim(session, entries)
    versions.update(session, later, horizon)
    return count


def update_tables(session: Session, table_ids: Collection[str]) -> None:
    """Work out again the commits and versions of tables whose names have changed."""
    horizon = pruned_before(session)
    relinked = linking.relink(session, linking.commits_of_tables(session, table_ids), horizon)
    columns.update_spans(session, relinked.altered_tables.union(table_ids))
    versions.update(session, versions.runs_of_tables(session, table_ids), horizon)


def read(event: bytes) -> Facts:
    try:
        return read_facts(event)
    except Exception as error:
        # The event is kept, so a rowline that can read it will, at the next rebuild.
        log.error("event_not_understood", digest=digest(event).hex(), error=type(error).__name__)
        return Facts()


def _apply(session: Session, of_events: Iterable[Facts]) -> set[str]:
    """Returns the twin ids of the commits that are new, or of which more is now known."""
    facts = Facts()
    for each in of_events:
        facts.extend(each)
    horizon = pruned_before(session)
    claims.save_names(session, facts.names)
    session.insert("store_jobs", ((k, *job, job[1].lower()) for k, job in facts.jobs.items()))
    _save_descriptions(session, facts.descriptions)
    new_names = references.save_names(session, facts.catalog_names)

    after, before = _changed_runs(session, facts.runs, new_names)
    streams = linking.continuing_runs(session, before, after, facts.tokens)
    # A run's window can shrink, so the commits that were in it are found before it is saved.
    stale = linking.commits_in_windows(session, before.keys() - streams)
    stale |= linking.commits_by_token(session, before.keys() - after.keys())
    old = [run.id for run in after.values() if run.last_at < horizon and run.id in before]
    settled = SettledVersions.read(session, horizon, old)
    runs.save(session, after.values(), before)
    settled.restore(session)
    session.insert("store_tokens", set(facts.tokens))
    twin_ids, forks = commits.save(session, facts.commits)
    renamed = claims.save(session, facts.claims + forks)

    changed = (after.keys() | before.keys()) - streams
    changed |= linking.descendants(session, changed)
    named = linking.tables_named(session, {name.dataset_id for name in new_names if name.scope})
    stale |= linking.recent_commits(session, [before[each] for each in streams], facts.tokens)
    stale |= linking.commits_of_tables(session, renamed | named)
    stale |= twin_ids
    stale |= linking.commits_in_windows(session, changed)
    stale |= linking.commits_by_token(session, changed)
    relinked = linking.relink(session, stale | linking.rival_commits(session, stale), horizon)
    columns.update_spans(session, relinked.altered_tables)

    claimed = relinked.before | relinked.after | linking.entries_of_runs(session, changed)
    changed |= streams | versions.runs_of_tables(session, renamed)
    changed |= versions.runs_around(session, relinked.before ^ relinked.after)
    versions.update(session, changed | versions.runs_that_claim(session, claimed), horizon)
    return twin_ids | relinked.changed


def _changed_runs(
    session: Session, new_facts: Sequence[RunFacts], new_names: Collection[CatalogName]
) -> tuple[dict[str, RunFacts], dict[str, RunFacts]]:
    """The runs that change, as they become and as they were. A folded step becomes nothing."""
    merged, stored = runs.merge_with_stored(session, new_facts)
    reported = [run for run in merged.values() if run.step]
    steps.save(session, reported)
    referring = runs.load(session, "store_steps", references.referring_runs(session, new_names))
    earlier = (run for run in stored.values() if run.step)
    derived = steps.derive(session, [*reported, *earlier, *referring.values()])
    before = {run.id: run for run in stored.values() if not run.step}
    before |= runs.load(session, "store_runs", derived)
    after = {run.id: run for run in merged.values() if not run.step}
    for run_id, run in derived.items():
        if run == before.get(run_id) and run_id not in merged:
            before.pop(run_id, None)
        elif run:
            after[run_id] = run
    return after, before


def _save_descriptions(session: Session, descriptions: Iterable[tuple[Description, int]]) -> None:
    times: dict[Description, tuple[int, int]] = {}
    sightings = set()
    for each, time in descriptions:
        if each.aspect in DATED_ASPECTS:
            sightings.add((each, time))
        first, last = times.get(each, (time, time))
        times[each] = min(first, time), max(last, time)
    session.insert(
        "store_descriptions",
        (
            (each.subject_id, hash_key(*each[1:]), *each[1:], *period)
            for each, period in times.items()
        ),
        conflict=widening("store_descriptions", "subject_id, id"),
    )
    session.insert("store_sightings", ((hash_key(*each), time) for each, time in sightings))
