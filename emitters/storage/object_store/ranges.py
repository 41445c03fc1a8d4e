"""An object as a file that Arrow can read, in as few requests as it can."""

import io
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from rowline.emitters.storage.object_store.bucket import Bucket

# Arrow looks for a footer in so many bytes at the end.
FOOTER_BYTES = 64 << 10
# So many bytes come in about the time that one more request would take.
SMALL_BYTES = 1 << 20
PREFETCH_BYTES = 32 << 20


@dataclass
class _Window:
    """The part that is held of a range which is read from its start to its `end`."""

    start: int
    data: memoryview
    end: int

    def has(self, position: int) -> bool:
        return self.start <= position < self.start + len(self.data)


class RangeReader(io.RawIOBase):
    def __init__(self, bucket: Bucket, key: str, expected_size: int | None) -> None:
        """The first request tells the true size, and fetches the footer if it is where expected."""
        self._bucket, self._key, self._position = bucket, key, 0
        expected = expected_size or FOOTER_BYTES
        start = 0 if expected <= SMALL_BYTES else expected - FOOTER_BYTES
        meta, data = bucket.head_and_range(key, start, max(expected, 1))
        self._size: int = meta["size"]
        self._windows = [_Window(start, memoryview(data), start + len(data))]

    def prefetch(self, ranges: Sequence[tuple[int, int]]) -> None:
        """Fetch side by side the ranges that will be read next, or of large ones the first part."""
        first = self._windows[0]
        clipped = ((max(start, 0), min(end, self._size)) for start, end in ranges)
        wanted = [(a, b) for a, b in clipped if a < b and not (first.has(a) and first.has(b - 1))]
        total = sum(end - start for start, end in wanted)
        parts = [
            (a, min(b, a + max(FOOTER_BYTES, PREFETCH_BYTES * (b - a) // total))) for a, b in wanted
        ]
        del self._windows[1:]
        for (start, end), data in zip(
            wanted, self._bucket.get_ranges(self._key, parts), strict=True
        ):
            self._windows.append(_Window(start, memoryview(data), end))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        parts, end = [], self._size if size < 0 else min(self._position + size, self._size)
        while self._position < end and (part := self._next_part(self._position, end)):
            parts.append(part)
            self._position += len(part)
        return b"".join(parts)

    def _next_part(self, start: int, end: int) -> bytes | memoryview:
        for window in reversed(self._windows):
            if window.has(start):
                return window.data[start - window.start : end - window.start]
        for window in self._windows:
            length = min(len(window.data), window.end - start)
            # A short read is only of a page's header, so it does not move the window.
            if window.start <= start and FOOTER_BYTES < end - start < length:
                data = self._bucket.get_range(self._key, start=start, length=length)
                window.start, window.data = start, memoryview(data)
                return window.data[: end - start]
        return self._bucket.get_range(self._key, start=start, length=end - start)


class RemoteFile(pa.PythonFile):  # type: ignore[misc]
    def __init__(self, reader: RangeReader, mode: str) -> None:
        self.prefetch = reader.prefetch
