"""Which tables a watcher follows, and the keys, aliases and captured columns of each."""

import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

from rowline._core.errors import RowlineError


class LabelMatcher(NamedTuple):
    """Matches glob patterns against a table's label, which is its location or catalog name."""

    label: str
    # The folders above a source, which a relative pattern must not match by chance.
    prefix: str = ""

    def matches(self, pattern: str) -> bool:
        """An absolute pattern must match the whole label, and a relative one its last parts."""
        pattern = pattern.rstrip("/")
        if pattern.startswith("/") or "://" in pattern:
            return fnmatchcase(self.label, pattern)
        rest = self.label.removeprefix(self.prefix)
        return fnmatchcase(self._separator + rest, f"*{self._separator}{pattern}")

    def is_under(self, pattern: str) -> bool:
        return self.matches(f"{pattern.rstrip('/')}{self._separator}*")

    @property
    def _separator(self) -> str:
        return "/" if "/" in self.label else "."


class Assignment(NamedTuple):
    pattern: str
    value: str

    @classmethod
    def parse(cls, text: str, option: str, example: str) -> "Assignment":
        pattern, _, value = (part.strip() for part in text.partition("="))
        if not (pattern and value):
            raise RowlineError(
                f"{option} takes PATTERN=VALUE, such as orders={example}, not {text!r}"
            )
        return cls(pattern, value)


def values_for(assignments: Sequence[Assignment], table: LabelMatcher) -> list[str]:
    return [value for pattern, value in assignments if table.matches(pattern)]


class Shard(NamedTuple):
    number: int = 0
    total: int = 1

    @classmethod
    def parse(cls, text: str) -> "Shard":
        match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text.strip())
        if not match or int(match[1]) > int(match[2]) or not int(match[2]):
            raise RowlineError(f"--shard takes i/n, such as 1/3, not {text!r}")
        # With the modulo, shards may be numbered from 0, as in a StatefulSet, or from 1.
        return cls(int(match[1]) % int(match[2]), int(match[2]))

    def owns(self, root: str) -> bool:
        return zlib.crc32(root.encode()) % self.total == self.number


@dataclass(frozen=True)
class TableRules:
    include: Sequence[str] = ()
    exclude: Sequence[str] = ()
    shard: Shard = Shard()  # noqa: RUF009 (it is immutable)
    keys: Sequence[Assignment] = ()
    by_key: bool = False
    aliases: Sequence[Assignment] = ()
    captures: Sequence[Assignment] = ()
    capture_days: int | None = None
    counted: Sequence[str] = ()

    def counts_columns(self, table: LabelMatcher) -> bool:
        return matches_any(table, self.counted)

    def unused_patterns(self, tables: Sequence[LabelMatcher]) -> Iterator[tuple[str, str]]:
        """The patterns that match none of the tables, each with the option that gave it."""
        options = {"table-key": self.keys, "table-alias": self.aliases, "capture": self.captures}
        for option, assignments in options.items():
            for pattern in dict.fromkeys(each.pattern for each in assignments):
                if not any(table.matches(pattern) for table in tables):
                    yield f"--{option}", pattern

    def excludes(self, table: LabelMatcher) -> bool:
        return matches_any(table, self.exclude)

    def includes(self, table: LabelMatcher) -> bool:
        return (not self.include or matches_any(table, self.include)) and not self.excludes(table)


def matches_any(table: LabelMatcher, patterns: Sequence[str]) -> bool:
    """A pattern for a folder or a namespace covers all that is under it."""
    return any(table.matches(pattern) or table.is_under(pattern) for pattern in patterns)
