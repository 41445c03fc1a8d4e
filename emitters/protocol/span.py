"""The range of a table's history that the user asked for."""

import re
from collections.abc import Callable, Sequence
from datetime import date, datetime
from typing import NamedTuple

from rowline._core.errors import RowlineError
from rowline._core.times import parse_time

# A version, in the words of the table's format, or a time.
Bound = str | datetime


class Span(NamedTuple):
    """Both ends are inclusive. None is the first, or the latest."""

    start: Bound | None = None
    end: Bound | None = None
    branch: str | None = None
    statistics: bool = False  # give each data file its `bounds`, which costs memory
    recent: bool = False  # `start` is a time near the end, so the log may be searched backwards
    counts_rows: bool = False  # give each change its `rows_before`, which may read more metadata


def parse_bound(value: int | str | date | None, *, end: bool) -> Bound | None:
    """A version as text, or a time. An `end` that is a time covers all of its last unit."""
    if value is None:
        return None
    text = str(value).strip()
    if re.fullmatch(r"-?\d+(\+[a-z][\w.-]*)?", text):
        return text
    try:
        return parse_time(value if isinstance(value, date) else text, end=end)
    except RowlineError:
        raise RowlineError(
            f"{text!r} is neither a version nor a time; write a time as 2026-03-01 or "
            "2026-03-01T12:00:00Z"
        ) from None


def select(
    span: Span,
    count: int,
    place_of: Callable[[str], int],
    times: Callable[[], Sequence[tuple[int, datetime]]],
) -> range:
    """The indexes, among `count` commits, that a span covers.

    Writers' clocks can run backwards, so a span of time runs from the first step at or after its
    start to the last one at or before its end.
    """
    start, end = span.start, span.end
    timed = times() if isinstance(start, datetime) or isinstance(end, datetime) else ()
    first, last = 0, count - 1
    if isinstance(start, datetime):
        first = next((place for place, moment in timed if moment >= start), count)
    elif start is not None:
        first = place_of(start)
    if isinstance(end, datetime):
        last = next((place for place, moment in reversed(timed) if moment <= end), -1)
    elif end is not None:
        last = place_of(end)
    if isinstance(start, datetime) and isinstance(end, datetime):
        backwards = start > end
    else:
        backwards = isinstance(start, str) and isinstance(end, str) and first > last
    if backwards:
        raise RowlineError(f"--from {start} comes after --to {end}")
    return range(first, last + 1)
