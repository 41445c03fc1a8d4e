"""Chooses the rules and the commits for `rowline alerts`, from the store or from a table's log."""

import os
import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import islice
from pathlib import Path

import msgspec

from rowline._api import open_table
from rowline._core.address import Address
from rowline._core.arguments import TableArgument, as_list
from rowline._core.errors import RowlineError, pruned_notice
from rowline._core.settings import Settings
from rowline._core.times import from_millis, now_millis, parse_time, to_millis
from rowline.emitters.diff.key import Key
from rowline.emitters.iceberg.log import IcebergLog
from rowline.emitters.protocol.emitter import Entry
from rowline.emitters.protocol.span import Span
from rowline.emitters.tables.table import Table, resolve
from rowline.facets.alerts import Alert
from rowline.facets.commit import Commit
from rowline.facets.commit_events import commit_events
from rowline.rows.changed_columns import with_changed_columns
from rowline.rules.evaluation import PAGE_COMMITS
from rowline.rules.history import Backtest
from rowline.rules.options import AlertOptions
from rowline.rules.reading import READY_MADE, no_such_rule, read_rules
from rowline.rules.rule import Rule
from rowline.store import visibility
from rowline.store.database import Database
from rowline.store.horizon import pruned_before
from rowline.store.queries import commit_rows, search, surroundings
from rowline.store.session import Session
from rowline.store.store import store_location, store_url
from rowline.store.times import BEGINNING
from rowline.store.writing.batch import Batch, read
from rowline.store.writing.commits import twin_id_of

# This many of main's last commits are read with a branch's, in case the store lacks them.
_MAIN_COMMITS = 30


def list_alerts(
    table: TableArgument | None,
    settings: Settings,
    given: AlertOptions,
    warn: Callable[[str], None],
) -> list[Alert]:
    rules = _chosen(read_rules(settings).rules, as_list(given.get("rule")), given.get("when"))
    since = to_millis(parse_time(time)) if (time := given.get("since")) else BEGINNING
    if (branch := given.get("branch")) and table is None:
        raise RowlineError("--branch needs a TABLE")
    named, page_url = settings.value("store"), settings.value("page_url")
    store = None if named == "none" and table else store_location(named, settings.value("state"))
    if table is not None and isinstance(store, Path) and not store.exists():
        warn(f"found no store at {store}, so rules know only the table's own log")
        store = None
    with ExitStack() as stack:
        place = store or Path(stack.enter_context(tempfile.TemporaryDirectory()), "store.db")
        database = stack.enter_context(closing(Database(Address(store_url(place)))))
        database.prepare(create=not store)
        if table is not None and (branch or not store):
            reader = _LogReader(_open(table, settings), settings.values("key"), rules)
            if branch:
                return _of_branch(database, reader, branch, since, rules, page_url, warn)
            table = _load(database, reader)
        with database.reading() as session:
            backtest = Backtest(session, rules, page_url)
            table_id = None if table is None else _table_id(session, table, settings)
            for notice in _coverage_warnings(session, backtest, table_id, since):
                warn(notice)
            return backtest.of_history(table_id, since, now_millis())


def _chosen(rules: Sequence[Rule], names: Sequence[str], when: str | None) -> Sequence[Rule]:
    by_name = {name: Rule(name, "--rule", use=name) for name in READY_MADE}
    by_name |= {rule.name: rule for rule in rules}
    for name in (each for each in names if each not in by_name):
        raise RowlineError(no_such_rule(name, by_name))
    chosen = [by_name[name] for name in dict.fromkeys(names)]
    chosen += [Rule("when", "--when", when=when.strip().removesuffix(";"))] if when else []
    if not (chosen or rules):
        raise RowlineError(
            "no rule is set; list some under rules: in rowline.yml, or try --rule shrink"
        )
    return chosen or rules


def _coverage_warnings(
    session: Session, backtest: Backtest, table_id: str | None, since: int
) -> Iterator[str]:
    """Warn of what the rules did not check, so that no alerts is not taken for no problems."""
    tables = [key for key in surroundings.tables_with_commits(session) if table_id in (None, key)]
    tables = list(filter(visibility.sees, tables))
    if not tables:
        of_what = " of this table" if table_id else ""
        raise RowlineError(f"the store has no commit{of_what}; `rowline watch` reads them")
    for rule in backtest.require_rules_for(tables):
        if table_id is None:
            yield f"{rule.origin}: {rule.name} covers no table that has commits"
    if since < (horizon := pruned_before(session)):
        yield f"{pruned_notice(from_millis(horizon))}, and rules judge only what came later"


