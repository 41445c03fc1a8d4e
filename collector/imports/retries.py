"""An import has no delivery loop to try again for it, so it does as `send` does."""

import time
from collections.abc import Callable

from rowline.collector import send
from rowline.collector.sinks import RejectedError, SinkError, UnavailableError

_LONGEST_WAIT = 60.0


def with_retries(attempt: Callable[[], SinkError | None]) -> SinkError | None:
    for delay in send.RETRY_DELAYS:
        failure = attempt()
        if failure is None or isinstance(failure, RejectedError):
            return failure
        asked = failure.retry_after if isinstance(failure, UnavailableError) else 0
        time.sleep(max(delay, min(asked, _LONGEST_WAIT)))
    return attempt()
