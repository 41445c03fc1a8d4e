"""Plays a workload through `rowline serve`, with faults and a reader, a tenth at a time.

A tenth opens with a few rounds that are checked but not measured. Faults strike there, so that
neither they nor a new process's imports count as the cost of events.

A compressed year reaches the store in large batches, which hide a cost that is paid once for each
transaction. Real events mostly come alone, so a tenth's last round is written one at a time.
"""

import json
import math
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from itertools import cycle, pairwise

import urllib3

from benchmarks._measure import command, process, resident, timed
from benchmarks._servers import lag
from benchmarks._soak_check import check
from benchmarks._soak_databases import megabytes
from benchmarks._soak_workload import ROUND, YEAR, Workload
from rowline import Store
from rowline._core.address import Address
from rowline._core.times import format_time
from rowline.collector.sinks import open_sink
from support.endpoint import wait_until
from support.forking import COMMAND
from support.processes import environment

KEPT = timedelta(days=30)
PRUNES_PER_TENTH = 4
BACKLOG = 1500
"""No more is sent while so many events wait for the store."""
BATCH = 100
KILLS = (2, 3, 5, 6)
"""The tenths that open with a SIGKILL. One process lives through all the later ones."""
OUTAGES = (4,)
QUESTIONS = (
    "upstream?table=shop.mart_0",
    "impact?table=shop.customers&column=country",
    "commits?table=shop.stream_0",
    "runs?of=shop.customers",
    "downstream?table=shop.customers&column=amount",
    "describe?of=shop.orders",
)
"""The reader asks one of them in each round."""
_PATIENCE = 1800


@dataclass
class Tenth:
    events: int = 0
    """Those that were measured."""
    cpu: Counter = field(default_factory=Counter)
    """Seconds, by program."""
    cpu_alone: float | None = None
    """Seconds for an event in a transaction of its own. A tiny run has no round to spare for it."""
    memory: float = 0
    disk: dict = field(default_factory=dict)
    """In MB, as `memory` is, at the end of the tenth."""
    waits: Counter = field(default_factory=Counter)
    """Seconds that the reader waited, by question."""
    linked: float = 0
    """The share of commits that have their run."""

    @property
    def cpu_per_event(self):
        return self.cpu.total() / self.events


