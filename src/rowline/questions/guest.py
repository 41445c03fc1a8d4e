"""What a server lets one reader open and see, in the process that answers their question."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from os.path import realpath

import msgspec
import pyarrow as pa
from msgspec import Struct, structs

from rowline._api.names import location_of
from rowline._core.errors import ForbiddenError, NotFoundError, RowlineError, safe_message
from rowline.emitters.protocol.emitter import installed
from rowline.emitters.storage import canonical, is_within
from rowline.emitters.tables import gate
from rowline.questions.answer import Answer, Ending, Question, Setup
from rowline.questions.lineage import Alerts, Sql
from rowline.questions.rows import Locate
from rowline.store import visibility
from rowline.store.store import Store
from rowline.store.visibility import Patterns, View

_WITH_NAMES = ("job", "reason", "message", "downstream", "command")


class Rights(Struct, frozen=True):
    """Patterns of tables. A reader sees the lineage of those whose values they see."""

    lineage: tuple[str, ...] = ()
    values: tuple[str, ...] = ()

    @property
    def seen(self) -> tuple[str, ...] | None:
        """The patterns of the tables whose lineage the reader sees, or None for all tables."""
        return None if "*" in (both := (*self.lineage, *self.values)) else both


class Roots(Struct, frozen=True):
    """All that the server ever opens."""

    tables: dict[str, str] = {}
    """By its folder, each as the operator named it."""
    folders: tuple[str, ...] = ()

    def has(self, root: str) -> bool:
        real = _real(root)
        is_listed = real in map(_real, self.tables)
        return is_listed or any(is_within(real, _real(each)) for each in self.folders)


def shows_values(store: Store, roots: Roots, patterns: Sequence[str], root: str) -> bool:
    """Whether the table at `root` is served, and one of its current names fits a pattern."""
    names = {_real(root)}
    with suppress(NotFoundError), visibility.applied(None):
        details = store.describe(root)
        own = (x for x in details.names if x.current and not details.node.dropped_at)
        names.update(*(visibility.spellings(x.namespace, x.name, None) for x in own))
        names.update([details.node.path] if details.node.path else [])
    return roots.has(root) and Patterns(patterns).match(names)


def _real(root: str) -> str:
    return realpath(root) if root.startswith("/") else canonical(root)


class Guest:
    def __init__(
        self, store: Store, roots: Roots, rights: Rights, opened: Callable[[str, bool], None]
    ) -> None:
        """`opened` is called with each table whose values are asked for, and if that is allowed."""
        self._store, self._roots, self._rights, self._opened = store, roots, rights, opened
        gate.guard_with(self._require_values)

    def _require_values(self, root: str) -> None:
        is_allowed = shows_values(self._store, self._roots, self._rights.values, root)
        self._opened(root if is_allowed or self._roots.has(root) else "", is_allowed)
        if not is_allowed:
            raise ForbiddenError(f"the server does not show you the values of {root}")

    @contextmanager
    def answer(self, question: Question, setup: Setup) -> Iterator[Answer]:
        view, asked = visibility.current(), msgspec.json.encode(question).decode()
        if isinstance(question, Locate) and view:
            raise ForbiddenError("`locate` searches the whole store, so it needs all lineage")
        if isinstance(question, Locate) and question.where_file and question.people is None:
            raise RowlineError("whereFile is only a name; give the file's text as people")
        with _scrubbing(view, asked), self._by_location(question).page(setup) as answer:
            # SQL reads views that hide names already, and could test guesses if it were scrubbed.
            yield _scrubbed(answer, view, asked) if view and type(question) is not Sql else answer

    def _by_location(self, question: Question) -> Question:
        """Resolve table names in the store, so that none means a file or catalog of the server."""
        if isinstance(question, Alerts) and not question.branch:
            names = [question.table] if question.table else []
            ids = [self._store.describe(each).node.id for each in names]
            return structs.replace(question, table=next(iter(ids), None))
        given = {
            x: text for x in ("table", "other") if (text := getattr(question, x, None)) is not None
        }
        return structs.replace(question, **{k: self._location(v) for k, v in given.items()})

    def _location(self, name: str) -> str:
        try:
            node = self._store.describe(name).node
        except NotFoundError:
            if name in self._roots.tables.values():
                return name
            if not (name.startswith("/") or "://" in name):
                raise
            # An old metadata file may be that of an earlier table in the same folder.
            if "\0" in name or any(each.root(name) != name for each in installed()):
                raise RowlineError("give a server the table's name or its folder") from None
            location = name
        else:
            with visibility.applied(None):
                location = location_of(self._store, node)
        return self._roots.tables.get(location, location)


@contextmanager
def _scrubbing(view: View | None, asked: str) -> Iterator[None]:
    try:
        yield
    except RowlineError as error:
        error.args = (view.scrubbed(safe_message(error), asked),) if view else error.args
        raise


def _scrubbed(answer: Answer, view: View, asked: str) -> Answer:
    """Remove the names of hidden tables and jobs from the records' stamps and messages."""

    def text(name: str, value: object) -> object:
        if isinstance(value, list):
            return [text(name, each) for each in value]
        return value and (view.job_name if name == "job" else view.scrubbed)(str(value))

    def tables() -> Iterator[pa.Table]:
        with _scrubbing(view, asked):
            for table in answer.records.tables:
                for name in set(_WITH_NAMES).intersection(table.column_names):
                    field = table.field(name)
                    values = pa.array([text(name, x) for x in table[name].to_pylist()], field.type)
                    table = table.set_column(table.column_names.index(name), field, values)
                yield table

    def ending() -> Ending:
        own = answer.ending()
        texts = {x: text(x, getattr(own, x)) for x in ("gaps", "notices")}
        return structs.replace(own, **texts)

    return Answer(answer.records._replace(tables=tables()), ending, answer.lines)
