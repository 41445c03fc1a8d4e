"""Finds the commits whose run or table a batch may have changed, and rewrites their history rows.

The functions that find commits return their twin ids.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from rowline._core.text import hash_key
from rowline.store.facts import CommitFacts, RunFacts, RunToken, version_key
from rowline.store.session import Session
from rowline.store.spans import span_at, within
from rowline.store.times import DECLARED_AT
from rowline.store.writing import commits
from rowline.store.writing.attribution import Attribution, CandidateRuns, by_stamp_alone
from rowline.store.writing.operations import fits, may_use_unnamed
from rowline.store.writing.runs import WINDOW_SIZES, decode_run, only_progressed, with_ancestors
from rowline.store.writing.settled import SettledCommits
from rowline.store.writing.version_rules import LogEntry
from rowline.store.writing.versions import ENTRY_COLUMNS

_CHUNK = 2_000
MAX_UNENDED_CANDIDATES = 16

# CROSS JOIN keeps to this order, which is the one that has indexes. DISTINCT keeps a subquery
# whole, so that PostgreSQL uses all its columns to search the next table.
_WINDOWS = f"""
    SELECT DISTINCT other.name_id, a.opens, a.closes FROM store_accesses a
    CROSS JOIN store_spans own CROSS JOIN store_spans other
    WHERE a.run_id IN :ids AND a.side = 'out' AND {span_at("own", "a.name_id", "a.time")}
        AND other.table_id = own.table_id"""
_IN_WINDOWS = f"""SELECT c.twin_id FROM ({_WINDOWS}) a CROSS JOIN store_commits c
    WHERE c.anchor_id = a.name_id AND c.time BETWEEN a.opens AND a.closes"""
_IN_VERB_WINDOWS = """
    SELECT c.twin_id FROM store_accesses a CROSS JOIN store_commits c
    WHERE a.run_id IN :ids AND a.side = 'verb' AND c.operation_token = a.name_id
        AND c.time BETWEEN a.opens AND a.closes"""


def _by_version(condition: str = "TRUE") -> str:
    return f"""SELECT c.twin_id FROM (
            SELECT DISTINCT other.name_id, t.token FROM store_tokens t
            CROSS JOIN store_spans own CROSS JOIN store_spans other
            WHERE t.run_id IN :ids AND {condition} AND {span_at("own", "t.name_id", "t.time")}
                AND other.table_id = own.table_id
        ) t CROSS JOIN store_commits c
        WHERE c.anchor_id = t.name_id AND c.version_token = t.token"""


_BY_VERSION = _by_version()
_BY_GIVEN_VERSION = _by_version("t.name_id IN :names AND t.token IN :tokens")
_OWN_SPAN = span_at("own", "c.anchor_id", "c.time")
_REACHES = " UNION ALL ".join(f"SELECT {reach} AS reach" for reach in WINDOW_SIZES)
_UNDER_EACH_NAME = f"""
    SELECT DISTINCT c.*, other.name_id, other.since, other.until FROM (
        SELECT DISTINCT c.twin_id, c.time, c.version_token, own.table_id
        FROM store_commits c CROSS JOIN store_spans own WHERE c.twin_id IN :ids AND {_OWN_SPAN}
    ) c CROSS JOIN store_spans other WHERE other.table_id = c.table_id AND EXISTS (
        SELECT 1 FROM store_shape_tables WHERE name_id = other.name_id AND side = 'out')"""
_IN_REACH = (
    "a.reach = c.reach AND a.closes BETWEEN c.time AND c.time + c.reach AND a.opens <= c.time"
)
_ALL_WRITERS = f"""
    SELECT c.twin_id, c.table_id, a.run_id, a.opens, a.unended
    FROM (SELECT DISTINCT * FROM ({_UNDER_EACH_NAME}) c CROSS JOIN ({_REACHES}) class) c
    CROSS JOIN store_accesses a
    WHERE a.name_id = c.name_id AND {_IN_REACH} AND {within("a.time + 0", "c")}"""
# A job in a crash loop leaves any number of runs that never end. The latest few are enough to
# make a commit ambiguous.
_WRITERS = f"""
    SELECT twin_id, table_id, run_id FROM (
        SELECT *, dense_rank() OVER (
            PARTITION BY twin_id, table_id, unended ORDER BY opens DESC, run_id) AS place
        FROM ({_ALL_WRITERS}) writers
    ) ranked WHERE NOT unended OR place <= {MAX_UNENDED_CANDIDATES}"""
_NAMELESS_WRITERS = f"""
    SELECT c.twin_id, c.table_id, a.run_id FROM (
        SELECT DISTINCT c.twin_id, c.time, c.operation_token, own.table_id, class.reach
        FROM store_commits c CROSS JOIN store_spans own CROSS JOIN ({_REACHES}) class
        WHERE c.twin_id IN :ids AND c.operation_token IS NOT NULL AND {_OWN_SPAN}
    ) c CROSS JOIN store_accesses a WHERE a.name_id = c.operation_token AND {_IN_REACH}"""
_SCOPES = """SELECT s.table_id, n.scope FROM store_spans s CROSS JOIN store_catalog_names n
    WHERE s.table_id IN :ids AND n.dataset_id = s.name_id"""
_REPORTERS = f"""
    SELECT c.twin_id, c.table_id, t.run_id FROM ({_UNDER_EACH_NAME}) c CROSS JOIN store_tokens t
    WHERE t.name_id = c.name_id AND t.token = c.version_token AND {within("t.time", "c")}
        AND EXISTS (SELECT 1 FROM store_accesses a WHERE a.run_id = t.run_id AND a.side = 'out'
            AND a.name_id || '' = t.name_id AND {within("a.time + 0", "c")})"""
_COMMITS = f"""
    SELECT c.twin_id, own.table_id, c.facts FROM store_commits c CROSS JOIN store_spans own
    WHERE c.twin_id IN :ids AND {_OWN_SPAN}"""

CommitKey = tuple[str, str]
"""A commit's twin id and its table's id."""
_Runs = dict[CommitKey, set[str]]


def commits_in_windows(session: Session, run_ids: Collection[str]) -> set[str]:
    """The commits that these runs could have made, going by the time."""
    query = f"{_IN_WINDOWS} UNION {_IN_VERB_WINDOWS}"
    return set(session.values(query, ids=run_ids)) if run_ids else set()


def rival_commits(session: Session, twin_ids: Collection[str]) -> set[str]:
    """The commits in the window of a statement that could have made one of these instead."""
    query = f"""SELECT r.facts FROM store_steps step CROSS JOIN store_runs r WHERE r.id = step.id
        AND step.id IN (SELECT run_id FROM ({_WRITERS} UNION {_NAMELESS_WRITERS}) found)"""
    found = map(decode_run, session.values(query, ids=twin_ids) if twin_ids else ())
    return commits_in_windows(session, _statements(found))


def rivals_of(session: Session, run_ids: Collection[str]) -> set[str]:
    """The commits in the windows of those of these runs that are statements."""
    return commits_in_windows(session, _statements(with_ancestors(session, run_ids).values()))


def tables_named(session: Session, name_ids: Collection[str]) -> set[str]:
    query = "SELECT table_id FROM store_spans WHERE name_id IN :ids"
    return set(session.values(query, ids=name_ids)) if name_ids else set()


def entries_of_runs(session: Session, run_ids: Collection[str]) -> set[LogEntry]:
    return _entries(session, "run_id", run_ids) if run_ids else set()


def entries_of_commits(session: Session, twin_ids: Collection[str]) -> set[LogEntry]:
    return _entries(session, "twin_id", twin_ids)


def _entries(session: Session, column: str, ids: Collection[str]) -> set[LogEntry]:
    query = f"SELECT {ENTRY_COLUMNS} FROM store_history WHERE {column} IN :ids"
    return set(map(LogEntry._make, session.rows(query, ids=ids)))


def commits_by_token(session: Session, run_ids: Collection[str]) -> set[str]:
    """The commits that have one of these runs' ids, or a version that one of them reported."""
    if not run_ids:
        return set()
    by_token = " UNION ".join(
        "SELECT c.twin_id FROM store_tokens t CROSS JOIN store_commits c"
        f" WHERE t.run_id IN :ids AND c.{kind}_token = t.token"
        for kind in ("application", "job_run", "query")
    )
    return set(session.values(f"{by_token} UNION {_BY_VERSION}", ids=run_ids))


