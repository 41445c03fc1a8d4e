"""The calls that we make to a store, with each failure told apart from a missing object."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import structlog
from obstore.exceptions import AlreadyExistsError, PreconditionError

from rowline._core.errors import FileGoneError, RowlineError
from rowline.emitters.storage.conditional import Revision
from rowline.emitters.storage.object_store.failures import (
    explain,
    is_absent,
    is_not_implemented,
    is_past_the_end,
)

log = structlog.get_logger()

# A refusal can leave no trace: the rival's write is still under way, or it has deleted its file.
_PAUSES = (0, 0, 0.05, 0.2, 0.8)


class _Fetched(NamedTuple):
    bytes: Callable[[], Any]


class Bucket:
    """obstore's methods. Raises FileGoneError for an object that is gone, else RowlineError."""

    def __init__(self, url: str, store: Any) -> None:
        self._url, self._store = url, store
        self._takes_conditions = True

    def get(self, key: str) -> _Fetched:
        with self._explaining(key):
            content = self._store.get(key).bytes()
        return _Fetched(lambda: content)

    def get_range(self, key: str, *, start: int, length: int) -> bytes:
        """Fewer bytes, or none, where the object ends first."""
        if length <= 0:
            return b""
        with self._explaining(key):
            try:
                return bytes(self._store.get_range(key, start=start, length=length))
            except Exception as error:
                if is_past_the_end(error):
                    return b""
                raise

    def get_ranges(self, key: str, ranges: Sequence[tuple[int, int]]) -> Sequence[Any]:
        """Side by side, and in one request where they nearly touch. All must lie in the object."""
        if not ranges:
            return ()
        starts, ends = zip(*ranges, strict=True)
        with self._explaining(key):
            return list(self._store.get_ranges(key, starts=starts, ends=ends, coalesce=64 << 10))

    def head(self, key: str) -> Any:
        # A reply to HEAD has no body, so it cannot say whether the key or the bucket is missing.
        return self.head_and_range(key, 0, 1)[0]

    def head_and_range(self, key: str, start: int, end: int) -> tuple[Any, Any]:
        with self._explaining(key):
            try:
                reply = self._store.get(key, options={"range": (start, end)})
            except Exception as error:
                if is_past_the_end(error):
                    return self._store.head(key), b""
                raise
            return reply.meta, reply.bytes()

    def list_with_delimiter(self, prefix: str | None) -> Any:
        with self._explaining(prefix or "", may_be_gone=False):
            return self._store.list_with_delimiter(prefix)

    def list(self, prefix: str | None, **options: Any) -> Iterator[Any]:
        with self._explaining(prefix or "", may_be_gone=False):
            yield from self._store.list(prefix or None, **options)

    def put(self, key: str, data: bytes) -> None:
        with self._explaining(key, may_be_gone=False):
            self._store.put(key, data)

    def revision(self, key: str) -> Revision:
        with self._explaining(key):
            reply = self._store.get(key)
            identity = {name: reply.meta[name] for name in ("e_tag", "version") if reply.meta[name]}
            return Revision(bytes(reply.bytes()), identity)

    def put_if(self, key: str, data: bytes, expected: Revision | None) -> bool:
        """Whether the object was as `expected`, or absent for None, and so has been written."""
        for pause in _PAUSES:
            time.sleep(pause)
            if self._accepts(key, data, expected):
                return True
            try:
                found = self.revision(key)
            except FileGoneError:
                found = None
            if found != expected:
                # A write whose reply was lost is sent again, and then fails on its own first copy.
                return found is not None and found.data == data
        # Callers try again after a lost race, which here would never end.
        raise RowlineError(
            f"cannot write {self._url}/{key}: the store refuses although the condition holds"
        )

    def _accepts(self, key: str, data: bytes, expected: Revision | None) -> bool:
        mode = expected.identity if expected else "create"
        with self._explaining(key, may_be_gone=False):
            try:
                self._store.put(key, data, mode=mode if self._takes_conditions else "overwrite")
            except (AlreadyExistsError, PreconditionError):
                return False
            except Exception as error:
                if not (self._takes_conditions and is_not_implemented(error)):
                    raise
                log.warning("no_conditional_writes", store=self._url, remedy="use one writer")
                self._takes_conditions = False
                self._store.put(key, data)
        return True

    def delete(self, key: str) -> None:
        with self._explaining(key):
            self._store.delete(key)

    @contextmanager
    def _explaining(self, key: str, *, may_be_gone: bool = True) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if may_be_gone and is_absent(error):
                raise FileGoneError(f"{self._url}/{key}") from None
            cause = explain(error, self._url.partition(":")[0])
            raise RowlineError(f"cannot reach {self._url}/{key}: {cause}") from None