class Harness:
    def __init__(self, server, database, state, commits, *, retention, outage_seconds):
        self.workload = Workload(commits)
        self.sent = 0
        self._server, self._database, self._state = server, database, state
        self._rounds = commits // ROUND // 10
        self._retention, self._outage_seconds = retention, outage_seconds
        self._random = random.Random(0)
        self._room = 0
        self._prune_start_up = 0

    def play_tenth(self, number):
        tenth, first = Tenth(), len(self.workload.record.commits)
        opening = min(10, math.ceil(self._rounds / 10))
        self._open(number, [e for _ in range(opening) for e in self.workload.next_round()])
        alone = self._rounds >= 10
        rounds, questions = self._rounds - opening - alone, cycle(QUESTIONS)
        ends = {rounds * part // PRUNES_PER_TENTH for part in range(PRUNES_PER_TENTH + 1)}
        for start, end in pairwise(sorted(ends)):
            self._play(tenth, [next(questions) for _ in range(start, end)])
            if self._retention:
                # This covers the new stretch, and all that the last prune had to keep.
                self.check()
                tenth.cpu.update(self._prune())
        if alone:
            tenth.cpu_alone = self._play_one_at_a_time()
        tenth.linked = self.check(0 if self._retention else first)
        tenth.memory = resident(self._server.child.pid)
        tenth.disk = {"store": self._database.size(), "its log": self._database.log_size()}
        for name in sorted({path.name.partition(".")[0] for path in self._state.iterdir()}):
            tenth.disk[name] = megabytes(self._state, f"{name}.*", f"{name}/**/*")
        return tenth

    def check(self, first=0):
        for sink in json.loads(self._answer("status"))["items"]:
            assert not sink["deadLetters"] and not sink["lost"], sink
        with Store(self._database.url) as store:
            return check(store, self.workload.record, first)

    def _open(self, number, events):
        half = len(events) // 2
        self._send(events[:half])
        if number in KILLS:
            # By then a request may be under way, or the store's transaction.
            killer = threading.Timer(self._random.uniform(0, 0.1), self._server.child.kill)
            killer.start()
            unacknowledged = self._post(events[half:])
            killer.join()
            self._server.child.wait()
            self._server.start()
            self._send(unacknowledged)
        elif number in OUTAGES:
            with ThreadPoolExecutor(1) as reader:
                with self._database.outage():
                    answer = reader.submit(self._answer, QUESTIONS[0])
                    assert not self._post(events[half:]), "intake stopped with the database"
                    time.sleep(self._outage_seconds)
                answer.result()
        else:
            self._send(events[half:])
        self._wait_for_lag(0)
        self.sent += len(events)
        for question in QUESTIONS:
            self._answer(question)
        if self._retention and number == 1:
            self._prune_start_up = min(self._run_prune(2 * YEAR).cpu for _ in range(2))

    def _play(self, tenth, questions):
        """A measured round for each question, until the store has all their events."""

        def ask(question):
            began = time.perf_counter()
            self._answer(question)
            tenth.waits[question] += time.perf_counter() - began

        before, asked = self._cpu(), []
        with ThreadPoolExecutor(1) as reader:
            for question in questions:
                events = self.workload.next_round()
                self._send(events)
                tenth.events += len(events)
                self.sent += len(events)
                asked.append(reader.submit(ask, question))
            for each in asked:
                each.result()
        self._wait_for_lag(0)
        tenth.cpu.update(self._cpu() - before)

    def _play_one_at_a_time(self):
        """Straight into the store's sink, since the queue would gather the events into batches."""
        first, *rest = events = self.workload.next_round()
        with closing(open_sink(Address(self._database.url))) as sink:
            sink.send(first)
            before = self._database.cpu()
            cpu = timed(lambda: [sink.send(event) for event in rest]).cpu
            cpu += self._database.cpu() - before
        self.sent += len(events)
        return cpu / len(rest)

    def _cpu(self):
        return Counter(serve=process(self._server.child.pid).cpu, database=self._database.cpu())

    def _post(self, events):
        """Returns the events that were not acknowledged."""
        for start in range(0, len(events), BATCH):
            try:
                response = self._server.post_batch(events[start : start + BATCH])
            except urllib3.exceptions.HTTPError:
                return events[start:]
            if response.status == 503:
                return events[start:]
            assert response.status == 200 and response.json()["status"] == "success", response.data
        return []

    def _send(self, events):
        if self._room <= 0:
            self._wait_for_lag(BACKLOG // 2)
        self._room -= len(events)
        deadline = time.monotonic() + _PATIENCE
        while events := self._post(events):
            self._require_running()
            assert time.monotonic() < deadline, "the server takes no events"
            time.sleep(0.2)

    def _wait_for_lag(self, most):
        # Each look costs the server some CPU, so they are few.
        deadline = time.monotonic() + _PATIENCE
        while (behind := lag(self._server, "store")) > most:
            assert time.monotonic() < deadline, f"the store stays {behind:.0f} events behind"
            time.sleep(0.2)
        self._room = BACKLOG - behind

    def _answer(self, question):
        def attempt():
            self._require_running()
            with suppress(urllib3.exceptions.HTTPError):
                response = self._server.get(f"/api/v1/{question}")
                if response.status != 503:
                    assert response.status == 200, (question, response.data)
                    return response.data
            return time.sleep(0.2)

        answer = wait_until(attempt, f"an answer to {question}", _PATIENCE)
        assert json.loads(answer).get("items") != [], f"{question} found nothing"
        return answer

    def _require_running(self):
        assert self._server.child.poll() is None, self._server.log()[-4000:]

    def _prune(self):
        """Keep 30 simulated days. Returns the CPU, less that of a prune with nothing to remove."""
        cutoff, began = self.workload.now - KEPT, datetime.now(UTC)
        before = self._cpu()
        cost = self._run_prune(began - cutoff)
        # The command reads the clock itself, at some time while it runs.
        self.workload.record.forget_before(format_time(cutoff + (datetime.now(UTC) - began)))
        return self._cpu() - before + Counter(prune=cost.cpu - self._prune_start_up)

    def _run_prune(self, age):
        places = "--state", self._state, "--store", self._database.url
        arguments = "prune", "--older-than", age / timedelta(days=1), *places
        return command(*COMMAND, *arguments, cwd=self._state.parent, env=environment())
