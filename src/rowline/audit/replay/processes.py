"""A pool of sandbox processes, since starting one takes longer than most replays do."""

import threading
from contextlib import suppress

from rowline._core.worker import Worker

IDLE_SECONDS = 60.0

_idle: list[tuple[Worker, threading.Timer]] = []


def take() -> Worker:
    try:
        worker, timer = _idle.pop()
    except IndexError:
        return Worker()
    timer.cancel()
    return worker


def give_back(worker: Worker) -> None:
    """Keep the worker for reuse. It ends after a minute without work, or with this process."""

    def close() -> None:
        with suppress(ValueError):  # it has just been taken
            _idle.remove((worker, timer))
            worker.close()

    timer = threading.Timer(IDLE_SECONDS, close)
    timer.daemon = True
    _idle.append((worker, timer))
    timer.start()
