"""Which tables this watcher takes, and what the user has said about each."""

import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

from rowline.errors import RowlineError


def matches(pattern: str, label: str) -> bool:
    """A glob against a location or a catalog name: all of it, or its last parts."""
    pattern = pattern.rstrip("/")
    separator = "/" if "/" in label else "."
    return fnmatchcase(label, pattern) or fnmatchcase(label, f"*{separator}{pattern}")


class Assignment(NamedTuple):
    pattern: str
    value: str

    @classmethod
    def parse(cls, text: str, option: str, example: str) -> "Assignment":
        pattern, _, value = (part.strip() for part in text.partition("="))
        if not (pattern and value):
            raise RowlineError(f"{option} takes PATTERN=VALUE, such as {example}, not {text!r}")
        return cls(pattern, value)


def values_for(assignments: Sequence[Assignment], label: str) -> list[str]:
    return [value for pattern, value in assignments if matches(pattern, label)]


class Shard(NamedTuple):
    number: int = 0
    of: int = 1

    @classmethod
    def parse(cls, text: str) -> "Shard":
        match = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text.strip())
        if not match or int(match[1]) > int(match[2]) or not int(match[2]):
            raise RowlineError(f"--shard takes i/n, such as 1/3, not {text!r}")
        # So counting from 0, as a StatefulSet does, and from 1 both cover every table once.
        return cls(int(match[1]) % int(match[2]), int(match[2]))

    def owns(self, root: str) -> bool:
        return zlib.crc32(root.encode()) % self.of == self.number


@dataclass(frozen=True)
class Rules:
    include: Sequence[str] = ()
    exclude: Sequence[str] = ()
    shard: Shard = Shard()  # noqa: RUF009 (it is immutable)
    keys: Sequence[Assignment] = ()
    aliases: Sequence[Assignment] = ()

    def excludes(self, label: str) -> bool:
        """A pattern for a folder or a namespace covers all that is under it."""
        below = "/*" if "/" in label else ".*"
        patterns = (pattern.rstrip("/") for pattern in self.exclude)
        return any(matches(p, label) or matches(p + below, label) for p in patterns)

    def admits(self, label: str) -> bool:
        included = not self.include or any(matches(pattern, label) for pattern in self.include)
        return included and not self.excludes(label)
