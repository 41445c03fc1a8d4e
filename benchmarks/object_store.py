"""`log`, `trace` and `blame` on 1,000 commits from S3, 30 ms away, beside the same from disk.

Whole processes. The server and the relay that delays its requests share the cores with rowline.
"""

import os

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import trace
from benchmarks._distant_store import BUCKET, distant_store
from benchmarks._measure import ROWLINE, cache, command, scratch
from benchmarks._report import row

COMMANDS = {
    "log": ("--format", "jsonl"),
    "trace": ("--where", f"id={trace.SOUGHT}", "--format", "jsonl"),
    "blame": ("--where", f"id={trace.SOUGHT}", "--format", "jsonl"),
    "blame, of all rows": ("--format", "parquet"),
}
SUMMED = {"rowId": pa.int64(), "version": pa.string()}
METADATA = "metadata/v1.metadata.json"


def upload(store, folder):
    """Both logs go beside one copy of the data files."""
    own = [(folder / "tracked", "**/*.*"), (folder / "iceberg", "metadata/*")]
    store.put_all((f"t/{f.relative_to(root)}", f) for root, glob in own for f in root.glob(glob))


def measure(work, table, env):
    arguments = (work.partition(",")[0], table, "--store", "none", *COMMANDS[work])
    cost = command(ROWLINE, *arguments, env=os.environ | env)
    if "parquet" not in arguments:
        return cost._replace(answer=cost.answer.splitlines())
    found = pq.read_table(pa.BufferReader(cost.answer), columns=list(SUMMED))
    sums = found.cast(pa.schema(SUMMED)).group_by("version").aggregate([("rowId", "sum")])
    return cost._replace(answer=sums.sort_by("version").to_pylist())


def compare(store, folder):
    for name, local, key in (("Delta", "tracked", "t"), ("Iceberg", "iceberg", f"t/{METADATA}")):
        for work in COMMANDS:
            cache(folder / local)
            near = measure(work, folder / local, {})
            store.counts()
            far = measure(work, f"s3://{BUCKET}/{key}", store.env)
            requests, size = store.counts()
            assert near.answer and far.answer == near.answer
            ours = f"{far}, {requests:,} requests for {size / 1e6:,.0f} MB"
            ratio, label = far.wall / near.wall, f"`{work}`, {trace.COMMITS:,} {name} commits on S3"
            row(label, ours, "a local disk", near, ratio, at_most=3, unit="x the time")


def run(full):
    folder = trace.tables()
    with scratch() as server, distant_store(server) as store:
        upload(store, folder)
        compare(store, folder)
