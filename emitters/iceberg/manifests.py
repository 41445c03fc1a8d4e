"""Manifest lists and manifests, with inherited values filled in."""

import io
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import IO, Any, NamedTuple, TypeVar

import fastavro

from rowline._core.errors import RowlineError, decoding, refuse_encrypted
from rowline.emitters.files.avro_records import read_records, with_edited_schema
from rowline.emitters.files.read_ahead import read_all, reading_ahead
from rowline.emitters.iceberg.avro_entries import read_entries
from rowline.emitters.iceberg.metadata import Snapshot
from rowline.emitters.iceberg.paths import Relocation, path_key
from rowline.emitters.storage import Storage

Parsed = TypeVar("Parsed")

DATA, POSITION_DELETES, EQUALITY_DELETES = 0, 1, 2
UNKNOWN_COUNT = -1
_FIXED = rb'\{"type":"fixed","name":"fixed_\d+","size":\d+\}|"fixed_\d+"'
_EXISTING, _ADDED, _DELETED = 0, 1, 2
_ROW_ID, _FILE_PATH = 2147483540, 2147483546
_UNUSED = ("column_sizes", "null_value_counts", "nan_value_counts", "distinct_counts")
_BOUNDS = ("lower_bounds", "upper_bounds")
_AHEAD_BYTES = 1 << 20


class ManifestFile(NamedTuple):
    """A row of a manifest list. One manifest can be given different ids by different lists."""

    path: str
    first_row_id: int | None = None
    holds_deletes: bool = False
    sequence_number: int = 0
    snapshot_id: int | None = None
    spec_id: int | None = None
    live_files: int | None = None
    live_rows: int | None = None
    length: int | None = None


class ContentFile(NamedTuple):
    """A live data file, delete file or deletion vector."""

    content: int
    path: str
    key: str  # its path key
    file_format: str
    record_count: int
    size: int
    sequence_number: int  # of the data, which compaction keeps
    spec_id: int
    partition: tuple[Any, ...]
    snapshot_id: int | None
    first_row_id: int | None
    stores_ids: bool
    target: str | None  # the path key of the one data file that these deletes are for
    offset: int | None
    length: int | None
    equality_ids: tuple[int, ...]
    bounds: tuple[tuple[int, bytes, bytes], ...] | None = None  # by field id, where asked for


@dataclass
class Manifest:
    # Data files by their path key, and deletes by that of their target, which may be None.
    files: dict[str | None, list[ContentFile]] = field(default_factory=lambda: defaultdict(list))
    # Whether it has EXISTING or DELETED entries, which only a snapshot with a parent makes.
    carries_over: bool = False
    # Whether its files' row counts add up to another number than its list gives.
    miscounted: bool = False


_Fetched = tuple[list[ManifestFile], dict[str, bytes]]


class Manifests:
    """Reads each manifest once, and keeps it for as long as the table does."""

    def __init__(self, storage: Storage, locate: Relocation) -> None:
        self._storage, self.locate = storage, locate
        self._lists: dict[int, list[ManifestFile]] = {}
        self._manifests: dict[ManifestFile, Manifest] = {}
        self._statistics = False
        self._ahead: Callable[[int], _Fetched | None] | None = None
        self._fetched: dict[str, bytes] = {}

    @contextmanager
    def reading_ahead(self, snapshots: Iterable[Snapshot]) -> Iterator[None]:
        """Fetch the snapshots' lists, and the manifests that they add, ahead of their use."""
        planned = {s.snapshot_id: s for s in snapshots if s.snapshot_id not in self._lists}

        def fetch(snapshot_id: int) -> _Fetched:
            listed, fetched, room = self._read_list(planned[snapshot_id]), {}, _AHEAD_BYTES
            for each in listed:
                if each.snapshot_id == snapshot_id and (room := room - (each.length or room)) > 0:
                    # If it is needed, reading it again will raise this.
                    with suppress(RowlineError):
                        fetched[each.path] = self._storage.read(self.locate(each.path))
            return listed, fetched

        with reading_ahead(fetch, planned) as ahead:
            self._ahead = lambda n: ahead.read(n) if n in planned else None
            try:
                yield
            finally:
                self._ahead, self._fetched = None, {}

    def keep_statistics(self, wanted: bool) -> None:
        if wanted != self._statistics:
            self._statistics, self._manifests = wanted, {}

    def of(self, snapshot: Snapshot | None) -> list[ManifestFile]:
        if snapshot is None:
            return []
        if snapshot.snapshot_id not in self._lists:
            ahead = self._ahead and self._ahead(snapshot.snapshot_id)
            listed, self._fetched = ahead or (self._read_list(snapshot), self._fetched)
            self._lists[snapshot.snapshot_id] = listed
        return self._lists[snapshot.snapshot_id]

    def read(self, listed: ManifestFile) -> Manifest:
        if listed not in self._manifests:
            location = self.locate(listed.path)
            data = self._fetched.pop(listed.path, None) or self._storage.read(location)
            refuse_encrypted(data)
            with decoding("manifest", location):
                parse = partial(_parse_manifest, listed=listed, statistics=self._statistics)
                self._manifests[listed] = parse_avro(data, parse)
        return self._manifests[listed]

    def live(self, listed: Iterable[ManifestFile]) -> list[ContentFile]:
        listed = list(listed)
        unread = [m for m in listed if m not in self._manifests and m.path not in self._fetched]
        fetched = read_all(self._storage, [self.locate(each.path) for each in unread])
        for each, data in zip(unread, fetched, strict=True):
            self._fetched[each.path] = data
            self.read(each)
        return [f for each in listed for same in self.read(each).files.values() for f in same]

    def keep_only(self, snapshot: Snapshot) -> None:
        kept = self._lists.get(snapshot.snapshot_id)
        self._lists = {} if kept is None else {snapshot.snapshot_id: kept}
        for listed in self._manifests.keys() - set(kept or ()):
            del self._manifests[listed]

    def _read_list(self, snapshot: Snapshot) -> list[ManifestFile]:
        if snapshot.manifest_list is None:
            with decoding("snapshot", str(snapshot.snapshot_id)):
                if snapshot.manifests is None:
                    raise ValueError("it names no manifests")
                return [ManifestFile(path) for path in snapshot.manifests]
        location = self.locate(snapshot.manifest_list)
        data = self._storage.read(location)
        refuse_encrypted(data)
        with decoding("manifest list", location):
            return [_listed(row) for row in fastavro.reader(io.BytesIO(data))]


