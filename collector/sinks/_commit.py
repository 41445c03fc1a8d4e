"""A rowline commit, read back from its event."""

import json
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Annotated, Any, get_args

import msgspec
from msgspec import Meta, Struct, field

from rowline.collector.sinks import RejectedError
from rowline.facets.commit import Basis, Writer

_BASES: tuple[str, ...] = get_args(Basis)
_Count = Annotated[int, Meta(ge=0)]


class _Snapshot(Struct, rename="camel"):
    format: str
    version: str
    kind: str
    table_id: str | None = None
    sequence_number: int | None = None
    branch: str | None = None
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

    @property
    def is_on_main(self) -> bool:
        """The table's readers do not see a commit on another Iceberg branch."""
        return self.snapshot.branch in (None, "main")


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


def shows_later_commit(shown: Mapping[str, str], commit: Commit) -> bool:
    """Whether the dataset's properties come from a later commit, or a better account of this."""
    ours = {key: value for key, value in properties(commit).items() if value is not None}
    if shown.get("rowline.tableId") == ours.get("rowline.tableId"):
        if shown.get("rowline.commit") == ours["rowline.commit"]:
            # Emitted again after a VACUUM, a commit knows less than it did.
            return _doubt(shown) < _doubt(ours)
        # Writers' clocks differ, so the log's own order goes first.
        theirs, mine = _position(shown), _position(ours)
        if theirs is not None and mine is not None:
            return theirs > mine
    return shown.get("rowline.committedAt", "") > ours["rowline.committedAt"]


def _doubt(shown: Mapping[str, str]) -> int:
    basis = shown.get("rowline.basis")
    return _BASES.index(basis) if basis in _BASES else len(_BASES)


def _position(shown: Mapping[str, str]) -> int | None:
    # A rollback or a gap has no place in the numbering, and its name is not a plain version.
    if shown.get("rowline.commit") != shown.get("rowline.version"):
        return None
    is_delta = shown.get("rowline.format") == "delta"
    number = shown.get("rowline.version" if is_delta else "rowline.sequenceNumber", "")
    # Every snapshot of an Iceberg V1 table has sequence number 0.
    return int(number) if number.isdecimal() and (is_delta or int(number)) else None


def properties(commit: Commit) -> dict[str, str | None]:
    """What a catalog shows of a commit. A value that the commit does not know is None."""
    snapshot, rows, writer = commit.snapshot, commit.rows, commit.snapshot.writer
    values = {
        "format": snapshot.format,
        "tableId": snapshot.table_id,
        "commit": snapshot.version,
        "version": commit.version.dataset_version,
        "sequenceNumber": snapshot.sequence_number,
        "committedAt": commit.time.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        "operation": snapshot.operation,
        "kind": snapshot.kind,
        "basis": rows.basis,
        "inserted": rows.inserted,
        "updated": rows.updated,
        "deleted": rows.deleted,
        "copied": rows.copied,
        "netRows": rows.net_rows,
        "reason": rows.reason,
        "engine": writer.engine,
        "writerRunId": writer.stamp.run_id if writer.stamp else None,
    }
    return {f"rowline.{key}": None if it is None else str(it) for key, it in values.items()}
