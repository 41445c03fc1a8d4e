"""Reading and writing times. A time without a zone is in UTC."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

from rowline._core.errors import RowlineError

MINUTE, HOUR, DAY = 60_000, 3_600_000, 86_400_000
"""In milliseconds."""

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_FIRST, _LAST = (
    (each.replace(tzinfo=UTC) - _EPOCH) // _MILLISECOND
    for each in (datetime.min, datetime.max)  # noqa: DTZ901
)
_TYPED = re.compile(
    r"(?P<day>\d{4}-?(?:\d\d-?\d\d|W\d\d-?\d))(?:[T_ ]+(?P<clock>\d[\d:.,]*))?"
    r" *(?P<offset>Z|[+-][\d:]+)?"
)
# The seconds that a time stands for, by the number of digits in its time of day.
_UNITS = {0: 86400, 2: 3600, 4: 60}


def parse_time(value: str | date, *, end: bool = False) -> datetime:
    """A time as a user types it, or as rowline prints it.

    Text stands for the whole of its last unit, such as a day or a second. This gives the first
    instant of that unit, or with `end` the last.
    """
    if isinstance(value, datetime):
        return _zoned(value)
    with suppress(ValueError):
        day, clock, offset = split_time(str(value))
        start = _zoned(datetime.fromisoformat(f"{day}T{clock or '00'}{offset}"))
        return start + timedelta(microseconds=(last_unit_nanoseconds(clock) - 1) // 1000 * end)
    raise RowlineError(f"{value!r} is not a time; write 2026-03-01 or 2026-03-01T12:00:00Z")


def split_time(text: str) -> tuple[str, ...]:
    """A typed time's day, time of day and offset from UTC. The last two may be empty."""
    if not (typed := _TYPED.fullmatch(text.strip().upper().replace("UTC", "Z"))):
        raise ValueError(text)
    return typed.groups("")


def last_unit_nanoseconds(clock: str) -> int:
    """How long a typed time of day lasts: a day if it is empty, and a minute for 12:30."""
    digits = sum(map(str.isdecimal, clock))
    return _UNITS.get(digits, 0) * 10**9 or int(10 ** max(15 - digits, 0))


def event_time(text: str) -> datetime:
    """An event's `eventTime`. Raises ValueError if it is not ISO 8601."""
    return _zoned(datetime.fromisoformat(text.upper()))


def _zoned(time: datetime) -> datetime:
    return time if time.tzinfo else time.replace(tzinfo=UTC)


def format_time(time: datetime) -> str:
    """ISO 8601 with milliseconds. Times in UTC all have one length, so they sort as text."""
    return time.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def display_time(time: datetime) -> str:
    return f"{time:%F %T} UTC"


def to_millis(time: datetime) -> int:
    """Milliseconds since 1970, kept within the years that `from_millis` can give back."""
    return min(max((_zoned(time) - _EPOCH) // _MILLISECOND, _FIRST), _LAST)


def from_millis(millis: int) -> datetime:
    return _EPOCH + timedelta(milliseconds=millis)


def now_millis() -> int:
    return to_millis(datetime.now(UTC))
