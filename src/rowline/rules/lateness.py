"""The ready-made rule `late`, which fires when a table has had no write for too long."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from rowline._core.times import DAY, HOUR, MINUTE, display_time, from_millis
from rowline.rules.rule import Finding, Outcome, Rule, duration
from rowline.store.queries import commit_rows
from rowline.store.session import Session
from rowline.store.times import BEGINNING, FOREVER

WEEK = 7 * DAY
_WEEKS = 4
_LOOKBACK = (_WEEKS + 1) * WEEK
_FEWEST_PAUSES = 10
_RECENT_PAUSES = 3
_ABOUT = 2 * HOUR
_GRACE = 30 * MINUTE


class Limit(NamedTuple):
    """The longest time without a write that is not yet late, and the reason for it."""

    millis: int
    reason: str


def _with_margin(pause: int) -> int:
    return round(1.25 * pause) + _GRACE


def least_limit(rule: Rule, recent: Sequence[int]) -> int:
    """A lower bound of the limit, which is cheap since it needs only the last few writes."""
    pauses = (b - a for a, b in pairwise(recent[-_RECENT_PAUSES - 1 :]))
    return rule.after or _with_margin(min(pauses, default=0))


def limit_after(rule: Rule, times: Sequence[int]) -> Limit | None:
    """The limit after the last of the table's write `times`, or None if they are too few."""
    if rule.after:
        return Limit(rule.after, f"the limit is {duration(rule.after)}")
    last, least = times[-1], least_limit(rule, times)
    times = times[bisect_left(times, last - _LOOKBACK) :]
    # The fifteenth day's write may come earlier in the day than the first one's did.
    if last - times[0] >= 2 * WEEK - DAY and _keeps_a_schedule(times, slack := _slack(times)):
        moments, about = (last - n * WEEK for n in range(1, _WEEKS + 1)), max(_ABOUT, slack)
        usual = max(pause for each in moments for pause in _pauses_around(times, each, about))
        reason = f"at this time of the week it has paused for {duration(usual)} at most"
        return Limit(max(_with_margin(usual), least), reason)
    if last - times[0] <= WEEK or len(times) <= _FEWEST_PAUSES:
        return None
    longest = max(b - a for a, b in pairwise(times))
    reason = f"its longest pause in {duration(last - times[0])} was {duration(longest)}"
    return Limit(max(2 * longest + _GRACE, least), reason)


def _slack(times: Sequence[int]) -> int:
    """How far a write may be from its time, and still be that scheduled write."""
    return max(5 * MINUTE, round(0.25 * median(b - a for a, b in pairwise(times))))


def _keeps_a_schedule(times: Sequence[int], slack: int) -> bool:
    """Whether nearly all writes of the last week came when one had come a week before."""
    start = bisect_right(times, times[-1] - WEEK)

    def had_one(time: int) -> bool:
        return bisect_left(times, time - slack) < bisect_right(times, time + slack)

    return sum(had_one(each - WEEK) for each in times[start:]) >= 0.95 * (len(times) - start)


def _pauses_around(times: Sequence[int], moment: int, about: int) -> Iterator[int]:
    """The pauses that began at about the moment, or else the one that was under way then."""
    first, end = bisect_left(times, moment - about), bisect_right(times, moment + about)
    return (b - a for a, b in pairwise(times[max(min(first, end - 1), 0) : end + 1]))


def _finding(session: Session, rule: Rule, commit_id: str, limit: Limit) -> Finding:
    [commit] = commit_rows.by_id(session, [commit_id])
    since = display_time(from_millis(commit.time))
    message = f"no write was reported for {duration(limit.millis)} after {since}; {limit.reason}"
    return Finding(rule, commit, Outcome(message, time=commit.time + limit.millis))


def in_history(
    session: Session, rule: Rule, table_id: str, since: int, until: int, horizon: int
) -> Iterator[Finding]:
    """Each time that the table became late between the two times."""
    writes = commit_rows.writes(session, table_id, BEGINNING)
    times = list(writes.values())
    for index, (commit_id, time) in enumerate(writes.items()):
        is_last = index + 1 == len(times)
        following = until if is_last else min(times[index + 1], until)
        recent = times[max(index - _RECENT_PAUSES, 0) : index + 1]
        # Pruned commits would look like pauses.
        if following < since or (time < horizon and not is_last):
            continue
        if following - time > least_limit(rule, recent):
            start = min(bisect_left(times, max(time - _LOOKBACK, horizon)), index)
            limit = limit_after(rule, times[start : index + 1])
            if limit and since <= time + limit.millis < following:
                yield _finding(session, rule, commit_id, limit)


class DueTimes:
    """Remembers when each table can next be late, so that it is not read again before then."""

    def __init__(self) -> None:
        self._next_look: dict[tuple[str, str], int] = {}
        self._limits: dict[tuple[str, str], tuple[str, Limit | None]] = {}

    def late(
        self, session: Session, rule: Rule, table_id: str, now: int, horizon: int
    ) -> Finding | None:
        """`now` is a time up to which the store has all of the table's commits."""
        key = rule.name, table_id
        if now <= self._next_look.get(key, BEGINNING):
            return None
        self._next_look[key] = now + (min(rule.after, _GRACE) if rule.after else _GRACE)
        if not (recent := commit_rows.writes(session, table_id, BEGINNING, _RECENT_PAUSES + 1)):
            return None
        commit_id, time = list(recent.items())[-1]
        due = time + least_limit(rule, list(recent.values()))
        if now > due:
            if self._limits.get(key, ("", None))[0] != commit_id:
                since = min(max(time - _LOOKBACK, horizon), time)
                writes = recent if rule.after else commit_rows.writes(session, table_id, since)
                self._limits[key] = commit_id, limit_after(rule, list(writes.values()))
            limit = self._limits[key][1]
            due = time + limit.millis if limit else FOREVER
            if limit and now > due:
                return _finding(session, rule, commit_id, limit)
        # A write may come meanwhile, with a shorter limit of its own.
        self._next_look[key] = min(self._next_look[key], due)
        return None
