"""Delay and memory of `rowline watch` on a lake of Delta and Iceberg tables. Linux only.

    python benchmarks/watch_lake.py [--tables 1000] [--seconds 300] [--rate 10]

deltalake and pyiceberg each write one history beforehand. A commit is the next file of that
history, put into one of the tables under that table's own id. Its delay ends when its event is in a
file sink, which is later than the queue. A quiet spell at the end shows what polling alone costs.
"""

import argparse
import json
import os
import random
import re
import shutil
import statistics
import sys
import tempfile
import time
import uuid
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from pyiceberg.catalog.sql import SqlCatalog

from support.processes import Process
from support.watching import append, rows

INTERVAL = 5.0
HISTORY = 30
TABLE_ID = re.compile(r'("table-uuid":|"metaData":\{"id":)"[^"]+"')
LOGS = ("_delta_log/*.json", "metadata/*.metadata.json")


def write_histories(folder):
    """For each format: the table's folder, and the log file of each commit."""
    catalog = SqlCatalog("bench", uri=f"sqlite:///{folder}/catalog", warehouse=f"file://{folder}")
    catalog.create_namespace("db")
    iceberg = catalog.create_table("db.t", rows(1).schema)
    for number in range(HISTORY):
        append(folder / "delta", number)
        iceberg.append(rows(number))
    roots = (folder / "delta", folder / "db" / "t")
    return [(r, sorted(r.glob(log))[-HISTORY:]) for r, log in zip(roots, LOGS, strict=True)]


class Lake:
    def __init__(self, folder, histories, tables):
        self.unpublished, self.pending, self.delays = {}, {}, []
        for number in range(tables):
            root, files = histories[number % 2]
            table = folder / f"db{number % 20}" / f"t{number}"
            later = shutil.ignore_patterns("*.json")
            shutil.copytree(root, table, ignore=later, copy_function=os.link)
            self.unpublished[str(table)] = [(f, table / f.relative_to(root)) for f in files]
            self.commit(str(table))

    def commit(self, table):
        if self.unpublished[table]:
            source, target = self.unpublished[table].pop(0)
            own_id = uuid.uuid5(uuid.NAMESPACE_URL, table)
            draft = target.with_name(".draft")
            draft.write_text(TABLE_ID.sub(rf'\1"{own_id}"', source.read_text()))
            draft.rename(target)
            self.pending.setdefault(table, []).append(time.monotonic())

    def collect(self, sink):
        while (line := sink.readline()).endswith(b"\n"):
            event = json.loads(line)
            if event["eventType"] == "COMPLETE":
                table = event["outputs"][0]["name"]
                self.delays.append(time.monotonic() - self.pending[table].pop(0))
        sink.seek(-len(line), os.SEEK_CUR)

    def drain(self, sink, watcher):
        deadline = time.monotonic() + 600
        while any(self.pending.values()):
            assert watcher.child.poll() is None and time.monotonic() < deadline, watcher.log()
            self.collect(sink)
            time.sleep(0.05)


def usage(watcher):
    """Resident memory in MB, its peak, and CPU seconds."""
    process = Path(f"/proc/{watcher.child.pid}")
    status, stat = ((process / name).read_text() for name in ("status", "stat"))
    memory = (int(re.search(rf"{name}:\s+(\d+)", status)[1]) / 1000 for name in ("VmRSS", "VmHWM"))
    return *memory, sum(map(int, stat.split()[13:15])) / os.sysconf("SC_CLK_TCK")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--tables", type=int, default=1000)
    parser.add_argument("--seconds", type=int, default=300)
    parser.add_argument("--rate", type=float, default=10, help="commits a second, in all")
    options = parser.parse_args()
    draw = random.Random(0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        lake = Lake(folder / "lake", write_histories(folder), options.tables)
        tables = list(lake.unpublished)
        (folder / "events.jsonl").touch()
        command = ("watch", "lake", "--interval", INTERVAL, "--sink", "file:events.jsonl")
        with Process(*command, cwd=folder) as watcher, (folder / "events.jsonl").open("rb") as sink:
            began = time.monotonic()
            lake.drain(sink, watcher)
            print(f"first pass over {options.tables:,} tables: {time.monotonic() - began:.1f} s")
            lake.delays.clear()
            print("seconds  commits  memory MB  CPU s")
            began, total = time.monotonic(), int(options.seconds * options.rate)
            for number in range(total + 1):
                while time.monotonic() < began + number / options.rate:
                    lake.collect(sink)
                    time.sleep(0.02)
                lake.commit(draw.choice(tables))
                if number % (total // 10) == 0:
                    memory, _, cpu = usage(watcher)
                    elapsed = time.monotonic() - began
                    print(f"{elapsed:7.0f} {number:8,} {memory:10.0f} {cpu:6.0f}", flush=True)
            lake.drain(sink, watcher)
            before = usage(watcher)
            time.sleep(options.seconds / 3)
            memory, peak, cpu = usage(watcher)
            share = (cpu - before[2]) / (options.seconds / 3)
            print(f"quiet spell: {before[0]:.0f} to {memory:.0f} MB, {share:.0%} of a core")
    p95 = statistics.quantiles(lake.delays, n=20)[-1]
    print(
        f"{len(lake.delays):,} commits: median delay {statistics.median(lake.delays):.2f} s, "
        f"p95 {p95:.2f} s = {p95 / INTERVAL:.2f} poll intervals, peak memory {peak:.0f} MB"
    )


if __name__ == "__main__":
    main()
