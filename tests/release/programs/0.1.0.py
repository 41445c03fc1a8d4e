"""A user's program for 0.1.0. It takes the example lake, and works in the current folder."""

import json
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import rowline

lake = Path(sys.argv[1])
orders, customers = lake / "orders", lake / "customers"


def command(*arguments):
    program = [sys.executable, "-c", "from rowline.cli import main; main()", *map(str, arguments)]
    lines = subprocess.run(program, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    return [json.loads(line) for line in lines]


def show(records, *names):
    for record in records:
        print(*(json.dumps(record.get(name), default=str) for name in names))


for commit in rowline.log(customers, from_=9, to=12):
    rows = commit.rows
    print(commit.version, commit.kind, rows.basis, rows.inserted, rows.updated, rows.deleted)
for event in rowline.events(orders, to=next(rowline.log(orders)).version, namespace="shop"):
    print(event.eventType.value, event.job.namespace, sorted(event.outputs[0].facets))
show(rowline.trace(orders, {"id": 1004}).to_pylist(), "change", "version", "rowId", "after", "job")
changes = rowline.changes(customers, from_=11, to=11, net=True).read_all().to_pylist()
show(sorted(changes, key=lambda each: each["rowId"]), "change", "rowId", "before", "basis")
try:
    rowline.trace(orders, "nothing=1")
except rowline.RowlineError:
    print("refused")

with rowline.run("report", namespace="shop", sink="file:run.jsonl") as run:
    run.read(orders)
events = list(map(json.loads, Path("run.jsonl").read_text().splitlines()))
print([(each["eventType"], each["job"]["name"]) for each in events])
print(rowline.emit(orders, "sqlite:store.db"), rowline.send("run.jsonl", "sqlite:store.db"))
with closing(rowline.Store("store.db")) as store:
    print(store.sql("SELECT count(*), sum(inserted), sum(deleted) FROM commits").rows[0][:])
    print(len(store.commits(str(orders))), len(store.jobs("report")))

show(command("log", orders, "--format", "jsonl"), "version", "operation", "updated", "rowIds")
command("watch", customers, "--once", "--interval", 1, "--capture", "customers=id")
show(command("verify", customers, "--format", "jsonl"), "commits", "capturedRows", "problems")
query = "SELECT version, deleted, job_name FROM commits WHERE deleted > 0"
show(command("sql", query, "--format", "jsonl"), "version", "deleted", "job_name")
