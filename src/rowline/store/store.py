"""The store's Python API."""

import os
from collections.abc import Callable, Iterable, Sequence
from datetime import date, datetime
from functools import wraps
from pathlib import Path
from typing import ParamSpec, Self, TypeVar, cast
from urllib.parse import quote

from msgspec.structs import replace

from rowline._core.address import Address
from rowline._core.arguments import Location, VersionOrTime
from rowline._core.client import Client
from rowline._core.errors import RowlineError, pruned_notice
from rowline._core.settings import DEFAULT_STATE, Settings
from rowline._core.times import from_millis, parse_time, to_millis
from rowline.store import visibility
from rowline.store.database import Database
from rowline.store.horizon import pruned_before
from rowline.store.queries import analysis, gaps, history, nodes, search, user_sql
from rowline.store.queries.built_on import BuiltOn
from rowline.store.queries.version_walk import VersionWalk, built_from
from rowline.store.queries.walk import Walk, WalkPosition
from rowline.store.records import Commit, Details, Edge, Gap, Graph, Node, Reached, Rows, Run, Step
from rowline.store.remote import RemoteStore
from rowline.store.session import Session
from rowline.store.times import BEGINNING

FILE_NAME = "store.db"
_RECENT_COMMITS = 1000

_Arguments = ParamSpec("_Arguments")
_Answer = TypeVar("_Answer")

TableName = str | os.PathLike[str] | Node
"""A name, the end of one, NAMESPACE#NAME, a location, or a node or its id."""
When = datetime | date | str | None
"""In UTC if it has no zone. Text covers all of its last unit, such as a day or a second."""


def store_location(
    url: str | None, state: Location | None, server: str | None = None
) -> str | Path:
    if server and server != "none":
        return Client(server).url
    if url == "none":
        raise RowlineError("the store is set to none; name one with --store URL")
    return url or Path(state or DEFAULT_STATE, FILE_NAME)


def store_url(location: str | os.PathLike[str]) -> str:
    """The URL as it is, or that of the SQLite file at a path."""
    if isinstance(location, str) and (location.startswith("sqlite:") or "://" in location):
        return location
    return "sqlite:" + quote(str(Path(location).absolute()))


def _question(method: Callable[_Arguments, _Answer]) -> Callable[_Arguments, _Answer]:
    """A server answers it for a client, with only what that reader may see."""

    @wraps(method)
    def asked(*positional: _Arguments.args, **named: _Arguments.kwargs) -> _Answer:
        if remote := cast(Store, positional[0])._remote:
            return cast(_Answer, remote.call(method, *positional, **named))
        return visibility.shown(method(*positional, **named))

    return asked


