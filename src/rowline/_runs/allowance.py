"""The time for which lineage may hold up a job."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class Allowance:
    """Seconds that are used up only by waiting, however long the job itself takes."""

    def __init__(self, seconds: float) -> None:
        self._left = seconds

    @contextmanager
    def spend(self, share: float = 1) -> Iterator[float]:
        """A monotonic deadline, at that share of what is left."""
        started = time.monotonic()
        try:
            yield started + max(0, self._left) * share
        finally:
            self._left -= time.monotonic() - started
