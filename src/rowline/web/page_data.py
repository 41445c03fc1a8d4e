"""What the page's views ask for besides the API. These are the page's own formats."""

from typing import Annotated

from msgspec import Meta

from rowline._core.errors import NotFoundError
from rowline._core.times import parse_time, to_millis
from rowline.store import visibility
from rowline.store.queries import gaps, search
from rowline.store.queries import matches as matching
from rowline.store.queries import timeline as over_time
from rowline.store.records import Commit
from rowline.web.drawing import drawing
from rowline.web.endpoints import Backend, Endpoint, Query, SearchQuery


class TimelineQuery(Query, kw_only=True):
    table: str
    start: str | None = None
    end: str | None = None
    only: over_time.Only | None = None
    text: Annotated[str, Meta(max_length=1000)] = ""
    order: over_time.Order = "newest"
    limit: Annotated[int, Meta(ge=1, le=100_000)] = 100


class CommitQuery(Query, kw_only=True):
    table: str
    version: str


def matches(backend: Backend, query: SearchQuery) -> matching.Matches:
    with backend.store._database.reading() as session:
        return matching.matches(session, query.search)


def tags(backend: Backend, query: Query) -> list[str]:
    with backend.store._database.reading() as session:
        return sorted(matching.tags(session, [""]))


def timeline(backend: Backend, query: TimelineQuery) -> dict[str, object]:
    start = to_millis(parse_time(query.start)) if query.start else None
    end = to_millis(parse_time(query.end, end=True)) if query.end else None
    with backend.store._database.reading() as session:
        table = search.find_table(session, query.table)
        chosen = (start, end), query.only, query.text, query.order, query.limit + 1
        commits = visibility.shown(over_time.commits(session, table, *chosen))
        spans = over_time.spans(session, table, start, end)
        lacking = gaps.of_table(session, table)
    return {
        "gaps": [
            each
            for each in lacking
            if (start is None or to_millis(each.before_time) > start)
            and (end is None or to_millis(each.after_time) < end)
        ],
        "spans": spans,
        "places": over_time.SPANS,
        "commits": commits[: query.limit],
        "hasMore": len(commits) > query.limit,
        "prunedBefore": backend.store.pruned_before(),
    }


def commit(backend: Backend, query: CommitQuery) -> Commit:
    if not (found := backend.store.commit(query.table, query.version)):
        raise NotFoundError(f"the store has no version {query.version} of that table")
    return found


_ALL: list[Endpoint] = [drawing, matches, tags, timeline, commit]
PAGE_ENDPOINTS = {f"/page/{each.__name__}": each for each in _ALL}
