"""Dotted table names. As in Spark SQL, backticks hold a part that has odd characters."""

import re
from collections.abc import Sequence

Parts = tuple[str, ...]

_BARE = r"[^.`/]+"
_PART = rf"`(?:[^`]|``)+`|{_BARE}"


def split_name(text: str) -> Parts | None:
    """None for text that is no name, such as a path."""
    if not re.fullmatch(rf"(?:{_PART})(?:\.(?:{_PART}))*", text):
        return None
    return tuple(p[1:-1].replace("``", "`") if p[0] == "`" else p for p in re.findall(_PART, text))


def join_name(parts: Sequence[str]) -> str:
    return _join(parts, _BARE)


def spark_name(parts: Sequence[str]) -> str:
    """As Spark prints an identifier, which is what its integration puts in a symlink."""
    return _join(parts, r"[A-Za-z_][A-Za-z0-9_]*")


def _join(parts: Sequence[str], bare: str) -> str:
    return ".".join(p if re.fullmatch(bare, p) else f"`{p.replace('`', '``')}`" for p in parts)
