"""Events a second into the embedded queue, one per request, and out of it to an HTTP sink.

python benchmarks/collector_speed.py
"""

import asyncio
import resource
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.endpoint import Endpoint
from support.events import event
from support.processes import Server, run

EVENTS, CONNECTIONS = 32_000, 32


async def post_all(port, bodies):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    head = b"POST /api/v1/lineage HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n"
    for body in bodies:
        writer.write(head % len(body) + body)
        assert (await reader.readuntil(b"\r\n\r\n")).startswith(b"HTTP/1.1 200")
    writer.close()


async def load(port, bodies):
    await asyncio.gather(*(post_all(port, bodies[n::CONNECTIONS]) for n in range(CONNECTIONS)))


def children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def report(stage, seconds, cpu):
    print(f"{stage}: {EVENTS / seconds:,.0f} events/s, {cpu / EVENTS * 1e6:.0f} us of CPU each")


def main():
    bodies = [event(n, [f"table {n % 1000}"], padding="x" * 3700) for n in range(EVENTS)]
    print(f"{EVENTS:,} events of {len(bodies[-1])} bytes")
    with tempfile.TemporaryDirectory() as folder, Endpoint() as endpoint:
        with Server(cwd=Path(folder)) as server:
            started = time.monotonic()
            asyncio.run(load(server.port, bodies))
            seconds = time.monotonic() - started
        intake_cpu = children_cpu()
        report("intake", seconds, intake_cpu)
        started = time.monotonic()
        run("forward", "--once", "--sink", endpoint.url, cwd=folder).check_returncode()
        report("delivery", time.monotonic() - started, children_cpu() - intake_cpu)
        assert len(endpoint.events) == EVENTS


if __name__ == "__main__":
    main()
