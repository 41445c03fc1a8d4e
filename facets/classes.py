"""Events as openlineage-python objects, for the Python API. Slow to import."""

from typing import Any

import attrs
from openlineage.client import event_v2 as core
from openlineage.client import facet_v2 as standard
from openlineage.client.facet_v2 import lifecycle_state_change_dataset as lifecycle
from openlineage.client.facet_v2 import output_statistics_output_dataset as statistics

from rowline.facets.events import PRODUCER, Json


@attrs.define(kw_only=True)
class RowlineSnapshotDatasetFacet(standard.DatasetFacet):
    format: str
    version: str
    kind: str
    tableId: str | None = None
    parentVersion: str | None = None
    sourceVersion: str | None = None
    sourceTable: Json | None = None
    sequenceNumber: int | None = None
    branch: str | None = None
    operation: str | None = None
    rowTracking: str | None = None
    files: Json | None = None
    schemaChanges: list[Json] | None = None
    writer: Json | None = None


@attrs.define(kw_only=True)
class RowlineRowLineageDatasetFacet(standard.DatasetFacet):
    basis: str
    inserted: int | None = None
    updated: int | None = None
    # The base class's `_deleted` has taken the argument name.
    deleted: int | None = attrs.field(default=None, alias="deleted_rows")
    copied: int | None = None
    netRows: int | None = None
    rowIds: Json | None = None
    rowVersion: int | None = None
    renumbered: bool | None = None
    reason: str | None = None
    rowsBefore: int | None = None
    changedColumns: dict[str, int] | None = None


_CLASSES: dict[str, Any] = {
    "datasetType": standard.dataset_type_dataset.DatasetTypeDatasetFacet,
    "jobType": standard.job_type_job.JobTypeJobFacet,
    "lifecycleStateChange": lifecycle.LifecycleStateChangeDatasetFacet,
    "outputStatistics": statistics.OutputStatisticsOutputDatasetFacet,
    "processing_engine": standard.processing_engine_run.ProcessingEngineRunFacet,
    "schema": standard.schema_dataset.SchemaDatasetFacet,
    "storage": standard.storage_dataset.StorageDatasetFacet,
    "symlinks": standard.symlinks_dataset.SymlinksDatasetFacet,
    "tags": standard.tags_run.TagsRunFacet,
    "version": standard.dataset_version_dataset.DatasetVersionDatasetFacet,
    "rowline_rowLineage": RowlineRowLineageDatasetFacet,
    "rowline_snapshot": RowlineSnapshotDatasetFacet,
}


def as_client_event(event: Json) -> core.RunEvent:
    run, job = event["run"], event["job"]
    return core.RunEvent(
        eventType=core.RunState(event["eventType"]),
        eventTime=event["eventTime"],
        producer=PRODUCER,
        run=core.Run(runId=run["runId"], facets=_facets(run["facets"])),
        job=core.Job(namespace=job["namespace"], name=job["name"], facets=_facets(job["facets"])),
        inputs=[],
        outputs=[
            core.OutputDataset(
                namespace=table["namespace"],
                name=table["name"],
                facets=_facets(table["facets"]),
                outputFacets=_facets(table["outputFacets"]),
            )
            for table in event["outputs"]
        ],
    )


def _facets(facets: Json) -> Json:
    return {key: _facet(key, body) for key, body in facets.items()}


def _facet(key: str, body: Json) -> Any:
    values = {name: value for name, value in body.items() if not name.startswith("_")}
    if key == "schema":
        values["fields"] = _fields(body)
    elif key == "rowline_rowLineage":
        values["deleted_rows"] = values.pop("deleted", None)
    elif key == "symlinks":
        values["identifiers"] = [
            standard.symlinks_dataset.Identifier(**each) for each in body["identifiers"]
        ]
    elif key == "tags":
        values["tags"] = [standard.tags_run.TagsRunFacetFields(**each) for each in body["tags"]]
    elif key == "lifecycleStateChange":
        values[key] = lifecycle.LifecycleStateChange(body[key])
        if previous := body.get("previousIdentifier"):
            values["previousIdentifier"] = lifecycle.PreviousIdentifier(**previous)
    facet = _CLASSES[key](producer=PRODUCER, **values)
    # The client would put in the schema versions of its own release.
    facet._schemaURL = body["_schemaURL"]
    return facet


def _fields(parent: Json) -> list[Any] | None:
    if "fields" not in parent:
        return None
    field = standard.schema_dataset.SchemaDatasetFacetFields
    return [field(**{**each, "fields": _fields(each)}) for each in parent["fields"]]
