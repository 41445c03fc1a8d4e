"""A commit as a pair of OpenLineage RunEvents, in plain JSON values."""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec

from rowline._core.times import format_time
from rowline.facets import row_ids
from rowline.facets.commit import Commit, RowChanges
from rowline.facets.events import (
    DEFAULT_NAMESPACE,
    ENGINE,
    Json,
    batch_job,
    dataset_facets,
    run_event,
    run_facets,
    symlinks,
)
from rowline.facets.names import DatasetName, dataset_name
from rowline.facets.schema import Schema

_RUN_IDS = uuid.uuid5(uuid.NAMESPACE_URL, "urn:rowline:run")


def commit_run_id(commit: Commit) -> str:
    parts = [*dataset_name(commit.location), commit.table_id or "", commit.version]
    return str(uuid.uuid5(_RUN_IDS, "\n".join(parts)))


def commit_events(
    commit: Commit,
    *,
    namespace: str = DEFAULT_NAMESPACE,
    aliases: Sequence[DatasetName] = (),
    save: row_ids.SaveEvidence | None = None,
) -> tuple[Json, Json]:
    """The commit's START and COMPLETE events. They do not depend on when they are built."""
    return _start_and_complete(commit, _shared_parts(commit, namespace, aliases), save)


def history_events(
    commits: Iterable[Commit],
    *,
    namespace: str,
    aliases: Sequence[DatasetName],
    save: row_ids.SaveEvidence | None,
) -> Iterator[Json]:
    """The `commit_events` of each commit. They share their parts, so they must not be changed."""
    shared = last = None
    for commit in commits:
        key = commit.location, commit.kind, commit.schema, _lifecycle(commit), commit.previous_name
        if shared is None or key != last:
            shared, last = _shared_parts(commit, namespace, aliases), key
        yield from _start_and_complete(commit, shared, save)


class _SharedParts(NamedTuple):
    """The parts of an event that seldom change from one commit to the next."""

    run_facets: Json
    job: Json
    output: Json


def _lifecycle(commit: Commit) -> str | None:
    return commit.lifecycle or ("ALTER" if commit.schema_changes else None)


def identity_facets(aliases: Sequence[DatasetName], schema: Schema | None) -> Json:
    """A table's other names and its columns."""
    return dataset_facets(
        symlinks=symlinks(aliases) if aliases else None,
        schema=None if schema is None else {"fields": _fields(schema)},
    )


def _shared_parts(commit: Commit, namespace: str, aliases: Sequence[DatasetName]) -> _SharedParts:
    table = dataset_name(commit.location)
    lifecycle = _without_none(
        lifecycleStateChange=_lifecycle(commit),
        previousIdentifier=commit.previous_name and commit.previous_name._asdict(),
    )
    # START has these too. Catalogs settle a dataset's identity on its first event, and Marquez
    # would make a second version, with no facets, from another schema or lifecycle state.
    facets = identity_facets(aliases, commit.schema)
    facets |= dataset_facets(lifecycleStateChange=lifecycle or None)
    tags = {"tags": [{"key": "rowline.kind", "value": commit.kind, "source": "rowline"}]}
    return _SharedParts(
        run_facets=run_facets(processing_engine=ENGINE, tags=tags),
        job=batch_job(namespace, _job_name(table), "ROWLINE", "COMMIT"),
        output={**table._asdict(), "facets": facets, "outputFacets": {}},
    )


def _start_and_complete(
    commit: Commit, shared: _SharedParts, save: row_ids.SaveEvidence | None
) -> tuple[Json, Json]:
    run = {"runId": commit_run_id(commit), "facets": shared.run_facets}
    time = format_time(commit.committed_at)
    start = run_event("START", time, run, shared.job, outputs=[shared.output])
    completed = shared.output | {
        "facets": shared.output["facets"] | _dataset_facets(commit, save),
        "outputFacets": dataset_facets(outputStatistics=_statistics(commit)),
    }
    return start, start | {"eventType": "COMPLETE", "outputs": [completed]}


def commit_record(commit: Commit, save: row_ids.SaveEvidence | None = None) -> Json:
    """Our two facets as one flat object, as `rowline log` prints it."""
    return {
        "committedAt": format_time(commit.committed_at),
        **_snapshot_facet(commit),
        **_row_lineage_facet(commit.rows, save),
    }


def _job_name(table: DatasetName) -> str:
    # DataHub makes a flow of whatever precedes the first dot, so all tables share one.
    separator = "" if table.name.startswith("/") else "/"
    prefix = table.namespace if ":" in table.namespace else f"{table.namespace}:"
    return f"commits.{prefix}{separator}{table.name}"


def _without_none(**values: object) -> Json:
    return {key: value for key, value in values.items() if value is not None}


def _dataset_facets(commit: Commit, save: row_ids.SaveEvidence | None) -> Json:
    return dataset_facets(
        version={"datasetVersion": commit.table_version or commit.version},
        storage=_without_none(storageLayer=commit.format, fileFormat=commit.file_format),
        datasetType={"datasetType": "TABLE"},
        rowline_snapshot=_snapshot_facet(commit),
        rowline_rowLineage=_row_lineage_facet(commit.rows, save),
    )


def _fields(schema: Schema) -> list[Json]:
    return [
        _without_none(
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
    return _without_none(
        rowCount=written,
        size=files.added_bytes if files else None,
        fileCount=files.added if files else None,
    )


def _snapshot_facet(commit: Commit) -> Json:
    return _without_none(
        format=commit.format,
        tableId=commit.table_id,
        version=commit.version,
        parentVersion=commit.parent_version,
        sourceVersion=commit.source_version,
        sourceTable=msgspec.to_builtins(commit.source_table),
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
    return _without_none(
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
        rowsBefore=rows.rows_before,
        changedColumns=rows.changed_columns,
    )
