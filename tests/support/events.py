"""Small OpenLineage events for the collector's tests."""

import base64
import json
import random
import uuid

from support.shared import corpus


def event(label, tables=("orders",), *, run=None, job="load", namespace="tests", **fields):
    """A RunEvent that `label_of` can tell from others. Equal arguments give equal bytes."""
    run_id = uuid.uuid5(uuid.NAMESPACE_URL, str(label if run is None else run))
    document = {
        "label": label,
        "eventType": "COMPLETE",
        "eventTime": "2026-01-31T12:00:00Z",
        "producer": "urn:rowline:tests",
        "schemaURL": "https://openlineage.io/spec/2-0-2/OpenLineage.json#/$defs/RunEvent",
        "run": {"runId": str(run_id), "facets": fields.pop("run_facets", {})},
        "job": {"namespace": namespace, "name": job},
        "outputs": [{"namespace": "s3://lake", "name": table} for table in tables],
    }
    return json.dumps(document | fields).encode()


def large_event(label, size):
    """An event of at least `size` bytes that hardly compresses."""
    noise = base64.b64encode(random.Random(label).randbytes(size * 3 // 4)).decode()
    return event(label, noise=noise)


def label_of(body):
    return json.loads(body).get("label")


def labels(bodies):
    return [label_of(body) for body in bodies]


def first_arrivals(bodies):
    """The labels, without repeats and without the collector's own probe."""
    return [label for label in dict.fromkeys(labels(bodies)) if label is not None]


def lines(path):
    return path.read_bytes().splitlines() if path.exists() else []


def public_events():
    return [line for path in sorted(corpus("events").glob("*.jsonl")) for line in lines(path)]
