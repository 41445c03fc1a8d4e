"""Reading the files of a Delta log. In an object store, many are fetched at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import msgspec

from rowline._core.errors import RowlineError, UnknowableError
from rowline.emitters.delta.actions import Actions, parse_actions
from rowline.emitters.delta.checkpoint import read_checkpoint
from rowline.emitters.delta.listing import Listing, commit_name
from rowline.emitters.files.read_ahead import read_all, reading_ahead
from rowline.emitters.storage import Storage


class _Checksum(msgspec.Struct, rename="camel"):
    num_files: int


_CHECKSUM = msgspec.json.Decoder(_Checksum)


class LogFiles:
    def __init__(self, storage: Storage, root: str, listing: Listing) -> None:
        self._storage, self._listing = storage, listing
        self.folder = f"{root}/_delta_log"
        self.statistics = False
        """Whether adds keep their statistics."""
        self._fetch: Callable[[str], bytes] = storage.read

    @contextmanager
    def reading_ahead(self, versions: Iterable[int], *, checksums: bool = True) -> Iterator[None]:
        if self.folder.startswith("/"):
            yield
            return
        kinds = {"json": self._listing.commits, "crc": self._listing.checksums if checksums else ()}
        plan = (
            f"{self.folder}/{v:020}.{kind}" for v in versions for kind in kinds if v in kinds[kind]
        )
        with reading_ahead(self._storage.read, plan) as ahead:
            self._fetch = ahead.read
            try:
                yield
            finally:
                self._fetch = self._storage.read

    def actions(self, version: int) -> Actions:
        location = f"{self.folder}/{commit_name(version)}"
        return parse_actions(self._fetch(location), location, self.statistics)

    def file_count(self, version: int) -> int | None:
        """The table's live files by the version's .crc, which is optional, and is written later."""
        if version not in self._listing.checksums:
            return None
        try:
            return _CHECKSUM.decode(self._fetch(f"{self.folder}/{version:020}.crc")).num_files
        except (UnknowableError, msgspec.DecodeError):
            return None

    def route(self, version: int, *, files: bool) -> tuple[Actions, Iterator[Actions]] | None:
        """A checkpoint's actions, and those of the log files from there to the version."""
        failure = None
        while route := self._listing.route(version):
            base, names = route
            if base < 0:
                return Actions(), self._read_all(names)
            parts = self._listing.checkpoints[base]
            try:
                wanted = {"files": files, "statistics": self.statistics}
                checkpoint = read_checkpoint(self._storage, self.folder, parts, **wanted)
                return checkpoint, self._read_all(names)
            except RowlineError as error:
                # A writer that crashed leaves a broken checkpoint, and goes on without it.
                failure = failure or error
                del self._listing.checkpoints[base]
        if failure:
            raise failure
        return None

    def _read_all(self, names: Sequence[str]) -> Iterator[Actions]:
        locations = [f"{self.folder}/{name}" for name in names]
        for location, data in zip(locations, read_all(self._storage, locations), strict=True):
            actions = parse_actions(data, location, self.statistics)
            if location.endswith(".compacted.json"):
                actions.drop_removed_adds()
            yield actions
