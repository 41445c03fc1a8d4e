"""Memory and lag of `rowline serve` while one sink is down and the other keeps up. Linux only.

python benchmarks/collector_backlog.py [--events 1000000] [--kafka]
"""

import argparse
import re
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.endpoint import free_port, wait_until
from support.events import event
from support.kafka import Kafka
from support.processes import Server

BATCH = 500


def metric(server, name):
    text = server.get("/metrics").data.decode()
    return float(re.search(rf"^{re.escape(name)} (\S+)$", text, re.MULTILINE)[1])


def lag(server, sink):
    return int(metric(server, f'rowline_sink_lag{{sink="{sink}"}}'))


def report(server, started):
    memory = metric(server, "process_resident_memory_bytes") / 1e6
    cpu = metric(server, "process_cpu_seconds_total")
    print(
        f"{lag(server, 'down'):>14,} {lag(server, 'up'):>12,} {memory:>8.0f} "
        f"{time.monotonic() - started:>8.0f} {cpu:>8.0f}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--kafka", action="store_true", help="queue in a broker on loopback")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        options = ["--sink", f"http://127.0.0.1:{free_port()}?name=down"]
        options += ["--sink", "file:out.jsonl?name=up"]
        if arguments.kafka:
            options += ["--queue", stack.enter_context(Kafka(folder)).url()]
        server = stack.enter_context(Server(*options, cwd=folder))
        print(f"{'lag, sink down':>14} {'lag, sink up':>12} {'RSS, MB':>8} {'wall, s':>8}   CPU, s")
        started = time.monotonic()
        for first in range(0, arguments.events, BATCH):
            numbers = range(first, first + BATCH)
            batch = [event(n, [f"table {n % 1000}"], padding="x" * 650) for n in numbers]
            assert server.post_batch(batch).status == 200
            if numbers.stop % (arguments.events // 10) < BATCH:
                report(server, started)
        wait_until(lambda: time.sleep(0.5) or not lag(server, "up"), seconds=3600)
        report(server, started)
        with (folder / "out.jsonl").open("rb") as written:
            print(f"{sum(1 for _ in written):,} events of {len(batch[-1])} bytes in the file")


if __name__ == "__main__":
    main()
