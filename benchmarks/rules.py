"""What 50 rules add to the CPU that the store takes for each event."""

import json
import random
import time
from contextlib import ExitStack, closing
from itertools import islice

from benchmarks._measure import scratch
from benchmarks._report import row
from benchmarks.store import DOMAIN, events
from rowline._core.address import Address
from rowline._core.times import event_time, to_millis
from rowline.collector.queues import READ_EVENTS
from rowline.collector.sinks import open_sink
from rowline.facets.alerts import read_message
from rowline.rules.monitor import Monitor
from rowline.rules.reading import READY_MADE, read_rules
from support.rules import settings_of

CONDITIONS = (
    "kind = 'data' AND -net_rows > 0.{n} * rows_before",
    "updated + deleted > {n}000 AND job_name NOT LIKE 'erase%'",
    "path LIKE '%/t{n}' AND operation IN ('DELETE', 'UPDATE', 'TRUNCATE')",
    "updated > 0 AND CAST(changed_columns ->> 'c{n}' AS bigint) > 0",
    "inserted > {n}00 AND inserted > 2 * rows_before AND committed_at > '2026-01-02'",
)
# It is true of one commit in each hundred, for one hour.
FIRING = "version = '3' AND path LIKE '%/t50'"


def rules(folder):
    """All nine ready-made rules and 41 conditions, each of which covers every table."""
    listed = [{"name": name, "tables": "*"} for name in READY_MADE]
    listed += [{"name": f"r{n}", "when": CONDITIONS[n % 5].format(n=n)} for n in range(1, 41)]
    listed.append({"name": "firing", "when": FIRING})
    return read_rules(settings_of(folder, json.dumps({"rules": listed}))).rules


def _cpu(call, *arguments):
    began = time.process_time()
    call(*arguments)
    return time.process_time() - began


def measure(folder, title, tables, hours, batch_size, batches_in_a_check, **target):
    """Two stores take the same batches in turn. The monitor goes by the events' own clock."""
    urls = [f"sqlite:{folder}/{batch_size}-{batches_in_a_check}-{name}.db" for name in "ab"]
    count, queued, plain, ruled = 4 * tables * hours, [], 0.0, 0.0
    stream, now = events(tables, count), to_millis(event_time("2026-01-01T00:00:00Z"))
    with ExitStack() as stack:
        sinks = [stack.enter_context(closing(open_sink(Address(url)))) for url in urls]
        for sink in sinks:
            sink.send_batch([])
        monitor = stack.enter_context(
            closing(Monitor(urls[1], rules(folder), queued.extend, 0, now))
        )
        monitor.switch_on()

        def check():
            monitor.note_arrivals(now)
            monitor.check(now, lambda _: now - 120_000)

        turn, checking, chance = 0, 0.0, random.Random(0)
        while batch := list(islice(stream, batch_size)):
            # The first to read a batch fills caches for the other, so each goes first in turn.
            order = (0, 1) if chance.random() < 0.5 else (1, 0)
            costs = {n: _cpu(sinks[n].send_batch, batch) for n in order}
            plain, ruled = plain + costs[0], ruled + costs[1]
            now = max(now, to_millis(event_time(json.loads(batch[-1])["eventTime"])))
            if (turn := turn + 1) % batches_in_a_check == 0:
                checking += _cpu(check)
        checking += _cpu(check)
    fired = [alert.rule for each in queued for alert in read_message(each).alerts]
    assert fired == ["firing"] * (tables // DOMAIN), fired
    assert not any(each.undecided for each in monitor.progress.values()), monitor.progress
    taking, checks, theirs = (f"{cpu / count * 1e6:,.0f} µs" for cpu in (ruled, checking, plain))
    ours = f"{taking} to take each, {checks} to check"
    work = f"Store with 50 rules: {count:,} events, {title}"
    row(work, ours, "no rule", theirs, (ruled + checking) / plain, unit="x the CPU", **target)


def run(full):
    with scratch() as folder:
        tables, hours = (100, 400) if full else (200, 30)
        measure(folder, "as a backlog", tables, hours, READ_EVENTS, 1, at_most=1.2)
        # The store takes what has come every 50 ms, and the rules run every 3 s.
        measure(folder, "at 100 a second", DOMAIN, 12, 5, 60, at_most=1.2)
        measure(folder, "at one commit in each check", DOMAIN, 4, 2, 2, at_most=1.2)
