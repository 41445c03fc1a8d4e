"""Takes the values out of SQL, and leaves all that its lineage rests on.

It works on tokens, so a statement that no parser reads is masked too. A literal stays only where
it is known to give a name, a version, a position or a size.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import ClassVar, NamedTuple

from sqlglot import Dialect, Tokenizer, TokenType
from sqlglot.errors import SqlglotError
from sqlglot.parser import Parser
from sqlglot.tokenizer_core import Token

from rowline._core.caches import cached_by_size

MASKED_NOTE = "/* rowline masked the literals */"
MAX_CHARACTERS = 1_000_000

_NAME = re.compile(r"[^\W\d]\w*")
# The digits of BigQuery's my-project-42.shop.orders.
_IN_DOTTED_NAME = re.compile(r"\d[\d-]*\.[A-Za-z_`]\w")
_SHORT_NUMBER = re.compile(r"\d{1,5}")
_SIZE_AFTER = {"LIMIT", "OFFSET", "TOP", "FIRST", "NEXT", "INTERVAL"}
_SIZE_BEFORE = {"PRECEDING", "FOLLOWING", "PERCENT", "ROWS", "BUCKETS"}
_ENDS_ORDINALS = {"SELECT", "FROM", "WHERE", "HAVING", "VALUES", "SET", "WHEN", ";"}
_OF_ORDINALS = {"ROLLUP", "CUBE", "GROUPING SETS"}
_SIZED_TYPE = re.compile(r"DEC.*|.*NUM.*|.*CHAR.*|VARBINARY|.*TIME.*|FLOAT|BIT")
# Brackets after these hold the values of an array, not the name of a field.
_BEFORE_ARRAY = re.compile(r"[^\w)\]].*|ARRAY|IN|SELECT|WHEN|THEN|ELSE|AND|OR|WHERE|ANY")
_FILE = re.compile(r".*/.*|.*\.(csv|tsv|json|jsonl|parquet|avro|orc)(\.\w+)?", re.IGNORECASE)
# Spark's SET needs no quotes.
_SETTING = re.compile(r"\s*SET\s+[\w.:]+\s*=\s*([^\s(;][^(;]*);?\s*", re.IGNORECASE)
_NAMING = re.compile(r"IDENTIFIER|TABLE_CHANGES|\w+_SCAN|READ_\w+")
_FIELDS = {"NAMED_STRUCT", "OBJECT_CONSTRUCT"}
_UNITS = {*Dialect.DATE_PART_MAPPING, *Dialect.DATE_PART_MAPPING.values()}


class _Mask(NamedTuple):
    text: str
    is_needed: bool = False


@dataclass
class _Brackets:
    """What is open around a token."""

    owner: str = ""
    is_type: bool = False
    in_pivot: bool = False
    has_ordinals: bool = False
    argument: int = 0


def is_masked(query: str) -> bool:
    return query.endswith(MASKED_NOTE)


@cached_by_size(lambda _, query, dialect: 2 * len(query))
def masked_sql(query: str, dialect: str) -> str:
    """Each string becomes '?' and each number ?, and comments go. A note at the end says so."""
    return with_masked(query, dialect, None)


def with_masked(query: str, dialect: str, chosen: Callable[[str], bool] | None) -> str:
    """With `chosen`, mask only those literals and comments, wherever they stand."""
    if not (readings := list(_readings(query, dialect))):
        return MASKED_NOTE
    pieces, end = [], 0
    for start, stop, mask in sorted(x for own in readings for x in _values(query, own, dialect)):
        is_chosen = chosen(query[start:stop]) if chosen else not mask.is_needed
        if is_chosen:
            pieces += [query[end:start], mask.text] if start >= end else []
            end = max(end, stop)
    masked = "".join([*pieces, query[end:]]).rstrip()
    return query if masked == query.rstrip() else f"{masked} {MASKED_NOTE}"


def _values(query: str, tokens: Sequence[Token], dialect: str) -> Iterator[tuple[int, int, _Mask]]:
    """Where the literals and the comments start and end."""
    tokens, end = [each for each in tokens if each.token_type != TokenType.HINT], 0
    for token, is_needed in zip(tokens, _needed(query, tokens), strict=True):
        if query[end : token.start].strip():
            yield end, token.start, _Mask(" ")
        if _is_literal(token, dialect):
            mask = "?" if token.token_type == TokenType.NUMBER else "'?'"
            yield token.start, token.end + 1, _Mask(mask, is_needed)
        end = max(end, token.end + 1)
    if query[end:].strip():
        yield end, len(query), _Mask("")
    if setting := _SETTING.fullmatch(query):
        yield *setting.span(1), _Mask("'?'")


def _readings(query: str, dialect: str) -> Iterator[list[Token]]:
    """With no dialect, a backslash may or may not escape a quote."""
    has_read = False
    for attempt in ([dialect] if dialect else ["", "spark"]) * (len(query) <= MAX_CHARACTERS):
        with suppress(SqlglotError):
            if not has_read or "\\'" in query:
                yield _tokenizer(attempt)(dialect=attempt or None).tokenize(query)
                has_read = True


@cache
def _tokenizer(dialect: str) -> type[Tokenizer]:
    class Whole(Dialect.get_or_raise(dialect or None).tokenizer_class):  # type: ignore[misc]
        """Otherwise all that follows CALL or SET would be one token."""

        COMMANDS: ClassVar[set[TokenType]] = set()

    return Whole


def _is_literal(token: Token, dialect: str) -> bool:
    if token.token_type == TokenType.IDENTIFIER:
        # In some engines, double quotes make a string.
        return not (dialect or _NAME.fullmatch(token.text) or "/" in token.text)
    return token.token_type == TokenType.NUMBER or token.token_type.name.endswith("STRING")


def _needed(query: str, tokens: Sequence[Token]) -> Iterator[bool]:
    """For each token, whether lineage would need it if it were a literal."""
    words = ["'" if _is_literal(each, "any") else each.text.upper() for each in tokens]
    words = ["", "", *words, ""]
    # Iceberg's procedures take their table first.
    is_call, stack = words[2] == "CALL" and "SYSTEM" in words[3:6], [_Brackets()]
    for place, token in enumerate(tokens):
        earlier, before, word, after = words[place : place + 4]
        inside = stack[-1]
        if word != "'":
            yield False
        elif before == "OF" or earlier == "OF" or inside.owner in ("AT", "BEFORE"):
            yield True
        elif token.token_type == TokenType.NUMBER:
            is_name = bool(_IN_DOTTED_NAME.match(query, token.start))
            yield is_name or _is_size(token.text, before, after, inside)
        else:
            names_table = (earlier, before) == ("TABLE", "=>") or (before == "(" and not stack[2:])
            is_compared = (earlier, before) == ("DISTINCT", "FROM")
            is_name = not is_compared and _is_name(token.text, before, after, inside)
            yield is_name or (is_call and names_table)
        if word in ("(", "["):
            # Spark has a function for each type, such as bigint(42).
            is_sized = _SIZED_TYPE.fullmatch(before) and earlier not in ("=", "<>", "!=", "(")
            is_type = bool(place) and tokens[place - 1].token_type in Parser.TYPE_TOKENS
            is_type &= bool(is_sized or earlier in ("AS", "::"))
            in_pivot = inside.in_pivot or before in ("PIVOT", "UNPIVOT")
            has_ordinals = before in _OF_ORDINALS or (earlier, before) == ("DISTINCT", "ON")
            has_ordinals |= inside.has_ordinals and (before == "," or before.endswith("BY"))
            stack.append(_Brackets(before, is_type, in_pivot, has_ordinals))
        elif word in (")", "]") and stack[1:]:
            stack.pop()
        elif word == ",":
            inside.argument += 1
        elif word.endswith(" BY") or word in _ENDS_ORDINALS:
            inside.has_ordinals = word.endswith(" BY")


def _is_size(text: str, before: str, after: str, inside: _Brackets) -> bool:
    """Or the position of a column."""
    is_ordinal = inside.has_ordinals and (before in (",", "(") or before.endswith(" BY"))
    fits = is_ordinal or inside.is_type or before in _SIZE_AFTER or after in _SIZE_BEFORE
    names_column = before == "$" or (inside.in_pivot and inside.owner == "IN")
    return names_column or (fits and bool(_SHORT_NUMBER.fullmatch(text)))


def _is_name(text: str, before: str, after: str, inside: _Brackets) -> bool:
    """Of a table, a column, a field or a unit of time."""
    if before in ("FROM", "JOIN", "LOCATION", "DIRECTORY"):
        return bool(_FILE.fullmatch(text)) and inside.owner not in ("EXTRACT", "TRIM")
    if before == "INTERVAL" or (inside.in_pivot and inside.owner == "IN"):
        return True
    if _NAMING.fullmatch(inside.owner):
        return not inside.argument
    if re.search("DATE|TIME|TRUNC", inside.owner):
        return text.upper() in _UNITS
    is_key = inside.owner in _FIELDS and inside.argument % 2 == 0
    is_subscript = (before, after) == ("[", "]") and not _BEFORE_ARRAY.fullmatch(inside.owner)
    is_field = is_key or is_subscript or after == ":"
    return is_field and bool(_NAME.fullmatch(text))
