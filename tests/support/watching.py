"""A watcher in the test's own process, with a list for a queue."""

import json
import threading
from contextlib import contextmanager

import pyarrow as pa
from deltalake import write_deltalake

from rowline.cli.listener import running
from rowline.cli.watch import Watching, catch_up
from support.command import completed, facets
from support.endpoint import wait_until

DEFAULTS = {
    "begin": "earliest",
    "interval": 0.05,
    "shard": "0/1",
    "namespace": "rowline",
    **dict.fromkeys(("include", "exclude", "table_key", "table_alias")),
    **dict.fromkeys(("cursors", "evidence", "allow_root")),
}


def rows(*ids):
    return pa.table({"id": pa.array(ids, pa.int64())})


def append(path, *ids):
    write_deltalake(str(path), rows(*ids), mode="append")


class Watch:
    def __init__(self, state, *paths, **options):
        self.state, self.events, self.refusal = state, [], None
        self.options = DEFAULTS | {"paths": list(map(str, paths))} | options
        self._lock = threading.Lock()

    def put(self, events):
        if self.refusal:
            raise self.refusal
        with self._lock:
            self.events += map(json.loads, events)

    def once(self, **options):
        """What this run added, as in `history`. `problems` has its failures."""
        before = len(self.events)
        with Watching(**self.options | options).open(self, self.state) as watcher:
            self.problems = catch_up(watcher)
        return history(self.events[before:])

    @contextmanager
    def running(self):
        with Watching(**self.options).open(self, self.state) as self.watcher, running(self.watcher):
            yield self

    def wait_for(self, table, count):
        wait_until(lambda: len(history(self.events).get(table, ())) >= count, f"{table} events")
        return history(self.events)[table]

    def errors(self):
        return {each.label: each.error for each in self.watcher.statuses() if each.error}


def of_table(events, name):
    return [event for event in events if event["outputs"][0]["name"].endswith(f"/{name}")]


def history(events):
    """{the table's folder name: [its steps]}: DROP, RENAME, gap, or else the rows inserted."""
    found = {}
    for event in completed(events):
        state = facets(event).get("lifecycleStateChange", {}).get("lifecycleStateChange")
        step = facets(event)["rowline_rowLineage"].get("inserted")
        if state in ("DROP", "RENAME"):
            step = state
        elif facets(event)["rowline_snapshot"]["kind"] == "gap":
            step = "gap"
        found.setdefault(event["outputs"][0]["name"].rpartition("/")[2], []).append(step)
    return found