def parse_avro(data: bytes, parse: Callable[[IO[bytes]], Parsed]) -> Parsed:
    try:
        return parse(io.BytesIO(data))
    except (ValueError, LookupError, EOFError):
        if not re.search(_FIXED, data):
            raise
    # Against its own schema, Iceberg's Java library puts a length before a fixed value.
    return parse(with_edited_schema(io.BytesIO(data), _FIXED, b'"bytes"'))


def _listed(row: Any) -> ManifestFile:
    def live(*spellings: str) -> int | None:
        for spelling in spellings:
            counts = [row.get(f"{status}_{spelling}_count") for status in ("added", "existing")]
            if None not in counts:
                return int(sum(counts))
        return None

    return ManifestFile(
        path=str(row["manifest_path"]),
        first_row_id=row.get("first_row_id"),
        holds_deletes=bool(row.get("content")),
        sequence_number=row.get("sequence_number") or 0,
        snapshot_id=row.get("added_snapshot_id"),
        spec_id=row["partition_spec_id"],
        live_files=live("files", "data_files"),
        live_rows=live("rows"),
        length=row.get("manifest_length"),
    )


def _parse_manifest(source: IO[bytes], listed: ManifestFile, statistics: bool) -> Manifest:
    reader = read_records(source, in_blocks=True)
    spec_id = listed.spec_id
    if spec_id is None:
        spec_id = int(reader.metadata.get("partition-spec-id", 0))
    manifest, next_row_id = Manifest(), listed.first_row_id
    files = rows = 0
    needs_bounds = statistics or listed.holds_deletes
    for entry in read_entries(reader, _UNUSED if needs_bounds else (*_UNUSED, *_BOUNDS)):
        status, file = entry["status"], entry["data_file"]
        if status not in (_EXISTING, _ADDED, _DELETED):
            raise ValueError(f"an entry has the status {status}")
        manifest.carries_over |= status != _ADDED
        if status == _DELETED:
            continue
        content, count = file.get("content") or DATA, file["record_count"]
        if (content != DATA) != listed.holds_deletes or content > EQUALITY_DELETES:
            raise ValueError(f"an entry has the content {content}")
        first_row_id = None
        # In a manifest without ids no file has any, even one that records its own.
        if content == DATA and next_row_id is not None:
            first_row_id = file.get("first_row_id")
            if first_row_id is None:
                first_row_id, next_row_id = next_row_id, next_row_id + count
        sequence_number, snapshot_id = entry.get("sequence_number"), entry.get("snapshot_id")
        live = ContentFile(
            content=content,
            path=file["file_path"],
            key=path_key(file["file_path"]),
            file_format=file["file_format"].lower(),
            record_count=count,
            size=file["file_size_in_bytes"],
            sequence_number=listed.sequence_number if sequence_number is None else sequence_number,
            spec_id=spec_id,
            # NaN is not equal to itself, but it is one partition.
            partition=tuple("NaN" if v != v else v for v in (file["partition"] or {}).values()),
            snapshot_id=listed.snapshot_id if snapshot_id is None else snapshot_id,
            first_row_id=first_row_id,
            stores_ids=_ROW_ID in (file.get("value_counts") or ()),
            target=_target(file) if content == POSITION_DELETES else None,
            offset=file.get("content_offset"),
            length=file.get("content_size_in_bytes"),
            equality_ids=tuple(file.get("equality_ids") or ()),
            bounds=_bounds(file) if statistics else None,
        )
        manifest.files[live.key if content == DATA else live.target].append(live)
        files, rows = files + 1, rows + count
    # Deflated Avro has no checksum, and a file cut between two blocks still decodes.
    # Some writers' lists count too few, which says nothing against the manifest.
    if files < (listed.live_files or 0):
        raise ValueError(f"it has {files} live files, and its list says {listed.live_files}")
    manifest.miscounted = listed.live_rows not in (None, rows) and not listed.holds_deletes
    return manifest


def _bounds(file: dict[str, Any]) -> tuple[tuple[int, bytes, bytes], ...]:
    lower, upper = (file.get(name) or {} for name in _BOUNDS)
    return tuple((key, lower[key], upper[key]) for key in lower if key in upper)


def _target(file: dict[str, Any]) -> str | None:
    if referenced := file.get("referenced_data_file"):
        return path_key(referenced)
    if file["file_format"].lower() == "puffin":
        raise ValueError("a deletion vector names no data file")
    lower, upper = ((file.get(name) or {}).get(_FILE_PATH) for name in _BOUNDS)
    return path_key(lower.decode()) if lower and lower == upper else None
