"""Reading a commit back from our two facets, for sinks, the store, the evidence and the command."""

import json
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from rowline._core.errors import RejectedError
from rowline._core.times import event_time, from_millis, to_millis
from rowline.facets.commit import FileCounts, SourceTable, Writer
from rowline.facets.events import OWN_SCHEMAS, Json
from rowline.facets.fields import part, parts, text, text_or_number
from rowline.facets.names import DatasetName
from rowline.facets.schema import SchemaChange

_Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]
_Number = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
# Text with a lone surrogate raises UnicodeError.
_MALFORMED = (msgspec.ValidationError, UnicodeError)
_UNKNOWN_COUNTS = {"reason": "a newer rowline counted these rows; upgrade and rebuild"}


class CommitRecord(Struct, frozen=True, kw_only=True, rename="camel"):
    """The fields of both facets. A count of None is unknown, and never means zero.

    `kind`, `basis` and `row_tracking` are plain text, since a later release may add values.
    """

    committed_at: datetime
    version: str
    format: str | None = None
    table_id: str | None = None
    parent_version: str | None = None
    source_version: str | None = None
    source_table: SourceTable | None = None
    sequence_number: _Count | None = None
    branch: str | None = None
    operation: str | None = None
    kind: str | None = None
    row_tracking: str | None = None
    files: FileCounts | None = None
    schema_changes: tuple[SchemaChange, ...] = ()
    writer: Writer = Writer()
    basis: str = "unknown"
    inserted: _Count | None = None
    updated: _Count | None = None
    deleted: _Count | None = None
    copied: _Count | None = None
    net_rows: _Number | None = None
    row_ids: dict[str, dict[str, Any]] | None = None
    row_version: _Number | None = None
    renumbered: bool = False
    reason: str | None = None
    rows_before: _Count | None = None
    changed_columns: dict[str, _Count] | None = None


class CommitEvent(CommitRecord, frozen=True, kw_only=True):
    """A commit with the table and the run id of the event that reported it."""

    run_id: str
    namespace: str
    name: str
    aliases: tuple[DatasetName, ...] = ()
    table_version: str | None = None
    lifecycle: str | None = None

    @property
    def is_on_main(self) -> bool:
        """False for a commit on another Iceberg branch, which the table's readers do not see."""
        return self.branch in (None, "main")


def parse_record(fields: Json) -> CommitRecord:
    """Parse what `commit_record` gives. Raises msgspec's ValidationError if it is malformed."""
    return msgspec.convert(fields, CommitRecord)


def is_commit_event(event: Json) -> bool:
    job_type = part(event, "job", "facets", "jobType")
    return (job_type.get("integration"), job_type.get("jobType")) == ("ROWLINE", "COMMIT")


def read_commit(event: bytes) -> CommitEvent | None:
    """The commit that a COMPLETE event reports, or None for any other event.

    Raises `RejectedError` if one of rowline's facets is malformed.
    """
    if b'"rowline_snapshot"' not in event:
        return None
    document = json.loads(event)
    table = next(iter(parts(document, "outputs")), {})
    facets = part(table, "facets")
    fields = _record_fields(facets, event_time(document["eventTime"]))
    if not (fields and document.get("run") and document.get("eventType") == "COMPLETE"):
        return None
    links = parts(part(facets, "symlinks"), "identifiers")
    fields |= {
        "runId": document["run"]["runId"],
        "namespace": table["namespace"],
        "name": table["name"],
        "aliases": [(e.get("namespace"), e.get("name")) for e in links if e.get("type") == "TABLE"],
        "tableVersion": text(part(facets, "version"), "datasetVersion"),
        "lifecycle": text(part(facets, "lifecycleStateChange"), "lifecycleStateChange"),
    }
    try:
        return msgspec.convert(fields, CommitEvent)
    except _MALFORMED as error:
        raise RejectedError(f"a facet of outputs[0] is malformed: {error}") from None


def commit_in_facets(facets: Json, time: datetime) -> CommitRecord | None:
    """The commit in a dataset's facets, if any. A malformed field counts as unknown."""
    if not (fields := _record_fields(facets, time)):
        return None
    with suppress(*_MALFORMED):
        return parse_record(fields)
    writer = part(fields, "writer")
    fields |= {name: text_or_number(fields, name) for name in ("version", "parentVersion")}
    fields["writer"] = writer | {
        name: text_or_number(writer, name) for name in ("jobRun", "notebook")
    }
    valid = {}
    for field in msgspec.structs.fields(CommitRecord):
        with suppress(KeyError, *_MALFORMED):
            valid[field.name] = msgspec.convert(fields[field.encode_name], field.type)
    return CommitRecord(**valid) if "version" in valid else None


def _record_fields(facets: Json, time: datetime) -> Json:
    snapshot, rows = part(facets, "rowline_snapshot"), part(facets, "rowline_rowLineage")
    if not snapshot or _is_newer(snapshot):
        return {}
    counts = _UNKNOWN_COUNTS if _is_newer(rows) else rows
    return snapshot | counts | {"committedAt": from_millis(to_millis(time))}


def _is_newer(facet: Json) -> bool:
    """In a later major version of a facet, the same field names may mean something else."""
    url = text(facet, "_schemaURL") or ""
    return url.startswith(OWN_SCHEMAS) and not url.startswith(f"{OWN_SCHEMAS}1-")
