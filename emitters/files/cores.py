"""Reading files on every core. Arrow, NumPy and DuckDB work without the interpreter lock."""

import resource
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any, TypeVar

from rowline._core.memory import memory_limit
from rowline.emitters.protocol.change import DataFile

Item = TypeVar("Item")
Result = TypeVar("Result")

# Below this, handing a local file to another thread costs more than reading it.
THREAD_BYTES = 1 << 20
REMOTE_THREADS = 8
_BYTES_A_THREAD = 128 << 20
# `ulimit -v` also counts what the allocator reserves for a thread, and two pools may run at once.
_ADDRESSES_A_THREAD = 512 << 20

_thread = threading.local()


def count() -> int:
    """How many threads to use: Arrow's count, or 1 inside a thread of one of these pools."""
    import pyarrow as pa

    return 1 if _is_pooled() else int(pa.cpu_count())


def are_remote(files: Sequence[DataFile]) -> bool:
    return any(not file.location.startswith("/") for file in files)


def worth_threads(files: Sequence[DataFile]) -> bool:
    return are_remote(files) or sum(file.size or 0 for file in files) >= THREAD_BYTES


def threads_for(files: Sequence[DataFile]) -> int:
    """How many of the files to read at once. In an object store, a thread mostly waits."""
    if _is_pooled() or not worth_threads(files):
        return 1
    return max(count(), within_memory(REMOTE_THREADS)) if are_remote(files) else count()


def within_memory(threads: int) -> int:
    """Fewer where memory is short, as each thread has a stack of its own, and what it reads."""
    room = memory_limit() // _BYTES_A_THREAD
    if (addresses := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        room = min(room, addresses // _ADDRESSES_A_THREAD)
    return min(threads, max(2, room))


def _is_pooled() -> bool:
    return getattr(_thread, "pooled", False)


class _Pool(ThreadPoolExecutor):
    def submit(self, *call: Any, **arguments: Any) -> Future[Any]:
        try:
            return super().submit(*call, **arguments)
        except RuntimeError as error:
            if "start new thread" in str(error):
                raise MemoryError from error
            raise


@contextmanager
def pool(threads: int) -> Iterator[ThreadPoolExecutor]:
    executor = _Pool(threads, "rowline", lambda: setattr(_thread, "pooled", True))
    try:
        yield executor
    finally:
        executor.shutdown(cancel_futures=True)


def in_order(
    call: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Iterator[Result]:
    """`map`, working a little ahead. Of several failures, the first item's is the one raised."""
    if threads < 2:
        yield from map(call, items)
        return
    with pool(threads) as executor:
        ahead: deque[Future[Result]] = deque()
        for item in items:
            ahead.append(executor.submit(call, item))
            if len(ahead) >= 2 * threads:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()


def in_background(
    call: Callable[[Item], Result],
    items: Iterable[Item],
    is_worthwhile: Callable[[Item], bool],
    threads: int,
) -> Iterator[Result]:
    """`map`, which hands the worthwhile items to threads while it fetches the next.

    If `items` raises, the results of the earlier ones still come first.
    """
    ahead: deque[Future[Result]] = deque()

    def results(*, leaving: int) -> Iterator[Result]:
        while len(ahead) > leaving:
            yield ahead.popleft().result()

    with pool(threads) as executor:
        waiting = iter(items)
        while True:
            try:
                item = next(waiting)
            except Exception as error:
                yield from results(leaving=0)
                if isinstance(error, StopIteration):
                    return
                raise
            if is_worthwhile(item):
                yield from results(leaving=2 * threads - 2)
                ahead.append(executor.submit(call, item))
            else:
                yield from results(leaving=0)
                yield call(item)
            del item


def interleaved(streams: Iterable[Iterator[Item]], threads: int) -> Iterator[Item]:
    """All the streams' items. A few streams work at once and take turns, always in one order."""
    if threads < 2:
        yield from chain.from_iterable(streams)
        return
    with pool(threads) as executor:

        def advance(stream: Iterator[Item]) -> tuple[Iterator[Item], Future[list[Item]]]:
            return stream, executor.submit(list, islice(stream, 1))

        waiting = iter(streams)
        ahead = deque(map(advance, islice(waiting, 2 * threads)))
        while ahead:
            stream, future = ahead.popleft()
            items = future.result()
            ahead.extend(map(advance, [stream] if items else islice(waiting, 1)))
            yield from items