def continuing_runs(
    session: Session,
    before: Mapping[str, RunFacts],
    after: Mapping[str, RunFacts],
    tokens: Collection[RunToken],
) -> set[str]:
    """The runs whose new events cannot change the attribution of their earlier commits.

    A streaming job reports every checkpoint, and its whole history must not be examined each time.
    """
    found = {
        run_id
        for run_id in before.keys() & after.keys()
        if only_progressed(before[run_id], after[run_id])
    }
    if not found:
        return found
    query = "SELECT * FROM store_tokens WHERE run_id IN :ids AND name_id = ''"
    known = set(map(tuple, session.rows(query, ids=found)))
    found -= {each.run_id for each in tokens if not each.name_id and each not in known}
    query = """SELECT n.id, (
            SELECT max(since) FROM store_spans WHERE name_id = n.id AND since < :declared)
        FROM store_names n WHERE n.id IN :ids"""
    outputs = {name_id for run_id in found for name_id in before[run_id].outputs}
    changed = dict(session.rows(query, ids=outputs, declared=DECLARED_AT))
    return {
        run_id
        for run_id in found
        if all(changed[name] <= access.time for name, access in before[run_id].outputs.items())
    }


def recent_commits(
    session: Session, before: Collection[RunFacts], tokens: Collection[RunToken]
) -> set[str]:
    """The commits since each continuing run's previous event, and those that it now reports."""
    found: set[str] = set()
    for run in before:
        later = _IN_WINDOWS.replace("BETWEEN a.opens", "BETWEEN :since")
        found.update(session.values(later, ids=[run.id], since=run.last_at))
        versions = {each.token for each in tokens if each.run_id == run.id}
        reported = {"ids": [run.id], "names": run.outputs, "tokens": versions}
        found.update(session.values(_BY_GIVEN_VERSION, **reported))
    return found


