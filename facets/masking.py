"""Rewrites some texts of an event, and leaves its other bytes as they are."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress

from rowline.facets.events import Json
from rowline.facets.fields import part, parts, text

_MEASURES = "size|count|bytes|rows|records|files|partitions|time|timestamp|ms|millis|version|offset"
_KINDS = "type|mode|operation|provider|_?producer|_?schemaURL"
_Q = r'\\*+"'
STRUCTURE = re.compile(
    rf"{_Q}(?:(?:[A-Za-z_.]*?(?:[a-z](?=[A-Z])|[_.]))?(?i:{_MEASURES}){_Q}\s*:\s*(?:{_Q}\d+{_Q}|\d++)"
    rf'|(?:{_KINDS}){_Q}\s*:\s*{_Q}[^"\\]*+{_Q}|[A-Za-z_.]++{_Q}\s*:(?!:))'
)
"""What is nobody's value in JSON, even if it is escaped: a name, a measure, or a kind."""

_TOKEN = re.compile(
    STRUCTURE.pattern.encode() + rb'|(?P<text>"(?:[^"\\]++|\\.)*+"|-?\d[\d.eE+-]*)', re.DOTALL
)


def with_sql_masked(event: bytes) -> bytes:
    """The event without the literals of its SQL facets. What is no event is left as it is."""
    if not (queries := queries_of(event) if b'"sql"' in event else None):
        return event
    from rowline.facets.sql.masking import is_masked, masked_sql

    masked = {q: masked_sql(q, dialect) for q, dialect in queries.items() if not is_masked(q)}
    return with_texts(event, masked.get) if masked else event


def queries_of(event: bytes) -> dict[str, str]:
    """The text of each SQL facet, with sqlglot's name for its dialect if that is known."""
    from rowline.facets.sql.parsing import dialect_named, dialect_of

    try:
        document = part(json.loads(event, parse_int=float))
    except (ValueError, RecursionError):
        return {}
    is_spark = part(document, "job", "facets", "jobType").get("integration") == "SPARK"
    datasets = parts(document, "outputs") or parts(document, "inputs")
    implied = "spark" if is_spark else dialect_of(datasets)
    return {
        facet["query"]: dialect_named(text(facet, "dialect") or implied)
        for facet in _sql_facets(document)
        if text(facet, "query")
    }


def _sql_facets(event: Json) -> Iterator[Json]:
    owners = [part(event, name) for name in ("job", "run", "dataset")]
    for owner in (*owners, *parts(event, "inputs"), *parts(event, "outputs")):
        yield part(owner, "facets", "sql")


def texts_of(event: bytes) -> Iterator[str]:
    """Its strings, and its numbers as they are written, less its `STRUCTURE`."""
    return (_decoded(each[0]) for each in _TOKEN.finditer(event) if each["text"])


def with_texts(event: bytes, replacement: Callable[[str], str | None]) -> bytes:
    """Replace those of `texts_of` for which the function gives another."""

    def replaced(match: re.Match[bytes]) -> bytes:
        old = _decoded(match[0])
        new = replacement(old) if match["text"] else None
        return match[0] if new in (None, old) else json.dumps(new).encode()

    return _TOKEN.sub(replaced, event)


def _decoded(token: bytes) -> str:
    if b"\\" in token:
        with suppress(ValueError):
            return str(json.loads(token))
    return token.removeprefix(b'"').removesuffix(b'"').decode(errors="replace")
