"""A commit as a pair of OpenLineage RunEvents, in plain JSON values."""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from rowline._version import __version__
from rowline.facets import row_ids
from rowline.facets.commit import Commit, RowChanges
from rowline.facets.names import DatasetName, dataset_name
from rowline.facets.schema import Schema

Json = dict[str, Any]

PRODUCER = f"urn:rowline:{__version__}"
DEFAULT_NAMESPACE = "rowline"

_RUN_EVENT = "https://openlineage.io/spec/2-0-2/OpenLineage.json#/$defs/RunEvent"
_RUN_IDS = uuid.uuid5(uuid.NAMESPACE_URL, "urn:rowline:run")


def _standard(name: str, version: str) -> str:
    return f"https://openlineage.io/spec/facets/{version}/{name}.json#/$defs/{name}"


SCHEMA_URLS = {
    "datasetType": _standard("DatasetTypeDatasetFacet", "1-0-1"),
    "jobType": _standard("JobTypeJobFacet", "2-0-4"),
    "lifecycleStateChange": _standard("LifecycleStateChangeDatasetFacet", "1-0-1"),
    "outputStatistics": _standard("OutputStatisticsOutputDatasetFacet", "1-0-2"),
    "processing_engine": _standard("ProcessingEngineRunFacet", "1-1-1"),
    "schema": _standard("SchemaDatasetFacet", "1-2-0"),
    "storage": _standard("StorageDatasetFacet", "1-0-1"),
    "symlinks": _standard("SymlinksDatasetFacet", "1-0-1"),
    "tags": _standard("TagsRunFacet", "1-0-0"),
    "version": _standard("DatasetVersionDatasetFacet", "1-0-1"),
    "rowline_rowLineage": "urn:rowline:schema:1-0-0:RowlineRowLineageDatasetFacet",
    "rowline_snapshot": "urn:rowline:schema:1-0-0:RowlineSnapshotDatasetFacet",
}


def run_id(commit: Commit) -> str:
    parts = [*dataset_name(commit.location), commit.table_id or "", commit.version]
    return str(uuid.uuid5(_RUN_IDS, "\n".join(parts)))


def run_events(
    commit: Commit,
    *,
    namespace: str = DEFAULT_NAMESPACE,
    aliases: Sequence[DatasetName] = (),
    save: row_ids.SaveEvidence | None = None,
) -> tuple[Json, Json]:
    """START and COMPLETE. Nothing in them depends on the clock or on who asks."""
    return _pair(commit, _frame(commit, namespace, aliases), save)


def history_events(
    commits: Iterable[Commit],
    *,
    namespace: str,
    aliases: Sequence[DatasetName],
    save: row_ids.SaveEvidence | None,
) -> Iterator[Json]:
    """The `run_events` of each commit. They share their parts, so they must not be changed."""
    frame = last = None
    for commit in commits:
        facts = (
            commit.location,
            commit.kind,
            commit.schema,
            _lifecycle(commit),
            commit.previous_name,
        )
        if frame is None or facts != last:
            frame, last = _frame(commit, namespace, aliases), facts
        yield from _pair(commit, frame, save)


class _Frame(NamedTuple):
    """The parts of an event that seldom change from one commit to the next."""

    run_facets: Json
    job: Json
    started: Json


def _lifecycle(commit: Commit) -> str | None:
    return commit.lifecycle or ("ALTER" if commit.schema_changes else None)


def _frame(commit: Commit, namespace: str, aliases: Sequence[DatasetName]) -> _Frame:
    table = dataset_name(commit.location)
    identifiers = [{**alias._asdict(), "type": "TABLE"} for alias in aliases]
    lifecycle = _known(
        lifecycleStateChange=_lifecycle(commit),
        previousIdentifier=commit.previous_name and commit.previous_name._asdict(),
    )
    # START has these too. Catalogs settle a dataset's identity on its first event, and Marquez
    # would make a second version, with no facets, from another schema or lifecycle state.
    naming = _facets(
        symlinks={"identifiers": identifiers} if aliases else None,
        schema=None if commit.schema is None else {"fields": _fields(commit.schema)},
        lifecycleStateChange=lifecycle or None,
    )
    return _Frame(
        run_facets=_facets(
            processing_engine={"name": "rowline", "version": __version__},
            tags={"tags": [{"key": "rowline.kind", "value": commit.kind, "source": "rowline"}]},
        ),
        job={
            "namespace": namespace,
            "name": _job_name(table),
            "facets": _facets(
                jobType={"processingType": "BATCH", "integration": "ROWLINE", "jobType": "COMMIT"}
            ),
        },
        started={**table._asdict(), "facets": naming, "outputFacets": {}},
    )