def commits_of_tables(session: Session, table_ids: Collection[str]) -> set[str]:
    if not table_ids:
        return set()
    query = """
        SELECT c.twin_id FROM store_spans s CROSS JOIN store_commits c
        WHERE s.table_id IN :ids AND c.anchor_id = s.name_id AND c.time BETWEEN s.since AND s.until
        UNION SELECT twin_id FROM store_history WHERE table_id IN :ids"""
    return set(session.values(query, ids=table_ids))


def descendants(session: Session, run_ids: Collection[str]) -> set[str]:
    found: set[str] = set()
    frontier = set(run_ids)
    while frontier:
        query = "SELECT id FROM store_runs WHERE parent_id IN :ids"
        frontier = set(session.values(query, ids=frontier)) - found
        found |= frontier
    return found


class Relinked(NamedTuple):
    altered_tables: set[str]
    """The tables whose schema changes may differ."""
    before: set[LogEntry]
    after: set[LogEntry]
    changed: set[str]
    """The twin ids of the commits whose entries differ."""


def relink(session: Session, twin_ids: Collection[str], horizon: int) -> Relinked:
    """Rewrite the commits' history rows. Those before the horizon keep the run that they have."""
    ids, result = list(twin_ids), Relinked(set(), set(), set(), set())
    for start in range(0, len(ids), _CHUNK):
        chunk = ids[start : start + _CHUNK]
        before = entries_of_commits(session, chunk)
        is_old = any(entry.time < horizon for entry in before)
        settled = SettledCommits.read(session, horizon, chunk if is_old else ())
        result.altered_tables.update(_relink_chunk(session, chunk, horizon))
        settled.restore(session)
        result.before.update(before)
        query = f"SELECT twin_id, {ENTRY_COLUMNS} FROM store_history WHERE twin_id IN :ids"
        for twin_id, *columns in session.rows(query, ids=chunk):
            result.after.add(entry := LogEntry(*columns))
            if entry not in before:
                result.changed.add(twin_id)
    return result


