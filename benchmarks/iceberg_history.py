"""Events for a long Iceberg history, beside planning each snapshot's files with pyiceberg.

Planning all 2,000 takes many minutes, so an even sample is planned, and its time is scaled up.
"""

import json
from collections import Counter
from itertools import accumulate
from unittest import mock

from pyiceberg.table import StaticTable

from benchmarks._measure import function, timed
from benchmarks._report import row
from benchmarks._tables import history, history_counts, scaled
from benchmarks._warm import warm
from rowline._api import encoded_events
from rowline.emitters.storage import Storage

# It shares no factor with the 10 and the 100 commits after which the history's pattern repeats.
STRIDE = 23
SAMPLE = slice(STRIDE // 2, None, STRIDE)


def ours(table):
    reads, read = Counter(), Storage.read

    def counted(storage, location):
        reads[location] += 1
        return read(storage, location)

    with mock.patch.object(Storage, "read", counted):
        return list(encoded_events(table, {})), reads


def plan_sample(table):
    """Times the planning alone. The answer is the number of files and of rows in each snapshot."""
    opened = StaticTable.from_metadata(str(table / "metadata" / "v1.metadata.json"))
    plans = (
        opened.scan(snapshot_id=s.snapshot_id).plan_files() for s in opened.snapshots()[SAMPLE]
    )
    return timed(list, ((len(plan), sum(t.file.record_count for t in plan)) for plan in plans))


def run(full):
    snapshots = scaled(2_000)
    table = history("iceberg", snapshots)
    cost, theirs = warm(ours, table, repeats=1), function(plan_sample, table).answer
    events, reads = cost.answer
    facets = [json.loads(event)["outputs"][0]["facets"] for event in events[1::2]]
    files = [each["rowline_snapshot"]["files"] for each in facets]
    rows = [each["rowline_rowLineage"] for each in facets]
    assert [(r["inserted"], r["updated"], r["deleted"]) for r in rows] == history_counts(snapshots)
    totals = (
        accumulate(f["added"] - f["removed"] for f in files),
        accumulate(r["netRows"] for r in rows),
    )
    assert list(zip(*totals, strict=True))[SAMPLE] == theirs.answer
    theirs = theirs._replace(wall=theirs.wall * snapshots / len(theirs.answer))
    peer = f"pyiceberg planning each, scaled up from {len(theirs.answer)}"
    work, ratio = f"Events for {snapshots:,} Iceberg snapshots", theirs.wall / cost.wall
    row(work, cost, peer, theirs, ratio, at_least=10, unit="x faster")
    manifests = [count for location, count in reads.items() if location.endswith(".avro")]
    read = f"{len(manifests):,} manifests and lists"
    row(f"{work}: reads", read, ratio=max(manifests), at_most=1, unit=" of each at the most")