def _table_id(session: Session, table: TableArgument, settings: Settings) -> str:
    if not isinstance(table, str | os.PathLike):
        table = _open(table, settings).root
    text = os.fspath(table)
    paths = (os.path.abspath(text), os.path.realpath(text)) if os.path.exists(text) else ()
    known = (search.table_id_of(session, path) for path in paths)
    return next(filter(None, known), None) or search.find_table(session, text).id


def _open(table: TableArgument, settings: Settings) -> Table:
    options = {name: settings.value(name) for name in ("state", "store")}
    return open_table(table, options | {"allow_root": settings.values("allow_root")})


class _LogReader:
    def __init__(self, table: Table, key: Sequence[str], rules: Sequence[Rule]) -> None:
        self.table = table
        self._key = Key(key, table.log.schema()) if key else None
        self._counts_columns = any(
            each.use == "new-column-change" or "changed_columns" in (each.when or "").lower()
            for each in rules
        )

    def entries(self, start: str | None = None, branch: str | None = None) -> Iterator[Entry]:
        return self.table.log.entries(Span(start, branch=branch, counts_rows=True))

    def event(self, entry: Entry) -> bytes:
        """The commit's COMPLETE, as a watcher would have sent it."""
        storage, key = self.table.storage, self._key
        commit = resolve(storage, entry, key)
        if self._counts_columns:
            paths = (key.paths(commit.schema) if key else entry.change.own_key) or ()
            commit = with_changed_columns(storage, commit, entry.change, paths)
        return self.encoded(commit)

    def encoded(self, commit: Commit) -> bytes:
        aliases = [self.table.listed.symlink] if self.table.listed else []
        return msgspec.json.encode(commit_events(commit, aliases=aliases)[1])


def _load(database: Database, reader: _LogReader) -> str:
    """Put the table's whole log into a store that is only for this question."""
    with reader.table.naming_errors():
        events = map(reader.event, reader.entries())
        while page := list(islice(events, PAGE_COMMITS)):
            with database.writing() as session:
                Batch(page).add_to(session)
    return reader.table.root


def _of_branch(
    database: Database,
    reader: _LogReader,
    branch: str,
    since: int,
    rules: Sequence[Rule],
    page_url: str | None,
    warn: Callable[[str], None],
) -> list[Alert]:
    """Check a branch, by adding its commits to the store in a transaction that is rolled back."""
    with reader.table.naming_errors():
        on_main, own = deque[Commit](maxlen=_MAIN_COMMITS), list[bytes]()
        undone = _rolled_back(reader.table)
        for entry in reader.entries(branch=branch):
            if entry.commit.branch == "main" and entry.commit.version not in undone:
                on_main.append(entry.commit)
                # A gap before one of main's commits is in main's history, whatever its label.
                own.clear()
            else:
                own.append(reader.event(entry))
        if not own:
            raise RowlineError(
                f"{branch} has no commit that main lacks, so there is nothing to judge"
            )
        twins = {commit.version: _twin_id(reader.encoded(commit)) for commit in on_main}
        with database.reading() as session:
            stored = {row.twin_id for row in commit_rows.by_twin_id(session, twins.values())}
        missing = [version for version, twin_id in twins.items() if twin_id not in stored]
        entries = reader.entries(missing[0], branch) if missing else ()
        earlier = [reader.event(each) for each in entries if each.commit.version in missing]
    batch = Batch([*earlier, *own])
    with database.rehearsing() as session:
        batch.add_to(session)
        commits = commit_rows.by_twin_id(session, list(map(_twin_id, own)))
        backtest = Backtest(session, rules, page_url)
        unused = backtest.require_rules_for([each.table_id for each in commits])
        for rule in unused:
            warn(f"{rule.origin}: {rule.name} was skipped, since it covers no name of this table")
        if all(each.use == "late" or each in unused for each in rules):
            raise RowlineError("only `late` covers the table, and that judges no commit")
        if not (judged := [each for each in commits if each.time >= since]):
            raise RowlineError(f"all commits of {branch} are before --since")
        return backtest.of_commits(judged)


def _rolled_back(table: Table) -> set[str]:
    """The versions that main's head does not descend from, though it may have had them once."""
    if not isinstance(table.log, IcebergLog):
        return set()
    own = table.log.table
    kept = {each.snapshot_id: each.timestamp_ms for each in own.ancestry(own.head())}
    oldest = min(kept.values(), default=0)
    return {str(n) for n, x in own.snapshots.items() if n not in kept and x.timestamp_ms >= oldest}


def _twin_id(event: bytes) -> str:
    return twin_id_of(read(event).commits[0])
