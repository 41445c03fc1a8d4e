"""S3, GCS and Azure through obstore."""

import io
import re
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from obstore.store import from_url

# obstore's own default retries for three minutes, which reads as a hang.
_RETRY: Any = {"max_retries": 4, "retry_timeout": timedelta(seconds=30)}


def connect(scheme: str, authority: str, options: Mapping[str, Any]) -> Any:
    """A bucket or container, with the cloud's usual credentials unless `options` has others."""
    url = f"{'abfss' if scheme == 'wasbs' else scheme}://{authority}"
    return from_url(url, retry_config=_RETRY, **options)


def explain(error: Exception) -> str:
    """The error's first line, less any query string, where a signature would be."""
    return re.sub(r"\?\S+", "", str(error).partition("\n")[0])[:300]


class RangeReader(io.RawIOBase):
    """An object as a file that fetches only the bytes that are read."""

    def __init__(self, store: Any, key: str) -> None:
        self._store, self._key = store, key
        self._size: int = store.head(key)["size"]
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        end = self._size if size < 0 else min(start + size, self._size)
        if end <= start:
            return b""
        self._position = end
        return bytes(self._store.get_range(self._key, start=start, end=end))
