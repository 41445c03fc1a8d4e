"""An Iceberg table's metadata file."""

import gzip
import io
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from rowline._core.errors import RowlineError, decoding
from rowline.emitters.storage import Storage

MAX_METADATA_BYTES = 1 << 30

Millis = Annotated[int, Meta(ge=0, le=253402300799999)]


class Snapshot(Struct, rename="kebab"):
    snapshot_id: int
    timestamp_ms: Millis
    parent_snapshot_id: int | None = None
    sequence_number: int = 0
    manifest_list: str | None = None
    manifests: list[str] | None = None  # instead of a manifest list, in old V1 tables
    summary: dict[str, Any] = {}
    schema_id: int | None = None
    first_row_id: int | None = None

    def __post_init__(self) -> None:
        # ClickHouse writes this for no parent.
        if self.parent_snapshot_id == -1:
            self.parent_snapshot_id = None

    @property
    def operation(self) -> str | None:
        return str(self.summary["operation"]) if "operation" in self.summary else None

    def count(self, name: str) -> int | None:
        text = str(self.summary.get(name))
        return int(text) if text.isdecimal() else None


class LogEntry(Struct, frozen=True, rename="kebab"):
    timestamp_ms: Millis
    snapshot_id: int


class EarlierFile(Struct, rename="kebab"):
    timestamp_ms: Millis
    metadata_file: str


class Ref(Struct, rename="kebab"):
    snapshot_id: int
    type: str = "branch"
    min_snapshots_to_keep: int | None = None
    max_snapshot_age_ms: int | None = None


class Revision(Struct, rename="kebab"):
    """The little that is needed from an earlier metadata file."""

    format_version: int
    last_updated_ms: Millis
    table_uuid: str | None = None
    current_schema_id: int | None = None
    current_snapshot_id: int | None = None
    snapshot_log: list[LogEntry] | None = None
    metadata_log: list[EarlierFile] | None = None


class TableMetadata(Revision, rename="kebab", kw_only=True):
    location: str
    schemas: list[dict[str, Any]] | None = None
    schema: dict[str, Any] | None = None  # V1
    partition_specs: list[dict[str, Any]] | None = None
    partition_spec: list[dict[str, Any]] | None = None  # V1
    snapshots: list[Snapshot] | None = None
    refs: dict[str, Ref] | None = None
    properties: dict[str, Any] | None = None


class _Version(Struct, rename="kebab"):
    format_version: int


Shape = TypeVar("Shape", bound=Revision)


def metadata_text(storage: Storage, location: str) -> bytes:
    data = storage.read(location)
    if data[:2] == b"\x1f\x8b":
        with decoding("metadata file", location):
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_METADATA_BYTES + 1)
    if len(data) > MAX_METADATA_BYTES:
        raise RowlineError(f"{location} is over the limit of 1 GiB; expire some snapshots")
    return data


def read_metadata(storage: Storage, location: str, shape: type[Shape]) -> Shape:
    data = metadata_text(storage, location)
    with decoding("metadata file", location):
        version = msgspec.json.decode(data, type=_Version).format_version
        if version not in (1, 2, 3):
            raise RowlineError(
                f"it has Iceberg format version {version}, and rowline reads 1 to 3; "
                "try a newer rowline"
            )
        return msgspec.json.decode(data, type=shape)
