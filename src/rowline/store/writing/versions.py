"""Finds the runs whose versions a batch may have changed, and settles those versions again."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from rowline.store.facts import RunFacts, version_key
from rowline.store.session import Session
from rowline.store.spans import span_at, within
from rowline.store.times import FOREVER
from rowline.store.writing import runs
from rowline.store.writing.version_rules import Access, LogEntry, RunVersions

ENTRY_COLUMNS = ", ".join(LogEntry._fields)
_CHUNK = 2_000


def _commit(condition: str, order: str) -> str:
    columns = ", ".join(f"h.{column} {order}" for column in ("time", "place", "id"))
    return f"""(SELECT h.id FROM store_history h
        WHERE h.table_id = s.table_id AND {condition} ORDER BY {columns} LIMIT 1)"""


_ON_MAIN = "h.table_version IS NOT NULL"
_ACCESSES = f"""
    SELECT a.run_id, a.side, a.name_id, a.place, s.table_id, a.begins,
        a.version, a.version_basis, a.committed_at, a.certain,
        coalesce({_commit("h.statement_id = a.run_id", "DESC")},
            {_commit("h.run_id = a.run_id", "DESC")}) AS own_id,
        {_commit("h.version_key = a.version_key", "DESC")} AS claimed_id,
        {_commit(f"{_ON_MAIN} AND h.time <= a.begins", "DESC")} AS before_id,
        {_commit(f"{_ON_MAIN} AND h.time > a.begins", "ASC")} AS after_id
    FROM store_accesses a CROSS JOIN store_spans s
    WHERE a.run_id IN :ids AND {span_at("s", "a.name_id", "a.time")}"""
_OF_NAMES = """SELECT a.run_id FROM store_spans s CROSS JOIN store_accesses a
    WHERE s.table_id IN :ids AND a.name_id = s.name_id"""
_OF_TABLE = f"{_OF_NAMES} AND {within('a.time', 's')}"
_CLAIMING = f"{_OF_TABLE} AND a.version_key IN :keys"
# Adding 0 keeps the database from the index on that column.
_BEGUN_BY = f"{_OF_TABLE} AND a.begins + 0 <= :until"
_BEGUN_BETWEEN = f"""{_OF_NAMES} AND {within("a.time + 0", "s")}
    AND a.begins BETWEEN :since AND CASE WHEN s.until < :until THEN s.until ELSE :until END"""
_NEIGHBOUR = f"""SELECT h.time FROM store_history h
    WHERE h.table_id = :id AND {_ON_MAIN} AND h.time {{}} ORDER BY h.time {{}} LIMIT 1"""
_NEIGHBOURS = f"""SELECT ({_NEIGHBOUR.format("< :first", "DESC")}),
    ({_NEIGHBOUR.format("> :last", "ASC")})"""
_ACCESSED = """SELECT s.table_id FROM store_spans s WHERE s.table_id IN :ids
    AND (SELECT 1 FROM store_accesses a WHERE a.name_id = s.name_id LIMIT 1) IS NOT NULL"""


def runs_of_tables(session: Session, table_ids: Collection[str]) -> set[str]:
    return set(session.values(_OF_TABLE, ids=table_ids)) if table_ids else set()


def runs_that_claim(session: Session, entries: Collection[LogEntry]) -> set[str]:
    found: set[str] = set()
    for table_id, own in _by_accessed_table(session, entries).items():
        keys = {version_key(entry.version) for entry in own}
        found.update(session.values(_CLAIMING, ids=[table_id], keys=keys))
    return found


def _by_accessed_table(
    session: Session, entries: Collection[LogEntry]
) -> dict[str, list[LogEntry]]:
    """Each table costs queries of its own, so of many, those that no run uses are left out."""
    by_table = defaultdict(list)
    for entry in entries:
        by_table[entry.table_id].append(entry)
    kept = session.values(_ACCESSED, ids=by_table) if len(by_table) > 1 else by_table
    return {table_id: by_table[table_id] for table_id in kept}


def runs_around(session: Session, entries: Collection[LogEntry]) -> set[str]:
    """The runs that made these commits, or began just before or just after one of them."""
    found = {run_id for each in entries for run_id in (each.run_id, each.statement_id) if run_id}
    for table_id, own in _by_accessed_table(session, entries).items():
        times = [entry.time for entry in own]
        [(since, until)] = session.rows(_NEIGHBOURS, id=table_id, first=min(times), last=max(times))
        query = _BEGUN_BY if since is None else _BEGUN_BETWEEN
        until = FOREVER if until is None else until
        found.update(session.values(query, ids=[table_id], since=since, until=until))
    return found


def commits_consulted(session: Session, run_ids: Collection[str]) -> set[str]:
    """The history ids of the commits that these runs' versions depend on."""
    return {each for row in session.rows(_ACCESSES, ids=run_ids) for each in row[-4:] if each}


def update(session: Session, run_ids: Collection[str], horizon: int) -> None:
    """A run that was over before the horizon is left as it is, since its commits may be gone."""
    ids = list(run_ids)
    for start in range(0, len(ids), _CHUNK):
        _update_chunk(session, ids[start : start + _CHUNK], horizon)


def _update_chunk(session: Session, run_ids: list[str], horizon: int) -> None:
    rows = session.rows(_ACCESSES, ids=run_ids)
    query = f"SELECT id, {ENTRY_COLUMNS} FROM store_history WHERE id IN :ids"
    entry_ids = {each for row in rows for each in row[-4:] if each}
    log = {key: LogEntry(*rest) for key, *rest in session.rows(query, ids=entry_ids)}
    by_run = defaultdict(list)
    for row in rows:
        by_run[row.run_id].append(row)
    authors = {log[row.claimed_id].run_id for row in rows if row.claimed_id and row.side == "out"}
    authors |= {log[row.before_id].statement_id for row in rows if row.before_id}
    known = runs.with_ancestors(session, by_run.keys() | set(filter(None, authors)))
    changes, endings = [], []
    for run_id, own in by_run.items():
        run = known[run_id]
        if run.last_at < horizon and (run.step or not run.declared):
            continue
        accesses = [_access(run, row, log) for row in own]
        found = map(RunVersions(run, accesses, known).settle, accesses)
        bases = []
        for row, (version, certain) in zip(own, found, strict=True):
            if (*version, certain) != row[6:10]:
                changes.append(row._asdict() | version._asdict() | {"certain": certain})
            if row.side == "out":
                bases.append(version.basis)
        was = _wrote_nothing(row.version_basis for row in own if row.side == "out")
        now = _wrote_nothing(bases)
        if was != now and run.ending and run.state == "COMPLETE":
            endings.append({"id": run_id, "time": None if now else run.ending[0]})
    session.execute_many(
        """UPDATE store_accesses SET version = :version, version_basis = :basis,
            committed_at = :committed_at, certain = :certain
        WHERE run_id = :run_id AND side = :side AND name_id = :name_id AND place = :place""",
        changes,
    )
    # An edge comes from its job's last completed run, which should be one that wrote.
    session.execute_many("UPDATE store_runs SET completed_at = :time WHERE id = :id", endings)


def _wrote_nothing(bases: Iterable[str | None]) -> bool:
    return {basis in ("unwritten", "unused") for basis in bases} == {True}


def _access(run: RunFacts, row: Any, log: Mapping[str, LogEntry]) -> Access:
    reads = row.side == "in"
    facts = (run.inputs if reads else run.outputs)[row.name_id]
    entries = (log.get(each) for each in row[-4:])
    return Access(reads, row.table_id, facts, facts.claims[row.place], row.begins, *entries)
