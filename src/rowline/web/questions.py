"""The routes of the questions that run in processes: rows, SQL and alerts."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Send

from rowline._core.errors import NoSuchTableError, NotFoundError
from rowline._core.wire import ARROW, JSON_LINES
from rowline.audit import api
from rowline.emitters.storage import Storage, typed_location
from rowline.questions.answer import Question
from rowline.questions.asking import QUESTIONS
from rowline.questions.guest import Roots, shows_values
from rowline.service.options import QUERY_BYTES
from rowline.service.queries import Queries
from rowline.store.queries import timeline
from rowline.store.records import Node
from rowline.store.store import Store
from rowline.web.answering import Task
from rowline.web.guard import Guard
from rowline.web.processes import ProcessQueue
from rowline.web.readers import Reader
from rowline.web.responses import Streaming, body_of, http_errors, json_response
from rowline.web.row_history import PATH, PageRows

_MAX_BODY_BYTES = 64 << 10
_MAX_PEOPLE_BYTES = 16 << 20


@dataclass(frozen=True)
class QuestionSetup:
    """Where the server looks for its answers."""

    roots: Roots = field(default_factory=Roots)
    options: Mapping[str, Any] = field(default_factory=dict)
    config: str | None = None
    memory: int = QUERY_BYTES


def open_roots(given: Sequence[str], options: api.SourceOptions) -> Roots:
    """Sort the paths of --show-values into tables, and folders or prefixes that hold tables."""
    tables, folders = {}, []
    for each in given:
        try:
            tables[api.open_table(each, options).root] = each
        except NoSuchTableError:
            root = typed_location(each)
            if not (os.path.isdir(root) or any(Storage([root]).children(root))):
                raise
            folders.append(root)
    # One that only the store names is opened by its folder.
    own = {root: x if "/" in x or "." in x or ":" in x else root for root, x in tables.items()}
    return Roots(own, tuple(folders))


class QuestionRoutes:
    def __init__(
        self, store: Store, guard: Guard, queries: Queries, question_setup: QuestionSetup
    ) -> None:
        self._store, self._guard, self._queries, self._question_setup = (
            store,
            guard,
            queries,
            question_setup,
        )
        self._rows, self._sql = ProcessQueue("trace", queries), ProcessQueue("sql", queries)

    def routes(self) -> list[Route]:
        # They are POSTs, so that the values being searched for stay out of URLs and proxy logs.
        own: dict[str, type[Question]] = {**QUESTIONS, PATH: PageRows}
        asked = (Route(x, Streaming(partial(self._ask, x, own[x])), methods=["POST"]) for x in own)
        return [Route(PATH, self._offers_rows), *asked]

    async def _ask(self, path: str, kind: type[Question], request: Request, send: Send) -> None:
        reader, question_setup = self._guard.require(request), self._question_setup
        if kind.needs_values and not (question_setup.roots.tables or question_setup.roots.folders):
            raise HTTPException(404, "this server shows no values; see its --show-values")
        if kind.needs_values:
            self._guard.require_values(reader)
        most = _MAX_PEOPLE_BYTES if "people" in kind.__struct_fields__ else _MAX_BODY_BYTES
        task = Task(
            path=path,
            question=msgspec.Raw(msgspec.json.encode(await body_of(request, kind, most))),
            media_type=ARROW if ARROW in request.headers.get("accept", "") else JSON_LINES,
            rights=reader.rights,
            roots=question_setup.roots,
            options={**question_setup.options, "store": self._store.url},
            config=question_setup.config,
            secret=self._guard.secret,
            seconds=self._queries.timeout,
            memory=question_setup.memory,
        )
        await (self._rows if kind.needs_values else self._sql).answer(
            request, send, reader.name, task
        )

    async def _offers_rows(self, request: Request) -> Response:
        reader, name = self._guard.require(request), request.query_params.get("table", "")
        work = partial(self._offer, reader, name)
        return await self._queries.answer(request, "lookup", (PATH, reader, name), work)

    def _offer(self, reader: Reader, name: str) -> Response:
        with http_errors(), self._guard.seeing(self._store, reader):
            details = self._store.describe(name)
            if path := details.node.path:
                allows = partial(shows_values, self._store, self._question_setup.roots, root=path)
                has_right = allows(reader.rights.values)
                if has_right or (self._guard.has_values_tokens and allows(["*"])):
                    former = self._dropped_columns(details.node) - {x.name for x in details.columns}
                    offer = {"needsToken": not has_right, "formerColumns": sorted(former)}
                    return json_response(offer)
            raise NotFoundError("the values of this table are not shown here; see --show-values")

    def _dropped_columns(self, table: Node) -> set[str]:
        with self._store._database.reading() as session:
            commits = timeline.commits(session, table, (None, None), "schema", "", "newest", 1000)
        changes = (each for commit in commits for each in commit.schema_changes)
        return {each.column for each in changes if each.change == "drop"}
