"""Small steps for the tests of `rowline.run`, which work in the current folder."""

import json
from pathlib import Path

import pyarrow as pa
from deltalake import write_deltalake

FILE = "file:events.jsonl"


def append(table, *ids, run=None):
    stamp = run.stamp.deltalake if run else None
    write_deltalake(table, pa.table({"id": list(ids)}), mode="append", commit_properties=stamp)


def sent(file="events.jsonl"):
    return [json.loads(line) for line in Path(file).read_text().splitlines()]


def of_run(run, events=None):
    return [event for event in events or sent() if event["run"]["runId"] == run.id]


def versions(event, side):
    return [
        (Path(each["name"]).name, each.get("facets", {}).get("version", {}).get("datasetVersion"))
        for each in event[side]
    ]
