"""The row diffs of many commits on all cores, with the commits coming out in order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack

from rowline._core.errors import RowlineError
from rowline.emitters.files import cores
from rowline.emitters.protocol.change import Change, DataFile, total
from rowline.emitters.protocol.emitter import Entry
from rowline.facets.commit import Commit

# Past this, a diff may use every core and its whole memory limit, so it runs alone.
LARGE_BYTES = 16 << 20
MAX_WAITING_COMMITS = 1000
# In an object store a diff mostly waits, so many run at once, as long as their files are small.
_REMOTE_DIFFS, _REMOTE_BYTES = 32, 96 << 20
# A diff by key holds its rows, which can be a hundred times their files' size. Past this many
# rows, no more such diffs run at once than there are cores.
_FEW_ROWS = 10_000


def resolve_all(
    entries: Iterable[Entry], resolve: Callable[[Entry], Commit], *, keyed: bool
) -> Iterator[Commit]:
    """Like `map`: the commits before a failure are yielded, and then it is raised."""
    waiting: deque[Commit | Future[Commit]] = deque()
    running: deque[int] = deque()  # the bytes in the files of each diff that was handed over
    threads = most = 0

    def take() -> Commit:
        if not isinstance(first := waiting.popleft(), Future):
            return first
        commit = first.result()
        running.popleft()
        return commit

    def is_full() -> bool:
        has_no_room = len(running) >= most or sum(running) > _REMOTE_BYTES
        return (len(running) >= 2 * threads and has_no_room) or len(waiting) > MAX_WAITING_COMMITS

    with ExitStack() as stack:
        for entry in with_failure(entries):
            if isinstance(entry, RowlineError):
                waiting.append(_failed(entry))
                break
            files = files_to_read(entry.change, keyed=keyed)
            worthwhile = bool(files) and cores.worth_threads(files)
            if worthwhile and not threads:
                threads = cores.count()
                remote = cores.within_memory(_REMOTE_DIFFS) if cores.are_remote(files) else 0
                most = max(threads, remote)
                wide = narrow = stack.enter_context(cores.pool(most))
                if most > threads:
                    narrow = stack.enter_context(cores.pool(threads))
            if worthwhile and most > 1 and _runs_beside_others(entry.change, files, threads, keyed):
                holds_many = (keyed or entry.change.own_key) and _has_many_rows(files)
                waiting.append((narrow if holds_many else wide).submit(resolve, entry))
                running.append(sum(file.size or 0 for file in files))
            else:
                while worthwhile and waiting:
                    yield take()
                try:
                    waiting.append(resolve(entry))
                except RowlineError as error:
                    waiting.append(_failed(error))
                    break
            while waiting and (
                not isinstance(waiting[0], Future) or waiting[0].done() or is_full()
            ):
                yield take()
        while waiting:
            yield take()


def with_failure(entries: Iterable[Entry]) -> Iterator[Entry | RowlineError]:
    """Yield the log reader's error as the last item, so that earlier diffs can finish first."""
    try:
        yield from entries
    except RowlineError as error:
        yield error


def files_to_read(change: Change, *, keyed: bool) -> list[DataFile]:
    """The files that the diff is likely to open. They only decide where the diff runs."""
    compares = (keyed or change.own_key) and any(before for before, _ in change.files)
    opens = compares or change.before.lineage or change.after.lineage
    files = (file for pair in change.files for file in pair if file)
    return [file for file in files if file.deleted or (opens and not file.fresh)]


def _runs_beside_others(change: Change, files: list[DataFile], threads: int, keyed: bool) -> bool:
    """Whether the diff should run beside others, on one core."""
    spreads = keyed or bool(change.own_key) or len(files) >= 2 * threads
    large = sum(file.size or 0 for file in files) > LARGE_BYTES
    return change.portable and not (spreads and large)


def _has_many_rows(files: list[DataFile]) -> bool:
    rows = total([file.record_count for file in files])
    return rows is None or rows > _FEW_ROWS


def _failed(error: RowlineError) -> Future[Commit]:
    future: Future[Commit] = Future()
    future.set_exception(error)
    return future
