"""A commit as DataHub's change proposals: an entry in the history, and the latest values."""

import json
from collections.abc import Mapping
from datetime import timedelta

from rowline.collector.sinks.datahub._commit import Commit
from rowline.facets.commit import from_millis


def operation(urn: str, commit: Commit) -> dict[str, object]:
    millis = (commit.time - from_millis(0)) // timedelta(milliseconds=1)
    known = {key: value for key, value in _properties(commit).items() if value is not None}
    aspect: dict[str, object] = {
        # DataHub keys the entry by URN, timestamp and message id, so a replay replaces it.
        "timestampMillis": millis,
        "messageId": commit.run_id,
        "lastUpdatedTimestamp": millis,
        "operationType": _operation_type(commit),
        "customProperties": known,
    }
    if aspect["operationType"] == "CUSTOM":
        aspect["customOperationType"] = commit.snapshot.operation or commit.snapshot.kind
    if counts := _counts(commit):
        aspect["numAffectedRows"] = sum(counts)
    return _proposal(urn, "UPSERT", "operation", "application/json", aspect)


def properties_patch(urn: str, commit: Commit) -> dict[str, object]:
    """What this commit does not know is removed, lest an earlier commit's value stand for it."""
    patch = [
        {"op": "remove", "path": f"/customProperties/{key}", "value": {}}
        if value is None
        else {"op": "add", "path": f"/customProperties/{key}", "value": value}
        for key, value in _properties(commit).items()
    ]
    return _proposal(urn, "PATCH", "datasetProperties", "application/json-patch+json", patch)


def shows_later_commit(shown: Mapping[str, str], commit: Commit) -> bool:
    """Whether the dataset's properties come from a commit after this one."""
    ours = {key: value for key, value in _properties(commit).items() if value is not None}
    if shown.get("rowline.tableId") == ours.get("rowline.tableId"):
        # Writers' clocks differ, so the log's own order goes first.
        theirs, mine = _position(shown), _position(ours)
        if theirs is not None and mine is not None:
            return theirs > mine
    return shown.get("rowline.committedAt", "") > ours["rowline.committedAt"]


def _position(properties: Mapping[str, str]) -> int | None:
    # A rollback or a gap has no place in the numbering, and its name is not a plain version.
    if properties.get("rowline.commit") != properties.get("rowline.version"):
        return None
    is_delta = properties.get("rowline.format") == "delta"
    number = properties.get("rowline.version" if is_delta else "rowline.sequenceNumber", "")
    # Every snapshot of an Iceberg V1 table has sequence number 0.
    return int(number) if number.isdecimal() and (is_delta or int(number)) else None


def _properties(commit: Commit) -> dict[str, str | None]:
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


def _counts(commit: Commit) -> tuple[int, int, int] | None:
    rows = commit.rows
    if rows.inserted is None or rows.updated is None or rows.deleted is None:
        return None
    return rows.inserted, rows.updated, rows.deleted


def _operation_type(commit: Commit) -> str:
    if commit.lifecycle.change in ("CREATE", "DROP"):
        return commit.lifecycle.change
    if commit.snapshot.kind == "metadata":
        return "ALTER"
    counts = _counts(commit)
    if commit.snapshot.kind != "data" or not counts or not any(counts):
        return "CUSTOM"
    inserted, updated, deleted = counts
    if updated or (inserted and deleted):
        return "UPDATE"
    return "INSERT" if inserted else "DELETE"


def _proposal(
    urn: str, change: str, aspect: str, content_type: str, value: object
) -> dict[str, object]:
    return {
        "entityType": "dataset",
        "entityUrn": urn,
        "changeType": change,
        "aspectName": aspect,
        # Rest.li reads this string as one byte per character, so it must stay ASCII.
        "aspect": {"value": json.dumps(value, ensure_ascii=True), "contentType": content_type},
    }