def _pair(commit: Commit, frame: _Frame, save: row_ids.SaveEvidence | None) -> tuple[Json, Json]:
    start = {
        "eventType": "START",
        "eventTime": _time(commit),
        "producer": PRODUCER,
        "schemaURL": _RUN_EVENT,
        "run": {"runId": run_id(commit), "facets": frame.run_facets},
        "job": frame.job,
        "inputs": [],
        "outputs": [frame.started],
    }
    completed = frame.started | {
        "facets": frame.started["facets"] | _dataset_facets(commit, save),
        "outputFacets": _facets(outputStatistics=_statistics(commit)),
    }
    return start, start | {"eventType": "COMPLETE", "outputs": [completed]}


def commit_record(commit: Commit, save: row_ids.SaveEvidence | None = None) -> Json:
    """Our two facets as one flat object, as `rowline log` prints it."""
    return {
        "committedAt": _time(commit),
        **_snapshot_facet(commit),
        **_row_lineage_facet(commit.rows, save),
    }


def _time(commit: Commit) -> str:
    return commit.committed_at.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _job_name(table: DatasetName) -> str:
    # DataHub makes a flow of whatever precedes the first dot, so all tables share one.
    separator = "" if table.name.startswith("/") else "/"
    prefix = table.namespace if ":" in table.namespace else f"{table.namespace}:"
    return f"commits.{prefix}{separator}{table.name}"


def _facets(**bodies: Json | None) -> Json:
    return {
        key: {"_producer": PRODUCER, "_schemaURL": SCHEMA_URLS[key], **body}
        for key, body in bodies.items()
        if body is not None
    }


def _known(**values: object) -> Json:
    return {key: value for key, value in values.items() if value is not None}


def _dataset_facets(commit: Commit, save: row_ids.SaveEvidence | None) -> Json:
    return _facets(
        version={"datasetVersion": commit.table_version or commit.version},
        storage=_known(storageLayer=commit.format, fileFormat=commit.file_format),
        datasetType={"datasetType": "TABLE"},
        rowline_snapshot=_snapshot_facet(commit),
        rowline_rowLineage=_row_lineage_facet(commit.rows, save),
    )


def _fields(schema: Schema) -> list[Json]:
    return [
        _known(
            name=field.name,
            type=field.type,
            description=field.doc,
            fields=_fields(field.fields) or None,
        )
        for field in schema
    ]


def _statistics(commit: Commit) -> Json:
    rows, files = commit.rows, commit.files
    written = (
        None if rows.inserted is None or rows.updated is None else rows.inserted + rows.updated
    )
    return _known(
        rowCount=written,
        size=files.added_bytes if files else None,
        fileCount=files.added if files else None,
    )


def _snapshot_facet(commit: Commit) -> Json:
    return _known(
        format=commit.format,
        tableId=commit.table_id,
        version=commit.version,
        parentVersion=commit.parent_version,
        sourceVersion=commit.source_version,
        sequenceNumber=commit.sequence_number,
        branch=commit.branch,
        operation=commit.operation,
        kind=commit.kind,
        rowTracking=commit.row_tracking,
        files=msgspec.to_builtins(commit.files),
        schemaChanges=msgspec.to_builtins(list(commit.schema_changes)) or None,
        writer=msgspec.to_builtins(commit.writer) or None,
    )


def _row_lineage_facet(rows: RowChanges, save: row_ids.SaveEvidence | None) -> Json:
    sets = None if rows.row_ids is None else msgspec.structs.asdict(rows.row_ids)
    return _known(
        basis=rows.basis,
        inserted=rows.inserted,
        updated=rows.updated,
        deleted=rows.deleted,
        copied=rows.copied,
        netRows=rows.net_rows,
        rowIds=sets and {change: row_ids.encode(ids, save) for change, ids in sets.items()},
        rowVersion=rows.row_version,
        renumbered=rows.renumbered or None,
        reason=rows.reason,
    )
