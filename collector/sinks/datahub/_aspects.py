"""A commit as DataHub's change proposals: an entry in the history, and the latest values."""

import json
from datetime import timedelta

from rowline.collector.sinks._commit import Commit, properties
from rowline.facets.commit import from_millis


def operation(urn: str, commit: Commit) -> dict[str, object]:
    millis = (commit.time - from_millis(0)) // timedelta(milliseconds=1)
    known = {key: value for key, value in properties(commit).items() if value is not None}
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
        for key, value in properties(commit).items()
    ]
    return _proposal(urn, "PATCH", "datasetProperties", "application/json-patch+json", patch)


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
