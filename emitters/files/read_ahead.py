"""Files that will be read in a known order, fetched from an object store many at a time."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from typing import Generic, TypeVar

from rowline.emitters.files import cores
from rowline.emitters.storage import Storage

Key = TypeVar("Key", bound=Hashable)
Fetched = TypeVar("Fetched")

FILES_AHEAD = 64


class ReadAhead(Generic[Key, Fetched]):
    def __init__(
        self, fetch: Callable[[Key], Fetched], pool: ThreadPoolExecutor, plan: Iterable[Key]
    ) -> None:
        self._fetch, self._pool, self._plan = fetch, pool, iter(plan)
        self._fetching: dict[Key, Future[Fetched]] = {}

    def read(self, key: Key) -> Fetched:
        """What `fetch` gives or raises. A planned file that is passed over is dropped."""
        for planned in islice(self._plan, FILES_AHEAD - len(self._fetching)):
            self._fetching[planned] = self._pool.submit(self._fetch, planned)
        if key not in self._fetching:
            return self._fetch(key)
        while (first := next(iter(self._fetching))) != key:
            del self._fetching[first]
        return self._fetching.pop(key).result()


@contextmanager
def reading_ahead(
    fetch: Callable[[Key], Fetched], plan: Iterable[Key]
) -> Iterator[ReadAhead[Key, Fetched]]:
    with cores.pool(cores.within_memory(FILES_AHEAD)) as pool:
        yield ReadAhead(fetch, pool, plan)


def read_all(storage: Storage, locations: Sequence[str]) -> Iterator[bytes]:
    """The files' bytes, in order."""
    is_remote = len(locations) > 1 and not locations[0].startswith("/")
    return cores.in_order(
        storage.read, locations, cores.within_memory(FILES_AHEAD // 4) if is_remote else 1
    )
