"""`rowline watch` on a lake of which 100 tables are busy: delay, memory, CPU and requests.

Half of the tables are Delta and half Iceberg, and the store is on. A commit is the next of one
history, put into a table under that table's own id. Its delay ends when its event is in a file
sink. The lake is on a local disk, and then on S3, 30 ms away, with 10,000 tables for --full.
"""

import itertools
import json
import os
import re
import statistics
import time
import uuid
from collections import defaultdict

from benchmarks._distant_store import BUCKET, distant_store
from benchmarks._logs import File
from benchmarks._measure import process, scratch
from benchmarks._report import row
from benchmarks._tables import WRITERS
from rowline.watch.pacing import IDLE_INTERVALS
from support.processes import Process

INTERVAL, BUSY, COMMITS_A_SECOND = 5, 100, 10
SECONDS = INTERVAL * IDLE_INTERVALS
TABLE_ID = re.compile(rb'("table-uuid": |"metaData": \{"id": )"[^"]+"')


def history(format, folder):
    """The log's files of each commit. An append's data files are never opened."""
    writer, seen, commits = WRITERS[format](folder), set(), []
    for number in range(40):
        if number or format == "iceberg":
            writer.commit([File(f"{number}.parquet", 10, 1000)])
        new = sorted({*folder.glob("*/*.avro"), *folder.glob("*/*.json")} - seen)
        commits.append([(file.relative_to(folder), file.read_bytes()) for file in new])
        seen.update(new)
    return commits


class Lake:
    def __init__(self, folder, put_all, count):
        histories = [history(format, folder / format) for format in WRITERS]
        self._put_all, self._pending, self.delays = put_all, defaultdict(list), []
        self._histories = {f"db{n % 20}/t{n}": iter(histories[n % 2]) for n in range(count)}
        self._busy = itertools.cycle(list(self._histories)[:BUSY])
        self.commit(self._histories)

    def commit(self, tables):
        files = []
        for table in tables:
            own_id = rb'\1"%s"' % str(uuid.uuid5(uuid.NAMESPACE_URL, table)).encode()
            for name, content in next(self._histories[table]):
                files.append((f"lake/{table}/{name}", TABLE_ID.sub(own_id, content)))
        # Manifests go first.
        for suffix in (".avro", ".json"):
            self._put_all(each for each in files if each[0].endswith(suffix))
        for table in tables:
            self._pending[table].append(time.monotonic())

    def collect(self, sink):
        while (line := sink.readline()).endswith(b"\n"):
            if (event := json.loads(line))["eventType"] == "COMPLETE":
                table = event["outputs"][0]["name"].rpartition("lake/")[2]
                self.delays.append(time.monotonic() - self._pending[table].pop(0))
        sink.seek(-len(line), os.SEEK_CUR)

    def keep_busy(self, sink, seconds):
        began = time.monotonic()
        for number in range(seconds * COMMITS_A_SECOND):
            while time.monotonic() < began + number / COMMITS_A_SECOND:
                time.sleep(0.02)
                self.collect(sink)
            self.commit([next(self._busy)])

    def drain(self, sink, watcher):
        deadline = time.monotonic() + 1800
        while any(self._pending.values()):
            assert watcher.child.poll() is None and time.monotonic() < deadline, watcher.log()
            self.collect(sink)
            time.sleep(0.1)


def measure(folder, count, store=None):
    def write(objects):
        for name, content in objects:
            (file := folder / name).parent.mkdir(parents=True, exist_ok=True)
            file.with_name(".draft").write_bytes(content)
            file.with_name(".draft").rename(file)

    lake = Lake(folder, store.put_all if store else write, count)
    source, place = (f"s3://{BUCKET}/lake", "on S3") if store else ("lake", "on a local disk")
    (events := folder / "events.jsonl").touch()
    command = ("watch", source, "--interval", INTERVAL, "--sink", f"file:{events.name}")
    with (
        Process(*command, cwd=folder, env=store and store.env) as watcher,
        events.open("rb") as sink,
    ):
        began = time.monotonic()
        lake.drain(sink, watcher)
        first_pass = time.monotonic() - began
        # On S3, the watcher takes so long to see that the busy tables have woken.
        lake.keep_busy(sink, SECONDS + 2 * INTERVAL if store else INTERVAL)
        lake.delays.clear()
        before = process(watcher.child.pid)
        if store:
            store.counts()
        lake.keep_busy(sink, SECONDS if store else SECONDS // 2)
        cost, requests = process(watcher.child.pid).since(before), store and store.counts()[0]
        lake.drain(sink, watcher)
    work, delays = f"Watching {count:,} tables {place}", statistics.quantiles(lake.delays, n=20)
    row(f"{work}: the first pass", f"{first_pass:.0f} s")
    row(f"{work}: from commit to sink", f"median {delays[9]:.1f} s, p95 {delays[-1]:.1f} s")
    row(f"{work}: CPU", f"{cost.cpu / cost.wall:.0%} of a core")
    row(f"{work}: memory", "", ratio=cost.peak, at_most=1000, unit=" MB")
    if store:
        # A test counts the two requests of an idle poll.
        ours, without = requests / cost.wall, 2 * count / INTERVAL
        figures = f"{ours:,.0f}/s", "two for each table and interval", f"{without:,.0f}/s"
        row(f"{work}: requests", *figures, without / ours, unit="x fewer")


def run(full):
    with scratch() as folder:
        measure(folder, 1000)
    with scratch() as folder, scratch() as server, distant_store(server) as store:
        measure(folder, 10_000 if full else 1000, store)
