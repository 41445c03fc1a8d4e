"""A rule, and what it finds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from rowline._core.times import DAY, HOUR, MINUTE

if TYPE_CHECKING:
    from rowline.store.queries.commit_rows import CommitRow


@dataclass(frozen=True, eq=False)
class Rule:
    """Either `when` is its condition in SQL, or `use` names a ready-made rule. Times are in ms."""

    name: str
    origin: str
    """Where it was written, for error messages."""
    when: str | None = None
    use: str | None = None
    tables: Sequence[str] = ()
    exclude: Sequence[str] = ()
    notify: Sequence[str] = ()
    alerts_if_undecided: bool = False
    timeout: int = 10_000
    share: float = 0.3
    factor: float = 5.0
    learn: int = 8 * DAY
    after: int | None = None


class Destination(NamedTuple):
    name: str
    origin: str
    sink: str
    """Its URL as a sink, which names the secret and does not hold it."""


class RuleSet(NamedTuple):
    rules: Sequence[Rule] = ()
    destinations: Sequence[Destination] = ()


class Outcome(NamedTuple):
    """What a rule says of a commit, unless that is a plain no."""

    message: str
    is_decided: bool = True
    columns: tuple[str, ...] = ()
    """The columns that it is about, if not the whole table."""
    time: int | None = None
    """When it came true, if that is not the commit's time."""


class Finding(NamedTuple):
    rule: Rule
    commit: "CommitRow"
    outcome: Outcome

    @property
    def time(self) -> int:
        return self.outcome.time or self.commit.time


def undecided(what: str, reason: str | None = None) -> Outcome:
    return Outcome(f"{what} ({reason})" if reason else what, is_decided=False)


def duration(millis: float) -> str:
    """A length of time, as people would say it."""
    for unit, size in (("days", DAY), ("hours", HOUR), ("minutes", MINUTE)):
        if millis >= 2 * size:
            return f"{round(millis / size, 1):g} {unit}"
    return f"{round(millis / 1000, 1):g} seconds"
