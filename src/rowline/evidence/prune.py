"""Removes the evidence of old commits, so that the rest of each chain still verifies.

A chain is cut one segment at a time. The cut is first written into the head, from when on the
records count as gone, and then their files are deleted.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import takewhile

from msgspec.structs import replace

from rowline._core.errors import FileGoneError, RowlineError
from rowline._core.times import to_millis
from rowline.evidence.chain import Chain
from rowline.evidence.folder import EvidenceFolder, StoredRecord
from rowline.evidence.head import Archive, Cut
from rowline.evidence.pack import delete_loose, pack_step, update
from rowline.evidence.segments import Segment, loose_chain, read_segment
from rowline.evidence.shared_row_ids import SharedRowIds
from rowline.evidence.table import TableFolder

_OUTLINE = ("committedAt", "format", "tableId", "version", "kind")


@dataclass
class PrunedEvidence:
    """What was removed. `bytes` counts captured values, id sets and compressed records."""

    records: int = 0
    bytes: int = 0
    held: list[str] = field(default_factory=list)  # tables that --capture-days holds back
    problems: list[str] = field(default_factory=list)  # tables that could not be pruned


def prune(folder: EvidenceFolder, before_ms: int, *, dry_run: bool = False) -> PrunedEvidence:
    """Remove every table's records of commits made before that time, with their files.

    A table that fails is named in `problems`, and the others are still pruned. Only the first
    run on a folder with 0.1.0's id sets needs to read every table, and raises if it cannot.
    """
    folder.refuse_newer()
    result, shared = PrunedEvidence(), SharedRowIds(folder)
    if not dry_run:
        shared.prepare()
    for table in TableFolder.all_in(folder):
        pruner = _TablePruner(table, before_ms, shared, result)
        try:
            (pruner.count if dry_run else pruner.run)()
        except RowlineError as error:
            result.problems.append(f"the evidence in {table.location} was not pruned: {error}")
    return result


@dataclass
class _TablePruner:
    table: TableFolder
    before_ms: int
    shared: SharedRowIds
    result: PrunedEvidence

    def run(self) -> None:
        table = self.table
        while True:
            head = table.head()
            archive = head.archive
            if archive.delete_loose:
                delete_loose(table, archive)
            elif archive.delete_pruned:
                delete_pruned(table, archive, self.shared)
            elif archive.segments and not archive.bookmark:
                if not self._cut_first_segment(archive):
                    return
            elif head.newest == archive.link:
                return
            else:
                head = Chain(table).make_final(self._is_old)
                pack_step(table, head)
                if table.head().archive == archive:
                    self._note_hold(next(loose_chain(table, head), None))
                    return

    def count(self) -> None:
        """Add to the result what `run` would remove, and write nothing."""
        head = self.table.head()
        cut = head.archive.cut

        def batches() -> Iterator[Sequence[StoredRecord]]:
            for number in head.archive.segments:
                segment = read_segment(self.table, number)
                yield segment.kept(head.archive) if segment else ()
            yield list(loose_chain(self.table, head))[::-1]

        for records in batches():
            old = self._old(records, cut)
            if old:
                cut = _moved(cut, old)
                self._add_to_result(old, self._size(old))
            if len(old) < len(records):
                self._note_hold(records[len(old)])
                return

    def _cut_first_segment(self, archive: Archive) -> bool:
        """Returns whether there may be more to do."""
        segment = read_segment(self.table, archive.first_segment)
        if self.table.head().archive != archive:
            return True
        if not (segment and (records := segment.kept(archive))):
            raise RowlineError("a segment is missing; `rowline verify` tells more")
        if not (old := self._old(records, archive.cut)):
            self._note_hold(records[0])
            return False
        size, first = self._size(old), archive.first_segment + (len(old) == len(records))
        cut = _moved(archive.cut, old)
        after = replace(archive, cut=cut, first_segment=first, delete_pruned=True)
        if update(self.table, archive, after):
            self._add_to_result(old, size)
        return True

    def _old(self, records: Iterable[StoredRecord], cut: Cut | None) -> list[StoredRecord]:
        """The records that are to go next. A break in the chain stays, for `verify` to show."""
        old, link = list(takewhile(self._is_old, records)), cut.link if cut else None
        for stored in old:
            if stored.record.previous != link:
                raise RowlineError("its chain is broken; `rowline verify` tells more")
            link = stored.link
        return old

    def _is_old(self, stored: StoredRecord) -> bool:
        return to_millis(stored.committed_at) < self.before_ms and not _is_held(stored)

    def _note_hold(self, stored: StoredRecord | None) -> None:
        if stored and to_millis(stored.committed_at) < self.before_ms and _is_held(stored):
            record = stored.record
            self.result.held.append(
                f"the evidence of {record.table.get('name')} is kept from version "
                f"{record.commit.version} on, since --capture-days has not passed for its values"
            )

    def _size(self, records: Sequence[StoredRecord]) -> int:
        size = len(Segment(0, (), tuple(records)).encode())
        for location in {f for each in records for f in _files(self.table, each, self.shared)}:
            with suppress(FileGoneError):
                size += self.table.storage.stat(location).size
        return size

    def _add_to_result(self, records: Sequence[StoredRecord], size: int) -> None:
        self.result.records += len(records)
        self.result.bytes += size


def _is_held(stored: StoredRecord) -> bool:
    values = stored.record.values
    return bool(values and values.keep_until and not values.expired)


def _moved(cut: Cut | None, records: Sequence[StoredRecord]) -> Cut:
    times = [each.committed_at for each in records] + ([cut.until] if cut else [])
    last = records[-1].record
    outline = {name: last.commit_json.get(name) for name in _OUTLINE}
    return Cut(
        records=len(records) + (cut.records if cut else 0),
        until=max(times),
        link=records[-1].link,
        last=replace(last, commit_json=outline, values=None, previous=None, replaces=None),
    )


def _files(table: TableFolder, stored: StoredRecord, shared: SharedRowIds) -> Iterator[str]:
    """The files that go with a record."""
    yield from (location for location, _ in table.parts(stored.run_id, stored.record))
    for encoded in stored.record.large_id_sets:
        yield table.row_ids_file(stored.run_id, encoded["sha256"])
        yield from shared.unused_file(encoded)


def delete_pruned(table: TableFolder, archive: Archive, shared: SharedRowIds) -> None:
    """Delete what the last cut has left behind, and any segment of pruned records near it."""
    storage = table.storage
    # A packer that stalled and was then killed may have written an old segment again.
    first = archive.first_segment
    for number in {first, *(n for n in table.segments_near(first - 1) if n < first)}:
        if not (revision := storage.revision(location := table.segment_file(number))):
            continue
        segment = Segment.decode(revision.data, location)
        kept = segment.kept(archive)
        pruned = segment.records[: len(segment.records) - len(kept)]
        for file in [file for stored in pruned for file in _files(table, stored, shared)]:
            storage.delete(file)
        if not kept:
            storage.delete(location)
        elif pruned:
            # If this write loses, the winner has removed at least as many records.
            rest = replace(segment, start=archive.pruned_records, records=kept)
            storage.write_if(location, rest.encode(), revision)
    update(table, archive, replace(archive, delete_pruned=False))
