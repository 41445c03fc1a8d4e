"""Building OpenLineage events and facets as plain JSON values."""

import json
import uuid
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from functools import cache, partial
from typing import Any, Literal

from rowline._version import __version__
from rowline.facets.names import DatasetName

Json = dict[str, Any]
Entity = Literal["Run", "Job", "Dataset"]

# These two hold no release number, so that an upgrade does not change their events.
PRODUCER = f"urn:rowline:{__version__}"
IMPORT_PRODUCER = "urn:rowline:import:1"
DECLARE_PRODUCER = "urn:rowline:declare:1"
DEFAULT_NAMESPACE = "rowline"
TERMINAL_EVENT_TYPES = ("COMPLETE", "ABORT", "FAIL")
OWN_SCHEMAS = "urn:rowline:schema:"

_SPEC = "https://openlineage.io/spec"
# Each facet's schema version, and the start of its title. The entity and "Facet" complete that.
_SCHEMAS = {
    "columnLineage": ("1-2-0", "ColumnLineage"),
    "dataQualityAssertions": ("1-1-0", "DataQualityAssertions"),
    "datasetType": ("1-0-1", "DatasetType"),
    "documentation": ("1-1-0", "Documentation"),
    "errorMessage": ("1-0-1", "ErrorMessage"),
    "externalQuery": ("1-0-2", "ExternalQuery"),
    "jobType": ("2-0-4", "JobType"),
    "lifecycleStateChange": ("1-0-1", "LifecycleStateChange"),
    "lineage": ("1-0-0", "Lineage"),
    "outputStatistics": ("1-0-2", "OutputStatisticsOutput"),
    "ownership": ("1-0-1", "Ownership"),
    "parent": ("1-2-0", "Parent"),
    "processing_engine": ("1-1-1", "ProcessingEngine"),
    "schema": ("1-2-0", "Schema"),
    "sql": ("1-1-0", "SQL"),
    "storage": ("1-0-1", "Storage"),
    "symlinks": ("1-0-1", "Symlinks"),
    "tags": ("1-0-0", "Tags"),
    "version": ("1-0-1", "DatasetVersion"),
    "rowline_alerts": ("1-0-0", "RowlineAlerts"),
    "rowline_rowLineage": ("1-0-0", "RowlineRowLineage"),
    "rowline_snapshot": ("1-0-0", "RowlineSnapshot"),
}
# The fields that later schema versions added, newest first. A facet names a later version only if
# it has such a field, so that every other event keeps its bytes.
_ADDED_FIELDS = {
    "rowline_snapshot": {"sourceTable": "1-1-0"},
    "rowline_rowLineage": {"rowsBefore": "1-1-0", "changedColumns": "1-1-0"},
}


def _schema_version(key: str, body: Json) -> str:
    for field, version in _ADDED_FIELDS.get(key, {}).items():
        if field in body:
            return version
    return _SCHEMAS[key][0]


@cache
def _schema_url(key: str, entity: Entity, version: str) -> str:
    title = f"{_SCHEMAS[key][1]}{entity}Facet"
    if key.startswith("rowline_"):
        return f"{OWN_SCHEMAS}{version}:{title}"
    file = "LineageFacet" if key == "lineage" else title
    return f"{_SPEC}/facets/{version}/{file}.json#/$defs/{title}"


def _facets(entity: Entity, producer: str = PRODUCER, **bodies: Json | None) -> Json:
    """Add the fields that every facet needs. A facet whose body is None is left out."""
    return {
        key: {
            "_producer": producer,
            "_schemaURL": _schema_url(key, entity, _schema_version(key, body)),
            **body,
        }
        for key, body in bodies.items()
        if body is not None
    }


run_facets = partial(_facets, "Run")
job_facets = partial(_facets, "Job")
dataset_facets = partial(_facets, "Dataset")
ENGINE = {"name": "rowline", "version": __version__}


def batch_job(
    namespace: str, name: str, integration: str, kind: str, producer: str = PRODUCER
) -> Json:
    job_type = {"processingType": "BATCH", "integration": integration, "jobType": kind}
    return {"namespace": namespace, "name": name, "facets": job_facets(producer, jobType=job_type)}


def symlinks(names: Iterable[DatasetName]) -> Json:
    return {"identifiers": [{**name._asdict(), "type": "TABLE"} for name in names]}


def event(kind: str, time: str, producer: str = PRODUCER, **fields: object) -> Json:
    """`kind` is RunEvent, JobEvent or DatasetEvent."""
    schema_url = f"{_SPEC}/2-0-2/OpenLineage.json#/$defs/{kind}"
    return {"eventTime": time, "producer": producer, "schemaURL": schema_url, **fields}


def run_event(
    event_type: str,
    time: str,
    run: Json,
    job: Json,
    inputs: Sequence[Json] = (),
    outputs: Sequence[Json] = (),
    producer: str = PRODUCER,
) -> Json:
    """Duplicates are recognised by their bytes, so the order of the fields must not change."""
    fields = {"run": run, "job": job, "inputs": [*inputs], "outputs": [*outputs]}
    return {"eventType": event_type, **event("RunEvent", time, producer, **fields)}


def probe_event() -> bytes:
    """A new run of the job rowline/probe, with no dataset. It tests whether a receiver works."""
    run = {"runId": str(uuid.uuid4()), "facets": run_facets(processing_engine=ENGINE)}
    job = {"namespace": DEFAULT_NAMESPACE, "name": "probe"}
    return json.dumps(run_event("COMPLETE", datetime.now(UTC).isoformat(), run, job)).encode()
