"""Finds people's values in free text, such as SQL, predicates and error messages.

A long value counts wherever it stands. A short one, such as 42, counts only where it is compared
with its column, or in the VALUES of a statement that names its table.
"""

import posixpath
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from functools import cache, partial
from itertools import starmap
from typing import NamedTuple
from urllib.parse import unquote_plus

from rowline.facets.masking import STRUCTURE

HIDDEN = "[value]"

_FEW_PEOPLE = 16
# Many tables have a column such as id, key or name.
_COMMON_NAME_CHARACTERS = 4
_WORD = re.compile(r"[a-z]+|[0-9]+")
_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|([nrt])|)")
_JSON_QUOTE = re.compile(r'(?<!\\)"')
_TIME = re.compile(r"\d{4}-\d\d-\d\d.*|\d\d:\d\d.*", re.DOTALL)

# Spark's plans write a column as id#12L, and leave the quotes off text.
_AFTER_NAME = r"""(?:\#\d+l?)?(?:\s+as\s+\w+)?[\s`"')\]]*+"""
_EQUALS = r"(?:<=>|==?|!=|<>|like\b|between\b|is\s+(?:not\s+)?distinct\s+from\b)"
_BEFORE_VALUE = re.compile(r"""(?:[\s('"]|select\b|(?:date|timestamp\w*|cast|x)(?=\s*[('"]))*+""")
_REST_OF_TUPLE = r"(?:(?:\s*,\s*[\w.]+)++\s*\))?"
_IN = r"(?:(?:not\s+)?in(?:set\s|(?:\s+unnest)?\s*[(\[])|=\s*any\s*\()"
_LIST = r"((?:[^()]|\([^()]*\))*+)"
_QUERY = re.compile(r"\s*select\b.*\bfrom\b", re.DOTALL)
_VALUES = re.compile(r"\bvalues\b")
_IN_PATH = re.compile(r"""/[^\s'"]*$""")


class SoughtValue(NamedTuple):
    text: str
    columns: frozenset[str]
    """Each name that its column has had."""
    tables: frozenset[str]
    """The last part of each name of its table."""


class Mentions:
    def __init__(
        self, people: Iterable[tuple[SoughtValue, ...]], *, in_own_log: bool = False
    ) -> None:
        """A person with several values is mentioned only by a text that has them all.

        A predicate `in_own_log` need not name the table.
        """
        self._in_own_log = in_own_log
        self._people = {tuple(x._replace(text=_plain(x.text)) for x in each) for each in people}
        words = {each: _WORD.findall(" ".join(x.text for x in each)) for each in self._people}
        counts = Counter(word for own in words.values() for word in own)
        self._by_word: dict[str, list[tuple[SoughtValue, ...]]] = defaultdict(list)
        for person, own in words.items():
            self._by_word[min(own, key=lambda x: (counts[x], -len(x)), default="")].append(person)

    def in_text(self, text: str) -> bool:
        return self._in_any_part(text) and self._in_any_part(_content(text))

    def in_json(self, data: bytes) -> bool:
        """Whether any one string mentions somebody. The JSON may lie among other bytes."""
        text = data.decode(errors="replace")
        parts = _JSON_QUOTE.split(_content(text)) if self._in_any_part(text) else ()
        return any(map(self._in_any_part, parts))

    def _in_any_part(self, text: str) -> bool:
        return any(map(self._in_plain, _decodings(text)))

    def values_in(self, text: str) -> set[str]:
        """The values that stand in the text as words, whatever is around them."""
        pairs = (
            (plain, x) for plain in _decodings(_content(text)) for x in self._candidates(plain)
        )
        return {x.text for plain, person in pairs for x in person if _word_offsets(x.text, plain)}

    def hide(self, text: str) -> str:
        """Replace the values in a path or a message that will be stored or logged."""
        return self._hidden("/".join(map(self._hidden, text.split("/"))))

    def hide_in_name(self, name: str) -> str:
        """Replace even short values in a file name, since it may be named after a person."""
        stem, extension = posixpath.splitext(name)
        return self._hidden(stem, is_name=True) + extension

    def _hidden(self, text: str, *, is_name: bool = False) -> str:
        for plain in reversed(_decodings(text)):
            hidden = plain
            for value in sorted(self.values_in(plain), key=len, reverse=True):
                for start in reversed(_word_offsets(value, hidden)):
                    if is_name or is_distinctive(value) or hidden[start - 1 : start] in ("=", "'"):
                        hidden = hidden[:start] + HIDDEN + hidden[start + len(value) :]
            if hidden != plain:
                return hidden
        return text

    def _candidates(self, plain: str) -> Iterable[tuple[SoughtValue, ...]]:
        if len(self._people) <= _FEW_PEOPLE:
            return (each for each in self._people if each[0].text in plain)
        words = self._by_word.keys() & {"", *_WORD.findall(plain)}
        return (person for word in words for person in self._by_word[word])

    def _in_plain(self, plain: str) -> bool:
        context = cache(partial(_Context.of, plain, in_own_log=self._in_own_log))

        def has(value: SoughtValue) -> bool:
            if is_distinctive(value.text):
                return bool(_word_offsets(value.text, plain))
            return bool(context(value.columns, value.tables).has(value.text))

        return any(all(map(has, person)) for person in self._candidates(plain))


