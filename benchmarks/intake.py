"""Durable intake of 4 KB events on 64 connections, beside an empty endpoint and Marquez."""

import itertools
import random
import shutil
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import urllib3

from benchmarks import _events, _servers
from benchmarks._measure import ROOT, command, medians, process, scratch
from benchmarks._report import not_measured, rate, row
from benchmarks._soak_databases import new_database
from rowline import Store
from rowline.collector.delivery.collector import Collector
from support.endpoint import free_port, wait_until
from support.processes import Server

WORK = "Durable intake of 4 KB events, 64 connections"
EVENTS, ROUNDS = 20_000, 5
STORED_EVENTS = 10_000
MARQUEZ_EVENTS = 256


def post(url, first, count, folder):
    """Seconds until all are acknowledged."""
    (folder / "event.json").write_bytes(_events.TEMPLATE)
    wrk = [
        "wrk",
        "-t1",
        "-c64",
        "-d300",
        "--timeout=300",
        "-s",
        Path(__file__).parent / "_post.lua",
    ]
    script = [folder / "event.json", first, count, _events.TABLES]
    return command(*wrk, f"{url}/api/v1/lineage", "--", *script).wall


def rounds(url, pid, folder):
    """A measurement that posts the next events each time."""
    firsts = itertools.count(0, EVENTS)

    def measure():
        before = process(pid)
        wall = post(url, next(firsts), EVENTS, folder)
        return process(pid).since(before)._replace(wall=wall)

    return measure


@contextmanager
def empty_endpoint():
    port = free_port()

    def answers():
        with suppress(urllib3.exceptions.HTTPError):
            return urllib3.request("GET", f"http://127.0.0.1:{port}", retries=False)

    program = [sys.executable, "-m", "benchmarks._servers", str(port)]
    with subprocess.Popen(program, cwd=ROOT) as server:
        try:
            wait_until(answers)
            yield f"http://127.0.0.1:{port}", server.pid
        finally:
            server.kill()


def queued(state):
    with Collector(state) as collector, closing(collector.queue.reader("check")) as reader:
        while records := reader.read(wanted=True):
            yield from (record.event for record in records)


def run(full):
    if not shutil.which("wrk"):
        not_measured(WORK, "", "wrk is not installed")
        return
    with scratch() as folder:
        with Server(cwd=folder) as server, empty_endpoint() as peer:
            ours, empty = medians(
                rounds(server.url, server.child.pid, folder), rounds(*peer, folder), repeats=ROUNDS
            )
        # The server has been killed, so this is what it had written when it answered.
        numbers = []
        for event in queued(folder / ".rowline"):
            numbers.append(int(event[_events.NUMBER]))
            assert event == _events.event(numbers[-1])
        assert sorted(numbers) == list(range(EVENTS * ROUNDS))
        ratio = empty.wall / ours.wall
        beside = "an empty endpoint on the same server"
        figures = rate(ours, EVENTS), beside, rate(empty, EVENTS)
        row(WORK, *figures, ratio, at_least=0.5, unit="x its rate")
        beside_marquez(WORK, ours, EVENTS, marquez := marquez_rate(folder), at_least=10)
    for kind in ("sqlite", "postgresql"):
        with scratch() as folder, new_database(kind, folder) as database:
            before = database.cpu()
            cost = into_the_store(folder, database.url)
            beside_intake(
                database.name, cost._replace(cpu=cost.cpu + database.cpu() - before), ours
            )
            size = database.size() * 1e6 / STORED_EVENTS
            row(f"Its size in {database.name} for each event", f"{size:,.0f} bytes")
            if marquez:
                beside_marquez(f"With the store in {database.name}", cost, STORED_EVENTS, marquez)


def beside_intake(database, cost, alone):
    work = f"With the store in {database}, until all can be queried"
    figures = rate(cost, STORED_EVENTS), "intake alone", rate(alone, EVENTS)
    ratio = STORED_EVENTS / cost.wall / (EVENTS / alone.wall)
    row(work, *figures, ratio, at_least=0.5, unit="x its rate")


def into_the_store(folder, url):
    with Server("--store", url, cwd=folder) as server:
        before = process(server.child.pid)
        post(server.url, 0, STORED_EVENTS, folder)
        wait_until(lambda: time.sleep(0.1) or not _servers.lag(server, "store"), seconds=600)
        cost = process(server.child.pid).since(before)
        server.terminate()
    with closing(Store(url)) as store:
        assert store.sql("SELECT count(*) FROM commits").rows[0][0] == STORED_EVENTS
    return cost


def beside_marquez(work, ours, count, theirs, **target):
    figures = work, rate(ours, count), "Marquez's intake"
    if theirs:
        row(*figures, f"{theirs:.1f}/s", count / ours.wall / theirs, unit="x faster", **target)
    else:
        row(*figures, f"not measured: {_servers.NO_MARQUEZ}")


def marquez_rate(folder):
    if not (url := _servers.marquez()):
        return None
    # Runs that it has not seen, of which the first half warms it up.
    first = random.randrange(10**11)
    post(url, first, MARQUEZ_EVENTS, folder)
    wall = post(url, first + MARQUEZ_EVENTS, MARQUEZ_EVENTS, folder)
    for number in range(first + MARQUEZ_EVENTS, first + 2 * MARQUEZ_EVENTS):
        run_id = f"00000000-0000-4000-8000-{number:012}"
        assert urllib3.request("GET", f"{url}/api/v1/jobs/runs/{run_id}").status == 200
    return MARQUEZ_EVENTS / wall