def _merged_commits(session: Session, twin_ids: Collection[str]) -> dict[CommitKey, CommitFacts]:
    reports = defaultdict(list)
    for twin_id, table_id, facts in session.rows(_COMMITS, ids=twin_ids):
        reports[twin_id, table_id].append(commits.decode_commit(facts))
    return {key: commits.merge_reports(each) for key, each in reports.items()}


def _relink_chunk(session: Session, twin_ids: list[str], horizon: int) -> set[str]:
    found = _merged_commits(session, twin_ids)
    recent = {key: commit for key, commit in found.items() if commit.time >= horizon}
    made_by = dict(_attributions(session, recent))
    rows = [_history_row(k, x, made_by.get(k) or by_stamp_alone(x)) for k, x in found.items()]
    query = """SELECT DISTINCT h.id, h.table_id FROM store_history h
        CROSS JOIN store_schema_changes c WHERE h.twin_id IN :ids AND c.commit_id = h.id"""
    old = session.rows(query, ids=twin_ids)
    session.delete("store_schema_changes", "commit_id", (row.id for row in old))
    session.delete("store_history", "twin_id", twin_ids)
    session.insert("store_history", rows)
    altered, changes = {row.table_id for row in old}, []
    for (twin_id, table_id), commit in found.items():
        for position, change in enumerate(commit.metadata.changes):
            changes.append((hash_key(twin_id, table_id), position, *change))
            altered.add(table_id)
    session.insert("store_schema_changes", changes)
    return altered


def _attributions(
    session: Session, found: dict[CommitKey, CommitFacts]
) -> Iterator[tuple[CommitKey, Attribution]]:
    twin_ids = {twin_id for twin_id, _ in found}
    writers, nameless = _writers(session, twin_ids)
    reporters = _runs_by_commit(session, _REPORTERS, twin_ids)
    tokens = {key: commits.writer_tokens(each.metadata) for key, each in found.items()}
    candidates = set().union(*writers.values(), *reporters.values(), *nameless.values())
    runs_by_token = defaultdict(set)
    query = "SELECT token, run_id FROM store_tokens WHERE"
    ids = {token for each in tokens.values() for token in each[1:] if token}
    rows = list(session.rows(f"{query} token IN :ids AND name_id = ''", ids=ids))
    if any(stamp for stamp, *_ in tokens.values()):
        # An invocation may have thousands of runs, of which only the table's writers matter.
        rows += session.rows(f"{query} run_id IN :ids AND name_id = ''", ids=candidates)
    for token, run_id in rows:
        runs_by_token[token].add(run_id)
    runs = with_ancestors(session, candidates.union(*runs_by_token.values()))
    for own in runs_by_token.values():
        own.intersection_update(runs)  # a folded step keeps its tokens
    rivals = _commits_of_statements(session, _statements(runs[each] for each in candidates))
    for key, commit in found.items():
        invoked, *others = (runs_by_token.get(token, set()) for token in tokens[key])
        applications: Collection[str] = next(filter(None, reversed(others)), ())
        sets = writers[key], reporters[key], invoked, applications, nameless[key]
        yield key, CandidateRuns(commit, runs, *sets, rivals).attribute()