class Store:
    """Queries the store at a database's or a server's URL, or in a file. Threads may share one.

    To add events, send them to it as to any sink: `rowline.send(events, store.url)`.
    Answers mark the edges that a job no longer has as `ended`, and `skip_ended` leaves them out.
    """

    def __init__(self, location: str | os.PathLike[str] | None = None) -> None:
        """By default, the store that the `server`, `store` and `state` settings name."""
        if location is None:
            value = Settings().checked().value
            location = store_location(value("store"), value("state"), value("server"))
        self.url = store_url(location)
        self._remote = RemoteStore(self.url) if self.url.startswith(("http:", "https:")) else None
        if not self._remote:
            self._own_database = Database(address := Address(self.url))
            address.refuse_unknown_options()

    @property
    def _database(self) -> Database:
        if self._remote:
            raise RowlineError("only the server can do that; run it there, with --store or --state")
        return self._own_database

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def create(self) -> None:
        """Make the tables if there are none, so that questions get an empty answer."""
        self._database.prepare(create=True)

    def close(self) -> None:
        (self._remote.client if self._remote else self._database).close()

    @_question
    def tables(
        self,
        search_for: str = "",
        /,
        *,
        no_lineage: bool = False,
        skip_ended: bool = False,
        limit: int | None = None,
        offset: int = 0,
    ) -> list[Node]:
        """Tables with the text in any of their names. `no_lineage` keeps the unconnected ones."""
        with self._database.reading() as session:
            if not (no_lineage and skip_ended):
                return search.tables(session, search_for, no_lineage, limit, offset)
            tables = search.tables(session, search_for, False, None, 0)
            found = analysis.without_lineage(Walk(session, False, skip_ended=True), tables)
            return found[offset:][: limit or None]

    @_question
    def jobs(
        self, search_for: str = "", /, *, limit: int | None = None, offset: int = 0
    ) -> list[Node]:
        with self._database.reading() as session:
            return search.jobs(session, search_for, limit, offset)

    @_question
    def describe(self, table: TableName, *, as_of: When = None) -> Details:
        """A table's names, columns, tags and owners. A job's node or id will do too."""
        with self._database.reading() as session:
            time = _as_of(session, as_of)
            node = _node(session, table, time)
            recent = gaps.of_table(session, node, newest=_RECENT_COMMITS)
            return replace(nodes.details(session, node, time), recent_gaps=tuple(recent))

    @_question
    def upstream(
        self,
        table: TableName,
        column: str | None = None,
        *,
        depth: int | None = None,
        as_of: When = None,
        since: When = None,
        skip_ended: bool = False,
        at: VersionOrTime = None,
    ) -> list[Edge]:
        """All that feeds a table or one of its columns, nearest first.

        With `at`, a version or a time, exactly the versions that this one was built from.
        """
        with self._database.reading() as session:
            if at is not None:
                _refuse_with_version(column, as_of, since, skip_ended)
                versions = VersionWalk(session)
                return built_from(versions, *_version(versions, table, at), _depth(depth))
            walk = _walk(session, False, as_of, since, skip_ended)
            return walk.edges(walk.traverse([_position(walk, table, column)], _depth(depth)))

    @_question
    def downstream(
        self,
        table: TableName | None = None,
        column: str | None = None,
        *,
        depth: int | None = None,
        as_of: When = None,
        since: When = None,
        skip_ended: bool = False,
        at: VersionOrTime = None,
        run: str | None = None,
    ) -> list[Edge]:
        """All that a table or one of its columns feeds, nearest first.

        With `at`, or with a `run` in place of the table, all that was built on that commit or on
        the run's commits, in the order in which to rebuild it.
        """
        if (table is None) == (run is None) or (run and at is not None):
            raise RowlineError("give either a table, or --run ID with no table and no --at")
        with self._database.reading() as session:
            if table is None or at is not None:
                _refuse_with_version(column, as_of, since, skip_ended)
                return _built_on(VersionWalk(session), table, at, run).edges(_depth(depth))
            walk = _walk(session, True, as_of, since, skip_ended)
            return walk.edges(walk.traverse([_position(walk, table, column)], _depth(depth)))

    @_question
    def impact(
        self,
        table: TableName,
        column: str | None = None,
        *,
        as_of: When = None,
        since: When = None,
        skip_ended: bool = False,
    ) -> list[Reached]:
        """The jobs, tables, models and dashboards that a change could break."""
        with self._database.reading() as session:
            walk = _walk(session, True, as_of, since, skip_ended)
            return analysis.reached(session, walk.traverse([_position(walk, table, column)]))

    @_question
    def tagged(
        self, tag: str, *, as_of: When = None, since: When = None, skip_ended: bool = False
    ) -> list[Reached]:
        """The tables and columns with the tag, at depth 0, and all that their values flow to."""
        with self._database.reading() as session:
            walk = _walk(session, True, as_of, since, skip_ended, values_only=True)
            return analysis.tagged(walk, tag)

    @_question
    def migration_order(
        self,
        tables: Iterable[TableName],
        *,
        as_of: When = None,
        since: When = None,
        skip_ended: bool = False,
    ) -> list[Step]:
        """The tables in numbered steps, so that each comes after the tables that feed it."""
        with self._database.reading() as session:
            walk = _walk(session, False, as_of, since, skip_ended)
            return analysis.migration_order(walk, [_table(session, t, walk.as_of) for t in tables])

    @_question
    def graph(self, *, as_of: When = None, since: When = None, skip_ended: bool = False) -> Graph:
        """Every table and job, and the edges between them."""
        with self._database.reading() as session:
            return analysis.whole_graph(_walk(session, False, as_of, since, skip_ended))

    @_question
    def commits(
        self,
        table: TableName | None = None,
        *,
        run_id: str | None = None,
        limit: int | None = None,
        offset: int = 0,
    ) -> list[Commit]:
        """The commits of a table, or those that a run made, newest first."""
        with self._database.reading() as session:
            node = None if table is None else _table(session, table)
            if node is None and visibility.current():
                found = [
                    x
                    for x in history.commits(session, run_id=run_id)
                    if visibility.sees(x.table.id)
                ]
                return found[offset:][: limit or None]
            return history.commits(session, table=node, run_id=run_id, limit=limit, offset=offset)

    @_question
    def commit(self, table: TableName, version: str | int) -> Commit | None:
        """Which run made this commit, and on what evidence. None if it has not been reported."""
        with self._database.reading() as session:
            try:
                node = _table(session, table)
            except search.NotFoundError:
                return None
            found = history.commits(session, table=node, version=str(version), limit=1)
            return found[0] if found else None

    @_question
    def gaps(self, table: TableName) -> list[Gap]:
        """Where the store lacks commits of a table, oldest first. It reads the whole history."""
        with self._database.reading() as session:
            return gaps.of_table(session, _table(session, table))

    @_question
    def run(self, run_id: str) -> Run | None:
        with self._database.reading() as session:
            return history.run(session, run_id)

    @_question
    def runs(self, of: TableName | Run, *, limit: int | None = None, offset: int = 0) -> list[Run]:
        """The runs that used a table, those of a job, or a run's children, newest first."""
        with self._database.reading() as session:
            subject = of.id if isinstance(of, Run) else _node(session, of)
            return history.runs(session, subject, limit, offset)

    def sql(self, query: str) -> Rows:
        """Run one query that only reads, in the dialect of the store's database."""
        if self._remote:
            return self._remote.sql(query)
        with self._database.reading() as session:
            return user_sql.run(session, query)

    @_question
    def pruned_before(self) -> datetime | None:
        """The time before which only some runs and commits are left, if `rowline prune` has run."""
        with self._database.reading() as session:
            time = pruned_before(session)
        return None if time == BEGINNING else from_millis(time)

    def rebuild(self) -> int:
        """Work everything out again from the stored events, and return how many there are."""
        from rowline.store.writing import batch

        self._database.prepare(create=False)
        with self._database.writing() as session:
            return batch.rebuild(session)

    def _view(self, patterns: Sequence[str] | None, secret: bytes) -> visibility.View | None:
        if patterns is None:
            return None
        with self._database.reading() as session:
            return visibility.View(session, patterns, secret)


