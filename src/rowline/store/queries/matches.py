"""What a few typed words may mean: tables, jobs, columns and tags, the likeliest first."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import msgspec

from rowline._core import deadlines
from rowline.store import visibility
from rowline.store.queries import nodes, search
from rowline.store.reading.aspects import SCHEMA_ASPECTS
from rowline.store.records import Node, Record
from rowline.store.session import Session

_MOST = {"tables": 12, "columns": 5, "tags": 4, "jobs": 4}
_DESCRIBED = """SELECT DISTINCT s.table_id, d.value
    FROM store_descriptions d CROSS JOIN store_spans s
    WHERE d.aspect || '' IN :aspects AND lower(d.value) LIKE :like ESCAPE '!'
        AND s.name_id = d.subject_id AND d.first_at < s.until AND d.last_at >= s.since"""


class Matches(Record, frozen=True, kw_only=True):
    tables: list[Node]
    columns: list[tuple[Node, str]]
    tags: list[str]
    jobs: list[Node]
    more: list[str]
    """The kinds of which more match than are given."""


def matches(session: Session, text: str) -> Matches:
    words = sorted(set(text.lower().split()), key=len, reverse=True)[:8] or [""]
    jobs = [x for x in search.jobs(session, words[0], 1000, 0) if _has_all([x.name], words)]
    found: dict[str, Any] = {
        "tables": _tables(session, words),
        "columns": _columns(session, words),
        "tags": tags(session, words),
        "jobs": sorted(jobs, key=lambda job: _rank([job.name], words)),
    }
    first: dict[str, Any] = {
        kind: list(islice(found[kind], most + 1)) for kind, most in _MOST.items()
    }
    more = [kind for kind, most in _MOST.items() if first[kind][most:]]
    return Matches(**{kind: first[kind][:most] for kind, most in _MOST.items()}, more=more)


def _has_all(names: Iterable[str], words: Sequence[str]) -> bool:
    return all(word in " ".join(names).lower() for word in words)


def _rank(names: Sequence[str], words: Sequence[str]) -> tuple[int, int, str]:
    """A name's last part says the most: it is a word, starts with one, has one, or has none."""

    def fit(name: str) -> tuple[int, int, str]:
        last = re.split(r"[./]", name := name.lower())[-1]
        tests = (
            (x in (last, name) for x in words),
            map(last.startswith, words),
            map(last.count, words),
        )
        return next((n for n, own in enumerate(tests) if any(own)), 3), len(last), name

    return min(map(fit, names))


def _tables(session: Session, words: Sequence[str]) -> list[Node]:
    names = search.names_of_tables_with(session, words[0])
    fitting = (key for key, own in names.items() if _has_all(own, words))
    best = sorted(fitting, key=lambda key: _rank(names[key], words))[: 5 * _MOST["tables"]]
    return sorted(
        map(nodes.load(session, best).__getitem__, best), key=lambda x: bool(x.dropped_at)
    )


def _described(
    session: Session, aspects: Sequence[str], word: str
) -> Iterator[tuple[str, list[str]]]:
    """Each column or tag of a table that has the word, now or earlier."""
    for table_id, value in session.rows(
        _DESCRIBED, aspects=aspects, like=search.loosely_like(word)
    ):
        own = msgspec.json.decode(value) if visibility.sees(table_id) else ()
        yield from ((table_id, each) for each in own)


def _columns(session: Session, words: Sequence[str]) -> Iterator[tuple[Node, str]]:
    """The other words may be of the table's name."""
    names = defaultdict(set)
    for word in words:
        for table_id, (name, *_) in _described(session, SCHEMA_ASPECTS, word):
            names[table_id].update([name] * (word in name.lower()))
    tables = nodes.load(session, [key for key, own in names.items() if own])
    pairs = [(x, name) for x in tables.values() for name in names[x.id] if not x.dropped_at]
    pairs = [(x, name) for x, name in pairs if _has_all([x.name, name], words)]
    pairs.sort(key=lambda pair: (_rank([pair[1]], words), pair[0].name))
    for table, name in deadlines.checked(pairs):
        if any(each.name == name for each in nodes.details(session, table).columns):
            yield table, name


def tags(session: Session, words: Sequence[str]) -> list[str]:
    """With each KEY=VALUE, its KEY too."""
    ids = {table_id for table_id, _ in _described(session, ["tags"], words[0].partition("=")[0])}
    facets, found = nodes.LatestFacets(session, ids, (), ["tags"]), set()
    for key, value, _ in (x for i in ids for _, own in facets.all_values(i, "tags") for x in own):
        found |= {key, key if value in (None, "true") else f"{key}={value}"}
    return sorted((x for x in found if _has_all([x], words)), key=lambda x: _rank([x], words))
