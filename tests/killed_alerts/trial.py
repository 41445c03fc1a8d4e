"""Runs the trial, and judges it by the statements and the listener's own events.

Spark's listener does not send an event again, so it writes to a file, and a thread posts that
until the server has taken it. The receiver fails at random too, sometimes after taking a message.
"""

import contextlib
import json
import random
import subprocess
import sys
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import urllib3

from support.endpoint import Endpoint, wait_until
from support.processes import Server, environment, run
from support.shared import REPOSITORY

WAIT = 3
TABLES = {
    "people": "USING delta TBLPROPERTIES ('delta.enableRowTracking' = 'true')",
    "ice.shop.sales": "USING iceberg TBLPROPERTIES ('format-version' = '3')",
}


class Statement(NamedTuple):
    sql: str
    rows: int
    """How many it updates or deletes, which no other does."""


class Result(NamedTuple):
    kills: int
    alerts: int
    repeats: int
    problems: list


def statements(count):
    for n in range(1, count + 1):
        table, ids = list(TABLES)[n % 2], f"id BETWEEN {500 * n + 1} AND {501 * n}"
        verb = f"DELETE FROM {table}" if n % 4 < 2 else f"UPDATE {table} SET v = {n}"
        yield Statement(f"{verb} WHERE {ids}", n)


def _settings(count):
    """Each statement has a rule to itself, whose alert goes alone. `append-only` is a flood."""
    rules = [{"name": f"rows-{n}", "when": f"updated + deleted = {n}"} for n in range(1, count + 1)]
    rules.append({"name": "append-only", "tables": "*"})
    return {
        "alert-wait": WAIT,
        "store": "sqlite:store.db",
        "rules": [rule | {"notify": "ops"} for rule in rules],
        "notify": {"ops": {"url_env": "HOOK"}},
    }


def _relay(file, server, finished):
    position = 0
    while True:
        is_last = finished.wait(0.05)
        text = file.read_bytes()[position:] if file.exists() else b""
        if events := text[: text.rfind(b"\n") + 1]:
            with contextlib.suppress(urllib3.exceptions.HTTPError):
                position += len(events) * (server.post_batch(events.splitlines()).status == 200)
        elif is_last:
            return


def run_trial(folder, seed, count):
    chance, failures, kills = random.Random(seed), random.Random(seed), 0
    (folder / "lake").mkdir(parents=True)
    (folder / "rowline.yml").write_text(json.dumps(_settings(count)))
    taken, finished = [], threading.Event()

    def answer(request):
        status = failures.choice([200] * 5 + [500, 503, None])
        taken.extend(json.loads(request.body)["alerts"] if status in (200, None) else ())
        return status

    job = [sys.executable, "-m", "killed_alerts.spark_job", folder, str(count)]
    options = "--store", "sqlite:store.db", "--watch", "lake", "--interval", "0.2"
    variables = environment({"PYTHONPATH": str(REPOSITORY / "tests")})
    with Endpoint() as receiver, ThreadPoolExecutor(1) as pool:
        receiver.answer, hook = answer, {"HOOK": receiver.url}
        with (
            Server(*options, cwd=folder, env=hook) as server,
            subprocess.Popen(job, cwd=folder, env=variables) as spark,
        ):
            relay = pool.submit(_relay, folder / "spark.jsonl", server, finished)
            try:
                wait_until(lambda: any((folder / "lake").iterdir()) or spark.poll() is not None)
                while spark.poll() is None:
                    # Half of the kills come as the first alerts after a start are on their way.
                    time.sleep(
                        chance.choice([chance.uniform(0, 2 * WAIT), WAIT + 1.2 * chance.random()])
                    )
                    server.kill()
                    kills += 1
                    server.start()
            finally:
                finished.set()
                spark.kill()
            relay.result()
            assert spark.returncode == 0
            with contextlib.suppress(TimeoutError):
                wait_until(lambda: len({e["rule"] for e in taken}) > count, seconds=60)
        # The rest of the flood would wait for five minutes, and a run with --once sends it now.
        done = run("watch", "lake", "--once", "--alert-wait", "0", cwd=folder, env=hook)
        assert done.returncode == 0, done.stderr
    distinct = len({each["id"] for each in taken})
    return Result(kills, distinct, len(taken) - distinct, list(_problems(folder, count, taken)))


def _problems(folder, count, taken):
    events = map(json.loads, (folder / "spark.jsonl").read_text().splitlines())
    sql = {e["run"]["runId"]: e["job"]["facets"].get("sql", {}).get("query") for e in events}
    received = defaultdict(list)
    for alert in taken:
        received[alert["rule"], alert["updated"] + alert["deleted"]].append(alert)
    for statement in statements(count):
        for rule in (f"rows-{statement.rows}", "append-only"):
            if not (copies := received.pop((rule, statement.rows), None)):
                yield f"{rule} did not arrive for {statement.sql}"
            elif any(each != copies[0] for each in copies):
                yield f"{rule} arrived in different forms: {copies}"
            elif sql.get(copies[0]["run"]) != statement.sql:
                yield f"{rule} names another run than that of {statement.sql}: {copies[0]}"
    yield from (f"nothing called for {copies[0]}" for copies in received.values())
