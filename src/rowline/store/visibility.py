"""What one reader may not see. A hidden table or job stays in the lineage as an unnamed node."""

import hmac
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from fnmatch import translate
from typing import Any, TypeVar, cast

from msgspec import Struct, structs

from rowline.store.records import Commit, Edge, Node, Reached, Use
from rowline.store.session import Session
from rowline.store.times import DECLARED_AT, FOREVER

HIDDEN = "(hidden)"

Answer = TypeVar("Answer")

_NAMES = """SELECT s.table_id, n.namespace, n.name, s.since, s.until, t.path
    FROM store_spans s CROSS JOIN store_names n CROSS JOIN store_tables t
    WHERE n.id = s.name_id AND t.id = s.table_id"""
_USES = """SELECT DISTINCT j.id, j.name, m.side, s.table_id FROM store_jobs j
    LEFT JOIN store_shapes h ON h.job_id = j.id
    LEFT JOIN store_shape_tables m ON m.shape_id = h.id
    LEFT JOIN store_spans s ON s.name_id = m.name_id"""
_PROSE = ("description", "reason", "job_name", "job_namespace")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+")


class Patterns:
    def __init__(self, patterns: Iterable[str]) -> None:
        own = (translate(each.rstrip("/").lower()) for each in patterns)
        self._pattern = re.compile("|".join(own) or "(?!)")

    def match(self, names: Iterable[str]) -> bool:
        return any(self._pattern.match(each.lower()) for each in names)


def spellings(namespace: str, name: str, path: str | None) -> set[str]:
    """Those that a pattern may match."""
    return {name, f"{namespace}#{name}", f"{namespace}.{name}", *([path] if path else [])}


class View:
    """The store for a reader who may see only the tables that match some patterns."""

    def __init__(self, session: Session, patterns: Sequence[str], secret: bytes) -> None:
        self._secret, allowed, rows = secret, Patterns(patterns), defaultdict(list)
        for row in session.rows(_NAMES):
            rows[row.table_id].append(row)
        self.visible = frozenset(k for k, own in rows.items() if allowed.match(_last_names(own)))
        self._hidden_names = {(x.name, x.path) for k in rows.keys() - self.visible for x in rows[k]}
        self._names = {x.name for key in self.visible for x in rows[key]}
        shown = {words for name in self._names for words in _phrases(name)}
        phrases = {words for name, _ in self._hidden_names for words in _phrases(name)} - shown
        self._phrases: dict[str, list[tuple[str, ...]]] = defaultdict(list)
        for words in sorted(filter(None, phrases), key=len, reverse=True):
            self._phrases[words[0]].append(words)
        self.visible_jobs, self.hidden_job_names = self._jobs(session)

    def _jobs(self, session: Session) -> tuple[frozenset[str], frozenset[str]]:
        """Jobs are named after what they write, or else after what they read."""
        names, used = {}, defaultdict[tuple[str, str], set[str]](set)
        for job_id, name, side, table_id in session.rows(_USES):
            names[job_id] = name
            used[job_id, side].update([table_id] if table_id else [])
        visible = frozenset(
            job_id
            for job_id, name in names.items()
            if (used[job_id, "out"] or used[job_id, "in"]) <= self.visible
            and self.scrubbed(name) == name
        )
        return visible, frozenset(names[each] for each in names.keys() - visible)

    def hides(self, name: str, path: str | None) -> bool:
        return name not in self._names or (name, path) in self._hidden_names

    def job_name(self, name: str) -> str:
        return HIDDEN if name in self.hidden_job_names or self.scrubbed(name) != name else name

    def scrubbed(self, text: str, asked: str = "") -> str:
        """Without the names of hidden tables. To hide one that was `asked` would confirm it."""
        found, pieces, end = list(_WORD.finditer(text)), [], 0
        words, asked = [each[0].lower() for each in found], " ".join(_words(asked))
        for at, word in enumerate(words):
            for phrase in self._phrases.get(word, ()) if found[at].start() >= end else ():
                if tuple(words[at : at + len(phrase)]) == phrase and " ".join(phrase) not in asked:
                    pieces += [text[end : found[at].start()], HIDDEN]
                    end = found[at + len(phrase) - 1].end()
                    break
        return "".join([*pieces, text[end:]])

    def shown(self, answer: Answer) -> Answer:
        """Any of the store's records, or a list of them, as this reader may see it."""
        return cast(Answer, self._shown(answer))

    def _shown(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            kept = (x for x in value if not (isinstance(x, Commit) and self._is_hidden(x.table)))
            return type(value)(map(self._shown, kept))
        if isinstance(value, Node):
            return self._unnamed(value) if self._is_hidden(value) else value
        if not isinstance(value, Struct):
            return value
        fields = {name: self._shown(own) for name, own in structs.asdict(value).items()}
        for name in filter(fields.get, _PROSE):
            fields[name] = (self.job_name if name == "job_name" else self.scrubbed)(fields[name])
        for end in ("source", "target") if isinstance(value, Edge) else ():
            if self._is_hidden(getattr(value, end)):
                fields |= {f"{end}_{x}": None for x in ("column", "version", "version_basis")}
        if isinstance(value, Reached) and self._is_hidden(value.node):
            fields["columns"] = ()
        if isinstance(value, Use) and self._is_hidden(value.table):
            fields |= {"version": None, "version_basis": None}
        return type(value)(**fields)

    def _is_hidden(self, node: Node | None) -> bool:
        # What arrived after this view was made is hidden too.
        return bool(node and node.id not in self.visible and node.id not in self.visible_jobs)

    def _unnamed(self, node: Node) -> Node:
        # An id is a hash of the name, with which a guess could be tested.
        alias = hmac.digest(self._secret, node.id.encode(), "sha256").hex()[:16]
        return Node(id=f"hidden-{alias}", kind=node.kind, namespace="", name=HIDDEN)


def _last_names(rows: Sequence[Any]) -> set[str]:
    """A table keeps no right by a former name."""
    rows = [row for row in rows if row.since < DECLARED_AT] or rows
    last = min(max(row.until for row in rows), FOREVER - 1)
    own = (row for row in rows if row.until >= last)
    return {name for row in own for name in spellings(row.namespace, row.name, row.path)}


def _phrases(name: str) -> set[tuple[str, ...]]:
    """The words of a name, and of its last part, since engines join them in many ways."""
    last = name.rstrip("/").rpartition("/")[2]
    parts = name, last, last if "/" in name else last.rpartition(".")[2]
    return {_words(each) for part in parts for each in (part, part.lower())}


def _words(text: str) -> tuple[str, ...]:
    return tuple(each.lower() for each in _WORD.findall(text))


_current: ContextVar[View | None] = ContextVar("view", default=None)


def current() -> View | None:
    """None for a reader who sees everything."""
    return _current.get()


@contextmanager
def applied(view: View | None) -> Iterator[None]:
    token = _current.set(view)
    try:
        yield
    finally:
        _current.reset(token)


def shown(answer: Answer) -> Answer:
    return view.shown(answer) if (view := current()) else answer


def scrubbed(text: str | None) -> str | None:
    return view.scrubbed(text) if text and (view := current()) else text


def sees(node_id: str) -> bool:
    view = current()
    return not view or node_id in view.visible or node_id in view.visible_jobs
