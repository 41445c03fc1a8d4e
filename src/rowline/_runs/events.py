"""A run's own events, in plain JSON values."""

from datetime import datetime

from rowline.facets.events import _RUN_EVENT, PRODUCER, Json, _facets, _standard


def run_event(
    kind: str,
    moment: datetime,
    run: Json,
    integration: str,
    datasets: tuple[list[Json], list[Json]],
    error: BaseException | None = None,
) -> Json:
    """`run` has the `run` and the `job`, as a parent facet does, and its own `parent`."""
    facets = {}
    if run["parent"]:
        facets["parent"] = _facet("ParentRunFacet", "1-2-0", run["parent"])
    if error is not None:
        # The message and the traceback may hold a secret, or a row's values.
        body = {"message": type(error).__name__, "programmingLanguage": "python"}
        facets["errorMessage"] = _facet("ErrorMessageRunFacet", "1-0-1", body)
    job_type = {
        "processingType": "BATCH",
        "integration": integration,
        "jobType": "TASK" if integration == "AIRFLOW" else "JOB",
    }
    return {
        "eventType": kind,
        "eventTime": moment.isoformat(),
        "producer": PRODUCER,
        "schemaURL": _RUN_EVENT,
        "run": {**run["run"], "facets": facets},
        "job": {**run["job"], "facets": _facets(jobType=job_type)},
        "inputs": datasets[0],
        "outputs": datasets[1],
    }


def with_facets(dataset: Json, *, version: object = None, kind: str | None = None) -> Json:
    added = _facets(
        version=None if version is None else {"datasetVersion": str(version)},
        datasetType=None if kind is None else {"datasetType": kind},
    )
    return {**dataset, "facets": dataset.get("facets", {}) | added}


def _facet(name: str, version: str, body: Json) -> Json:
    return {"_producer": PRODUCER, "_schemaURL": _standard(name, version), **body}
