"""The endpoints of the JSON API. Their types and docstrings become the OpenAPI document."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypeVar

from msgspec import Meta, Struct

from rowline._core.errors import RowlineError, pruned_notice
from rowline.collector.delivery.collector import Collector
from rowline.service.queries import Kind
from rowline.store.queries.search import NotFoundError
from rowline.store.records import Commit, Details, Edge, Node, Reached, Run, Step
from rowline.store.store import Store
from rowline.watch.cursors import WatchStatus

Item = TypeVar("Item")

_NAME = "A name or the end of one, NAMESPACE#NAME, a location, or an id."
Table = Annotated[str, Meta(description=_NAME)]
Time = Annotated[str, Meta(description="ISO 8601; UTC if it has no zone.")]
SkipEnded = Annotated[bool, Meta(description="Leave out edges that have ended.")]


class Page(Struct, Generic[Item]):
    """`next` is the offset of the next page, or null on the last."""

    items: list[Item]
    next: int | None


class HistoryPage(Page[Item], rename="camel"):
    """Before `prunedBefore`, if it is not null, only some items are left."""

    pruned_before: datetime | None


class Backend(NamedTuple):
    store: Store
    collector: Collector | None
    watch_statuses: Callable[[str | None], Sequence[WatchStatus]] = lambda _: []
    is_restricted: bool = False


class Query(Struct, kw_only=True, rename="camel", forbid_unknown_fields=True):
    def kind(self) -> Kind:
        """The queue that this query waits in."""
        return "lookup"


class PagedQuery(Query, kw_only=True):
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100
    offset: Annotated[int, Meta(ge=0, le=1 << 40)] = 0

    def paging(self) -> dict[str, Any]:
        """Ask for one item more than the limit, to learn whether there is a next page."""
        return {"limit": self.limit + 1, "offset": self.offset}

    def page(self, items: Sequence[Item]) -> Page[Item]:
        more = len(items) > self.limit
        return Page(list(items[: self.limit]), self.offset + self.limit if more else None)

    def history_page(self, store: Store, items: Sequence[Item]) -> HistoryPage[Item]:
        page = self.page(items)
        return HistoryPage(page.items, page.next, store.pruned_before())

    def page_of_all(self, items: Sequence[Item]) -> Page[Item]:
        return self.page(items[self.offset : self.offset + self.limit + 1])


class TimedQuery(PagedQuery, kw_only=True):
    as_of: Time | None = None
    since: Time | None = None
    skip_ended: SkipEnded = False

    def kind(self) -> Kind:
        return "walk"

    def times(self) -> dict[str, Any]:
        return {"as_of": self.as_of, "since": self.since, "skip_ended": self.skip_ended}


class GraphQuery(TimedQuery, kw_only=True):
    format: Annotated[
        Literal["json", "csv", "mermaid", "dot"], Meta(description="Only json is paged.")
    ] = "json"


class SearchQuery(PagedQuery, kw_only=True):
    search: Annotated[str, Meta(description="Part of a name.", max_length=1000)] = ""


class TablesQuery(SearchQuery, kw_only=True):
    no_lineage: bool = False
    skip_ended: SkipEnded = False

    def kind(self) -> Kind:
        return "walk" if self.no_lineage and self.skip_ended else "lookup"


class DescribeQuery(Query, kw_only=True):
    of: Annotated[str, Meta(description="A table, or a job's id.")]
    as_of: Time | None = None


class ImpactQuery(TimedQuery, kw_only=True):
    table: Table
    column: str | None = None


class WalkQuery(GraphQuery, kw_only=True):
    table: Table
    column: str | None = None
    depth: Annotated[int, Meta(ge=1)] | None = None
    at: Annotated[str, Meta(description="Follow just this version, or that of a time.")] | None = (
        None
    )

    def options(self) -> dict[str, Any]:
        return {"depth": self.depth, "at": self.at, **self.times()}


class TagQuery(TimedQuery, kw_only=True):
    tag: Annotated[str, Meta(description="KEY, or KEY=VALUE.")]


class MigrationQuery(TimedQuery, kw_only=True):
    table: Annotated[list[str], Meta(description=_NAME + " Repeat it for each table.")]


class CommitsQuery(PagedQuery, kw_only=True):
    table: Table | None = None
    run_id: str | None = None


class RunsQuery(PagedQuery, kw_only=True):
    of: Annotated[str, Meta(description="A table, a job's id, or a parent run's id.")]


class RunQuery(Query, kw_only=True):
    id: str


def tables(backend: Backend, query: TablesQuery) -> Page[Node]:
    """Tables, by name."""
    found = backend.store.tables(
        query.search, no_lineage=query.no_lineage, skip_ended=query.skip_ended, **query.paging()
    )
    return query.page(found)


def jobs(backend: Backend, query: SearchQuery) -> Page[Node]:
    """Jobs, by name."""
    return query.page(backend.store.jobs(query.search, **query.paging()))


def describe(backend: Backend, query: DescribeQuery) -> Details:
    """The names, columns, tags and owners of a table or a job."""
    return backend.store.describe(query.of, as_of=query.as_of)


def upstream(backend: Backend, query: WalkQuery) -> list[Edge]:
    """All that feeds a table or a column, nearest first."""
    return backend.store.upstream(query.table, query.column, **query.options())


def downstream(backend: Backend, query: WalkQuery) -> list[Edge]:
    """All that a table or a column feeds, nearest first."""
    return backend.store.downstream(query.table, query.column, **query.options())


def graph(backend: Backend, query: GraphQuery) -> list[Edge]:
    """Every edge."""
    return backend.store.graph(**query.times()).edges


def impact(backend: Backend, query: ImpactQuery) -> Page[Reached]:
    """The jobs, tables, models and dashboards that a change could break."""
    return query.page_of_all(backend.store.impact(query.table, query.column, **query.times()))


def tagged(backend: Backend, query: TagQuery) -> Page[Reached]:
    """Whatever has a tag, and everywhere that its values flow."""
    return query.page_of_all(backend.store.tagged(query.tag, **query.times()))


def migration_order(backend: Backend, query: MigrationQuery) -> Page[Step]:
    """Tables in steps, each after all that feed it."""
    return query.page_of_all(backend.store.migration_order(query.table, **query.times()))


def commits(backend: Backend, query: CommitsQuery) -> HistoryPage[Commit]:
    """The commits of a table or of a run, newest first."""
    if query.table is None and query.run_id is None:
        raise RowlineError("give table or runId")
    found = backend.store.commits(query.table, run_id=query.run_id, **query.paging())
    return query.history_page(backend.store, found)


def runs(backend: Backend, query: RunsQuery) -> HistoryPage[Run]:
    """The runs that used a table, those of a job, or a run's children, newest first."""
    found = backend.store.runs(backend.store.run(query.of) or query.of, **query.paging())
    return query.history_page(backend.store, found)


def run(backend: Backend, query: RunQuery) -> Run:
    """One run."""
    found = backend.store.run(query.id)
    if found is None and (before := backend.store.pruned_before()):
        raise NotFoundError(f"the store has no event of that run; {pruned_notice(before)}")
    if found is None:
        raise NotFoundError("no event of that run has arrived")
    return found


Endpoint = Callable[[Backend, Any], Any]


def by_path(endpoints: Sequence[Endpoint]) -> dict[str, Endpoint]:
    return {f"/api/v1/{each.__name__.replace('_', '-')}": each for each in endpoints}


ENDPOINTS = by_path([tables, jobs, describe, upstream, downstream, graph, impact, tagged])
ENDPOINTS |= by_path([migration_order, commits, runs, run])
