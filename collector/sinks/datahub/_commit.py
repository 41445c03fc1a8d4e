"""A rowline commit, read back from its event."""

import json
from datetime import UTC, datetime
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, field

from rowline.collector.sinks import RejectedError
from rowline.facets.commit import Writer

_Count = Annotated[int, Meta(ge=0)]


class _Snapshot(Struct, rename="camel"):
    format: str
    version: str
    kind: str
    table_id: str | None = None
    sequence_number: int | None = None
    operation: str | None = None
    writer: Writer = Writer()


class _Rows(Struct, rename="camel"):
    basis: str = "unknown"
    inserted: _Count | None = None
    updated: _Count | None = None
    deleted: _Count | None = None
    copied: _Count | None = None
    net_rows: int | None = None
    reason: str | None = None


class _Link(Struct):
    namespace: str
    name: str
    type: str | None = None


class _Symlinks(Struct):
    identifiers: list[_Link] = []


class _Version(Struct, rename="camel"):
    dataset_version: str | None = None


class _Lifecycle(Struct):
    change: str | None = field(name="lifecycleStateChange", default=None)


class Commit(Struct, kw_only=True):
    namespace: str
    name: str
    run_id: str
    time: datetime
    snapshot: _Snapshot = field(name="rowline_snapshot")
    rows: _Rows = field(name="rowline_rowLineage", default_factory=_Rows)
    symlinks: _Symlinks = field(default_factory=_Symlinks)
    version: _Version = field(default_factory=_Version)
    lifecycle: _Lifecycle = field(name="lifecycleStateChange", default_factory=_Lifecycle)


def read_commit(event: bytes) -> Commit | None:
    """The commit that a COMPLETE event reports, or None for any other event."""
    if b'"rowline_snapshot"' not in event:
        return None
    document: dict[str, Any] = json.loads(event)
    if document.get("eventType") != "COMPLETE" or not document.get("run"):
        return None
    table = (document.get("outputs") or [{}])[0]
    facets = table.get("facets")
    if not isinstance(facets, dict) or "rowline_snapshot" not in facets:
        return None
    time = datetime.fromisoformat(document["eventTime"].upper())
    envelope = {
        "namespace": table["namespace"],
        "name": table["name"],
        "run_id": document["run"]["runId"],
        "time": time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC),
    }
    try:
        return msgspec.convert(facets | envelope, Commit)
    except msgspec.ValidationError as error:
        raise RejectedError(f"a facet of outputs[0] is malformed: {error}") from None
