"""Memory of `rowline serve` while one sink is down and the other keeps up."""

import time

from benchmarks._measure import process, scratch
from benchmarks._report import row
from benchmarks._servers import lag
from support.endpoint import free_port, wait_until
from support.events import event
from support.kafka import Kafka
from support.processes import Server

BATCH = 500


def numbered(number):
    return event(number, [f"table {number % 1000}"], padding="x" * 650)


def backlog(queue, count, folder, *options):
    sinks = ["--sink", f"http://127.0.0.1:{free_port()}?name=down"]
    sinks += ["--sink", "file:out.jsonl?name=up"]
    with Server(*sinks, *options, cwd=folder) as server:
        peaks = []
        for part in (range(0, count // 5, BATCH), range(count // 5, count, BATCH)):
            for first in part:
                assert server.post_batch(map(numbered, range(first, first + BATCH))).status == 200
            wait_until(lambda: time.sleep(0.2) or not lag(server, "up"), seconds=1800)
            peaks.append(process(server.child.pid).peak)
        assert lag(server, "down") == count
    with (folder / "out.jsonl").open("rb") as written:
        for number, line in zip(range(count), written, strict=True):
            assert line == numbered(number) + b"\n"
    work = f"`serve` with {count:,} events of 1 KB waiting for a sink, {queue}"
    small, large = (f"{peak:.0f} MB" for peak in peaks)
    row(work, large, "a fifth of them", small, peaks[1] / peaks[0], unit="x the memory")


def run(full):
    count = 1_000_000 if full else 100_000
    with scratch() as folder:
        backlog("embedded queue", count, folder)
    if full:
        with scratch() as folder, Kafka(folder) as kafka:
            backlog("Kafka", count, folder, "--queue", kafka.url())
