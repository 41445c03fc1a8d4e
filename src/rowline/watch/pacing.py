"""When to poll a table again."""

from dataclasses import dataclass

MAX_BACKOFF_SECONDS = 300.0
IDLE_INTERVALS = 15
# A commit is noticed within this share of the time for which its table had been idle.
_SHARE_OF_IDLE_TIME = 0.05


@dataclass(frozen=True)
class Pacing:
    """Times are in seconds."""

    interval: float
    idle_interval: float | None = None

    def after_failures(self, count: int) -> float:
        """The first retries use the normal interval, as the cause is often a half-written file."""
        backoff = min(self.interval * 2.0 ** min(count - 3, 16), MAX_BACKOFF_SECONDS)
        return max(self.interval, backoff)

    def after_idling(self, seconds: float) -> float:
        longest = self.idle_interval or min(IDLE_INTERVALS * self.interval, MAX_BACKOFF_SECONDS)
        return max(self.interval, min(_SHARE_OF_IDLE_TIME * seconds, longest))