def _statements(runs: Iterable[RunFacts]) -> list[str]:
    """The Spark statements that have ended. A stream is not one, as it makes many commits."""
    return [run.id for run in runs if run.step and run.ending and not run.step.streams]


def _writers(session: Session, twin_ids: set[str]) -> tuple[_Runs, _Runs]:
    """The runs that were writing each commit's table, and those that name no table but may have."""
    nameless = _runs_by_commit(session, _NAMELESS_WRITERS, twin_ids)
    if nameless:
        runs = with_ancestors(session, set().union(*nameless.values()))
        scopes = defaultdict(set)
        for table_id, scope in session.rows(_SCOPES, ids={table_id for _, table_id in nameless}):
            scopes[table_id].add(scope)
        for (_, table_id), own in nameless.items():
            own -= {x for x in own if not may_use_unnamed(runs[x], scopes[table_id])}
    return _runs_by_commit(session, _WRITERS, twin_ids), nameless


def possible_writers(session: Session, key: CommitKey) -> set[str]:
    """The runs that were writing a commit's table at its time, or that may have been."""
    named, nameless = _writers(session, {key[0]})
    return named[key] | nameless[key]


def _commits_of_statements(
    session: Session, run_ids: Collection[str]
) -> dict[str, list[CommitFacts]]:
    """For each of these statements, the commits that no other statement could have made."""
    found: dict[str, list[CommitFacts]] = defaultdict(list)
    if not (twin_ids := commits_in_windows(session, run_ids)):
        return found
    writers, nameless = _writers(session, twin_ids)
    runs = with_ancestors(session, set().union(*writers.values(), *nameless.values()))
    for key, commit in _merged_commits(session, twin_ids).items():
        named, unnamed = (
            [x for x in side[key] if runs[x].step and fits(runs[x], commit)]
            for side in (writers, nameless)
        )
        if len(fitting := named or unnamed) == 1:
            found[fitting[0]].append(commit)
    return found


def _runs_by_commit(session: Session, query: str, twin_ids: set[str]) -> _Runs:
    runs = defaultdict(set)
    for twin_id, table_id, run_id in session.rows(query, ids=twin_ids):
        runs[twin_id, table_id].add(run_id)
    return runs


def _history_row(key: CommitKey, commit: CommitFacts, attribution: Attribution) -> tuple[Any, ...]:
    metadata, counts = commit.metadata, commit.counts
    # Commits in the same millisecond are ordered by sequence number, or else by version.
    base = metadata.version.partition("+")[0]
    number = int(base) if base.isdecimal() and len(base) < 18 else 0
    order = 2 * min(metadata.sequence_number or number, 1 << 60) + (base != metadata.version)
    stamped = attribution.evidence == "stamp"
    return (
        *(hash_key(*key), *key, commit.time, order, metadata.version, metadata.parent_version),
        *(metadata.format, metadata.operation, metadata.kind),
        *(counts.basis, counts.inserted, counts.updated, counts.deleted, counts.copied),
        *(counts.net_rows, counts.reason),
        *(metadata.user, metadata.engine, attribution.run_id, attribution.evidence),
        " ".join(attribution.candidates) or None,
        *((metadata.stamp_namespace, metadata.stamp_job) if stamped else (None, None)),
        *(commit.exact_time, metadata.table_version, version_key(metadata.version)),
        attribution.statement_id,
        *(counts.rows_before, metadata.row_tracking, _renumbered(commit), counts.changed_columns),
    )


def _renumbered(commit: CommitFacts) -> bool | None:
    """None where the rows may have ids, and the diff could not compare them or was told not to."""
    counts = commit.counts
    may_have_ids = commit.metadata.row_tracking in ("enabled", None)
    is_compared = counts.basis == "row-id" or (counts.basis == "files" and not counts.reason)
    return counts.renumbered if counts.renumbered or is_compared or not may_have_ids else None