def _node(session: Session, node: TableName, as_of: int | None = None) -> Node:
    if isinstance(node, os.PathLike):
        return _table(session, node, as_of)
    return search.find_node(session, node.id if isinstance(node, Node) else node, as_of)


def _table(session: Session, table: TableName, as_of: int | None = None) -> Node:
    if isinstance(table, os.PathLike):
        # Events have a table's path as it was typed, or with its links followed.
        paths: Sequence[str] = os.path.abspath(table), os.path.realpath(table)
        table = next((p for p in paths if search.table_id_of(session, p, as_of)), paths[0])
    return search.find_table(session, table.id if isinstance(table, Node) else table, as_of)


def _position(walk: Walk, table: TableName, column: str | None) -> WalkPosition:
    node = _table(walk.session, table, walk.as_of)
    if column is None:
        return WalkPosition(node.id)
    return WalkPosition(node.id, search.find_column(walk.session, node, column, walk.as_of))


def _refuse_with_version(*options: object) -> None:
    if any(options):
        raise RowlineError("--at and --run take no --column, --as-of, --since or --skip-ended")


def _version(walk: VersionWalk, table: TableName, at: VersionOrTime) -> tuple[str, str]:
    node = _table(walk.session, table)
    return node.id, walk.history(node.id).find(node, at)


def _built_on(
    walk: VersionWalk, table: TableName | None, at: VersionOrTime, run_id: str | None
) -> BuiltOn:
    finder = BuiltOn(walk)
    if table is not None:
        finder.start_at(*_version(walk, table, at))
    elif not finder.start_with_run(history.stored_id(walk.session, str(run_id).strip())):
        raise search.NotFoundError(f"the store knows no run {run_id}")
    return finder


def _walk(
    session: Session,
    downstream: bool,
    as_of: When,
    since: When,
    skip_ended: bool,
    *,
    values_only: bool = False,
) -> Walk:
    return Walk(session, downstream, _as_of(session, as_of), _time(since), skip_ended, values_only)


def _depth(depth: int | None) -> int | None:
    if depth is not None and depth < 1:
        raise RowlineError("the depth must be 1 or more; leave it out for no limit")
    return depth


def _as_of(session: Session, when: When) -> int | None:
    time = _time(when, end=True)
    if time is not None and time < (horizon := pruned_before(session)):
        raise RowlineError(f"{pruned_notice(from_millis(horizon))}; ask as of a later time")
    return time


def _time(when: When, *, end: bool = False) -> int | None:
    return None if when is None else to_millis(parse_time(when, end=end))
