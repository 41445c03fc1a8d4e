"""Alerts, and the OpenLineage event that carries one or more of them as failed assertions."""

import uuid
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Literal

import msgspec
from msgspec import Struct

from rowline._core.errors import RejectedError
from rowline._core.times import format_time
from rowline.facets.events import (
    DEFAULT_NAMESPACE,
    ENGINE,
    Json,
    batch_job,
    dataset_facets,
    run_event,
    run_facets,
)
from rowline.facets.fields import part
from rowline.facets.names import dataset_name

KIND = "alert"
"""What a sink's `kind` filter calls these events."""

_IDS = uuid.uuid5(uuid.NAMESPACE_URL, "urn:rowline:alert")


class Alert(Struct, frozen=True, kw_only=True, rename="camel"):
    """A rule that fired for a commit, or that could not be decided. None means not known.

    `downstream` has the nearest of `downstream_count` tables, models and dashboards. `fired_at` is
    None unless a running rowline has raised the alert.
    """

    id: str
    rule: str
    status: Literal["fired", "undecided"]
    table: str
    path: str | None = None
    version: str
    committed_at: datetime
    run: str | None = None
    job: str | None = None
    message: str
    rows_before: int | None = None
    inserted: int | None = None
    updated: int | None = None
    deleted: int | None = None
    owners: tuple[str, ...] = ()
    downstream: tuple[str, ...] = ()
    downstream_count: int = 0
    link: str | None = None
    command: str | None = None
    fired_at: datetime | None = None


class Message(Struct, frozen=True, kw_only=True):
    """The body of the run facet rowline_alerts. `total` counts a flood's alerts in later events."""

    rule: str
    notify: tuple[str, ...] = ()
    total: int
    alerts: tuple[Alert, ...]


def alert_id(*parts: str) -> str:
    """These ids are stored, and receivers keep them, so this cannot change."""
    return str(uuid.uuid5(_IDS, "\n".join(parts)))


def message_id(alerts: Sequence[Alert]) -> str:
    return alerts[0].id if len(alerts) == 1 else alert_id(*(each.id for each in alerts))


def alert_event(message: Message, condition: str | None) -> bytes:
    """A run of the job alerts.RULE, which has tested the tables. `condition` is the rule's SQL."""
    by_table = defaultdict(list)
    # An undecided alert is no failed test.
    for alert in (each for each in message.alerts if each.status == "fired"):
        assertion = {
            "assertion": message.rule,
            "name": message.rule,
            "success": False,
            "severity": "warn",
            "actual": f"version {alert.version}: {alert.message}",
        }
        content = {"content": condition, "contentType": "sql"} if condition else {}
        by_table[alert.path or alert.table].append(assertion | content)
    inputs = [
        {
            **dataset_name(location)._asdict(),
            "facets": {},
            "inputFacets": dataset_facets(dataQualityAssertions={"assertions": assertions}),
        }
        for location, assertions in by_table.items()
    ]
    facets = run_facets(
        processing_engine=ENGINE,
        tags={"tags": [{"key": "rowline.kind", "value": KIND, "source": "rowline"}]},
        rowline_alerts=msgspec.to_builtins(message),
    )
    run = {"runId": message_id(message.alerts), "facets": facets}
    job = batch_job(DEFAULT_NAMESPACE, f"alerts.{message.rule}", "ROWLINE", "ALERT")
    time = format_time(max(each.fired_at or each.committed_at for each in message.alerts))
    return msgspec.json.encode(run_event("COMPLETE", time, run, job, inputs))


def is_alert_event(event: Json) -> bool:
    job_type = part(event, "job", "facets", "jobType")
    return (job_type.get("integration"), job_type.get("jobType")) == ("ROWLINE", "ALERT")


class _Facets(Struct):
    rowline_alerts: Message | None = None


class _Run(Struct):
    facets: _Facets | None = None


class _Event(Struct):
    run: _Run | None = None


def read_message(event: bytes) -> Message | None:
    """None for any other event. Raises `RejectedError` if the facet is malformed."""
    if b'"rowline_alerts"' not in event:
        return None
    try:
        run = msgspec.json.decode(event, type=_Event).run
    except msgspec.ValidationError as error:
        raise RejectedError(f"the facet rowline_alerts is malformed: {error}") from None
    except msgspec.DecodeError:
        return None  # another producer's, with a NaN
    message = run.facets.rowline_alerts if run and run.facets else None
    return message if message and message.alerts else None
