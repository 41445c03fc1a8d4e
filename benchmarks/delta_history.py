"""Events for a long Delta history, beside DataHub's delta-lake source. Whole processes.

DataHub reads each commit's `commitInfo`. rowline also works out its rows.
"""

import json
import os
from datetime import datetime
from functools import partial
from pathlib import Path

import pytest

from benchmarks._measure import ROWLINE, cache, command, medians, scratch
from benchmarks._report import not_measured, row
from benchmarks._tables import history, history_counts, scaled
from support.oracles import _python

PEER = "DataHub's delta-lake source"


def ours(table, output):
    with output.open("wb") as file:
        return command(ROWLINE, "emit", table, stdout=file)


def datahub(python, table, output):
    quiet = {"HOME": str(output.parent), "DATAHUB_TELEMETRY_ENABLED": "false", "DO_NOT_TRACK": "1"}
    script = Path(__file__).with_name("_datahub_source.py")
    return command(python, "-I", script, table, output, env=os.environ | quiet)


def our_times(output, commits, updates):
    """Each version's time, once the counts have been held to the generator's."""
    times, counts = {}, []
    with output.open() as lines:
        for event in map(json.loads, lines):
            if event["eventType"] == "COMPLETE":
                facets = event["outputs"][0]["facets"]
                moment = datetime.fromisoformat(event["eventTime"])
                times[facets["version"]["datasetVersion"]] = round(moment.timestamp() * 1000)
                rows = facets["rowline_rowLineage"]
                counts.append((rows["inserted"], rows["updated"], rows["deleted"]))
    assert counts[1:] == history_counts(commits, updates)
    return times


def their_times(output):
    proposals = json.loads(output.read_text())
    operations = (p["aspect"]["json"] for p in proposals if p.get("aspectName") == "operation")
    return {o["customProperties"]["version"]: o["lastUpdatedTimestamp"] for o in operations}


def run(full):
    commits = scaled(10_000)
    try:
        python = _python("datahub")
    except pytest.skip.Exception as error:
        python, lack = None, error.msg
    with scratch() as folder:
        events, proposals = folder / "events.jsonl", folder / "proposals.json"
        for updates, kind in ((False, "all appends"), (True, "a tenth of them updates")):
            table = history("delta", commits, updates)
            work = f"Events for {commits:,} Delta commits, {kind}"
            cache(table)
            [cost] = medians(partial(ours, table, events))
            times = our_times(events, commits, updates)
            if python is None:
                not_measured(work, PEER, lack)
                continue
            # Its very first run may have to compile.
            theirs = min(datahub(python, table, proposals) for _ in range(1 if updates else 2))
            assert times == their_times(proposals)
            row(work, cost, PEER, theirs, theirs.wall / cost.wall, at_least=5, unit="x faster")
        if full:
            table = history("delta", 10 * commits)
            cache(table)
            long = ours(table, events)
            our_times(events, 10 * commits, True)
            work, ratio = f"Events for {10 * commits:,} Delta commits", long.wall / cost.wall
            row(work, long, f"{commits:,} commits", cost, ratio, at_most=12, unit="x the time")