def is_distinctive(text: str) -> bool:
    """Whether it is unlikely to stand in a text by chance."""
    if any(each.isalpha() for each in text) and not _TIME.fullmatch(text):
        return len(text.encode()) >= 6
    return sum(each.isdigit() for each in text) >= 9 and not _TIME.fullmatch(text)


class _Context(NamedTuple):
    """The parts of a text in which a column's values stand."""

    text: str
    starts: list[int]
    """Of single values."""
    lists: list[str]

    @classmethod
    def of(
        cls, text: str, columns: Collection[str], tables: Collection[str], in_own_log: bool
    ) -> "_Context":
        found = cls(text, [], [])
        names_table = in_own_log or bool(re.search(_any_word(tables), text))
        name = _any_word(x for x in columns if names_table or len(x) > _COMMON_NAME_CHARACTERS)
        for each in re.finditer(rf"{name}{_AFTER_NAME}{_EQUALS}", text):
            skipped = _BEFORE_VALUE.match(text, each.end())
            found.starts.extend([each.end(), *([skipped.end()] if skipped else [])])
        lists = re.findall(rf"{name}{_REST_OF_TUPLE}{_AFTER_NAME}{_IN}{_LIST}", text)
        found.lists.extend(x for x in lists if not _QUERY.match(x))
        # The value may come first: 42 = id, 42 AS id, or 42 id.
        first = rf"""(?<=[\w'"])(?:\s*=\s*|\s+(?:as\s+)?)[`"]?(?:\w+\.)?{name}"""
        for each in re.finditer(first, text):
            before = text[max(0, each.start() - 40) : each.start()]
            found.lists.extend(re.findall(r"""(?:'[^']*'|"[^"]*"|[\w.-]+)$""", before))
        if (rows := _VALUES.search(text)) and (names_table or re.search(name, text)):
            found.lists.append(text[rows.end() :])
        return found

    def has(self, value: str) -> bool:
        is_single = (x for x in self.starts if self.text.startswith(value, x))
        return any(_is_whole(self.text, x, x + len(value)) for x in is_single) or any(
            _is_whole(own, x, x + len(value))
            for own in self.lists
            for x in _word_offsets(value, own)
        )


def _any_word(words: Iterable[str]) -> str:
    choices = "|".join(re.escape(each.casefold()) for each in words if each) or "(?!)"
    return rf"(?<!\w)(?:{choices})(?!\w)"


def _is_whole(text: str, start: int, end: int) -> bool:
    """Whether the match is a whole value, unlike the 42 in 42.5, -42, a_42 or 10:42."""
    before, after = text[max(0, start - 1) : start], text[end : end + 3]
    return not (re.match(r"[\w.:#@-]", before) or re.match(r"(?!l\b)\w|[.:@-]\w", after))


def _word_offsets(value: str, text: str) -> list[int]:
    """The offsets at which the value occurs with no letter or digit joined to it."""
    found, start = [], text.find(value)
    while start >= 0:
        end = start + len(value)
        ends = (text[start - 1 : start], value[0]), (value[-1], text[end : end + 1])
        if not (
            any(starmap(_joins, ends)) or ("@" in value and _is_in_longer_address(text, start, end))
        ):
            found.append(start)
        start = text.find(value, end)
    return found


def _joins(one: str, other: str) -> bool:
    pair = one + other
    return len(pair) == 2 and pair.isascii() and (pair.isalpha() or pair.isdigit())


def _is_in_longer_address(text: str, start: int, end: int) -> bool:
    """Whether the match is part of a longer email address.

    In a path it is not, since the text around it is more likely a prefix or an extension.
    """
    before, after = text[max(0, start - 200) : start], text[end : end + 2]
    goes_on = re.fullmatch(r"[a-z0-9][._+-]", before[-2:]) or re.match(r"[.-][a-z0-9]", after)
    return bool(goes_on and not _IN_PATH.search(before))


def _content(text: str) -> str:
    return STRUCTURE.sub(" ", text)


def _decodings(text: str) -> list[str]:
    """The text as it is and URL-decoded, since % may be an escape or LIKE's wildcard."""
    return [_plain(text), *([_plain(unquote_plus(text))] if "%" in text else [])]


def _plain(text: str) -> str:
    """Without the escapes of JSON and SQL, however often they were applied, and in lower case."""
    if "\\" in text:
        text = _ESCAPE.sub(lambda x: chr(int(x[1], 16)) if x[1] else " " if x[2] else "", text)
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return unicodedata.normalize("NFC", text.replace("''", "'")).casefold()
