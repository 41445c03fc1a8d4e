"""`--sink folder:PATH` keeps each event in a file of its own."""

import hashlib
import os
from pathlib import Path

from rowline.plugins import Address, UnavailableError


class FolderSink:
    def __init__(self, address: Address) -> None:
        self._folder = Path(address.path)

    def send(self, event: bytes) -> None:
        # Named by its content, so that an event that comes twice is kept once.
        file = self._folder / f"{hashlib.sha256(event).hexdigest()}.json"
        try:
            with file.open("wb") as opened:
                opened.write(event)
                opened.flush()
                os.fsync(opened.fileno())
        except OSError as error:
            raise UnavailableError(f"cannot write in {self._folder}: {error.strerror}") from None

    def close(self) -> None:
        pass
