"""Following an Iceberg table, by what its catalog says or by the numbers of its metadata files."""

import time
from collections.abc import Iterator, Sequence
from itertools import dropwhile

from msgspec.structs import replace

from rowline.emitters.iceberg.history import BranchStep
from rowline.emitters.iceberg.locate import MetadataFolder, is_metadata_file
from rowline.emitters.iceberg.log import IcebergLog
from rowline.emitters.protocol.emitter import Entry
from rowline.emitters.protocol.follower import Cursor, Start, TableGone, TableReplaced
from rowline.emitters.storage import Storage

_LOST_TRACK = "+gap.after"
_LISTING_SECONDS = 600


class IcebergFollower:
    def __init__(self, storage: Storage, root: str, cursor: Cursor | None, start: Start) -> None:
        self.cursor = cursor
        self._storage, self._root, self._start = storage, root, start
        self._log: IcebergLog | None = None
        self._folder = MetadataFolder(storage, root)
        self._list_at = 0.0
        self._folder_tag: str | None = None

    def log(self, location: str) -> IcebergLog:
        file = location if is_metadata_file(location) else self._folder.latest()
        if file is None:
            raise TableGone("the table's metadata is gone")
        return IcebergLog(self._storage, self._root, file, self._log)

    def _newest(self, known: str | None) -> str | None:
        """Trying the next file number is cheap, but only a listing shows a restarted count."""
        local = self._root.startswith("/")
        folder_tag = self._storage.tag(self._folder.location) if local else None
        if known and time.monotonic() < self._list_at and folder_tag == self._folder_tag:
            return self._folder.newest_after(known)
        newest = self._folder.latest()
        self._list_at, self._folder_tag = time.monotonic() + _LISTING_SECONDS, folder_tag
        return newest

    def poll(self, location: str) -> Iterator[Entry]:
        cursor, tag = self.cursor, None
        done = cursor.file if cursor else None
        if not is_metadata_file(location):
            if cursor and done and cursor.tag != self._storage.tag(done):
                done = None
            newest = self._newest(done)
            if newest is None:
                raise TableGone("the table's metadata is gone")
            location, tag = newest, None if newest == done else self._storage.tag(newest)
        if location == done:
            return
        log = self.log(location)
        if cursor and cursor.table_id not in (None, log.table_id()):
            raise TableReplaced
        self._log = log
        steps = log.steps("main", cursor.version if cursor else None)
        pending = _after(log, steps, cursor) if cursor else _from(steps, self._start)
        for step in pending:
            for entry in log.entry(step, "main", counts_rows=True):
                self.cursor = Cursor.after(entry.commit)
                yield entry
        # Only now does the file count as done.
        self.cursor = replace(self.cursor or _cursor_at_end(log, steps), file=location, tag=tag)


def _cursor_at_end(log: IcebergLog, steps: Sequence[BranchStep]) -> Cursor:
    if not steps:
        return Cursor(table_id=log.table_id())
    last = steps[-1]
    return Cursor(
        table_id=log.table_id(),
        version=last.version,
        table_version=None if last.after is None else str(last.after),
        committed_ms=last.timestamp_ms,
    )


def _from(steps: Sequence[BranchStep], start: Start) -> Sequence[BranchStep]:
    if start.time_ms is not None:
        for place in reversed(range(len(steps))):
            moment = steps[place].timestamp_ms
            if moment <= start.time_ms if start.latest else moment < start.time_ms:
                return steps[place if start.latest else place + 1 :]
    return steps


def _after(log: IcebergLog, steps: Sequence[BranchStep], cursor: Cursor) -> Sequence[BranchStep]:
    if cursor.version is None:
        return steps
    places = {step.version: place for place, step in enumerate(steps)}
    snapshot, _, suffix = cursor.version.partition("+")
    if cursor.version in places:
        return steps[places[cursor.version] + 1 :]
    if snapshot == "-1":
        return [step for step in steps if step.timestamp_ms > cursor.committed_ms or step.after]
    if snapshot in places and not suffix.startswith("gap"):
        # The metadata file or the log entry that showed this step has been cleaned away.
        return steps[places[snapshot] + 1 :]
    # The cursor's snapshot has expired. It was in the last gap that begins before its time.
    for place in reversed(range(len(steps))):
        opens = steps[place - 1].timestamp_ms if place else 0
        if steps[place].kind == "gap" and opens <= cursor.committed_ms <= steps[place].timestamp_ms:
            # pyiceberg clears the id of an expired parent, which leaves the sequence numbers.
            survivor = log.table.snapshots[int(steps[place + 1].version)]
            nothing_missed = (
                str(survivor.parent_snapshot_id) == cursor.table_version
                or survivor.sequence_number - 1 == cursor.sequence_number
            )
            return steps[place + nothing_missed :]
    # It was rolled back and expired. Or it came from a failed commit's metadata file, and then
    # the commit that won has its sequence number, and may be older.
    snapshots = log.table.snapshots
    same_sequence = {
        each for each in snapshots if snapshots[each].sequence_number == cursor.sequence_number != 0
    }
    later = list(
        dropwhile(
            lambda s: s.timestamp_ms < cursor.committed_ms and s.after not in same_sequence, steps
        )
    )
    if cursor.version.endswith(_LOST_TRACK):
        return later
    return [
        BranchStep("gap", snapshot + _LOST_TRACK, cursor.committed_ms, int(snapshot), None),
        *later,
    ]
