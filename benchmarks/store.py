"""The lineage store: how questions scale with its size, and how it compares with Marquez.

    python benchmarks/store.py scale FOLDER [--tables 10000] [--events 1000000]
    python benchmarks/store.py marquez FOLDER URL [--tables 400] [--events 1600]

FOLDER takes the stores, about 3 GB for a million events. URL is a Marquez with an empty database.
"""

import argparse
import json
import random
import socket
import statistics
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise
from pathlib import Path

import msgspec
import urllib3

from rowline import Store
from rowline.collector.queues import READ_EVENTS
from rowline.collector.sinks import Address, open_sink
from rowline.facets.commit import Commit, RowChanges
from rowline.facets.events import run_events
from rowline.facets.schema import Field

# The lake is made of domains of 100 tables, in which the last is ten jobs from the first.
LAYERS = (12, 12, 12, 12, 12, 12, 12, 8, 5, 2, 1)
DOMAIN = sum(LAYERS)
COLUMNS = [f"c{number}" for number in range(8)]
SCHEMA = tuple(Field(name=name, type="long") for name in COLUMNS)
SPEC = "https://openlineage.io/spec"
CLIENTS = 4
HTTP = urllib3.PoolManager(maxsize=CLIENTS, retries=False, timeout=600)


def facet(**body):
    return {"_producer": "urn:benchmark", "_schemaURL": f"{SPEC}/facets/1-0-0/Facet.json", **body}


def sources():
    """For each table of a domain, the two or three of the layer before that it is made from."""
    found, first = [[] for _ in range(LAYERS[0])], 0
    for before, size in pairwise(LAYERS):
        for place in range(size):
            picks = range(place * before // size, (place + 1) * before // size + 1)
            found.append(sorted({first + pick % before for pick in picks}))
        first += before
    return found


def name(table):
    return {"namespace": "s3://lake", "name": f"d{table // DOMAIN}/t{table % DOMAIN}"}


def dataset(table, version, **facets):
    alias = {"namespace": "hive://metastore", "name": name(table)["name"].replace("/", ".")}
    facets["symlinks"] = facet(identifiers=[alias | {"type": "TABLE"}])
    facets["schema"] = facet(fields=[{"name": column, "type": "long"} for column in COLUMNS])
    return name(table) | {"facets": facets | {"version": facet(datasetVersion=str(version))}}


def events(tables, count):
    """Each hour, each table gets a job's START and COMPLETE and a commit's, as the watcher says."""
    feeds = sources()
    for hour in range(count // (4 * tables)):
        for table in range(tables):
            inputs = [table - table % DOMAIN + each for each in feeds[table % DOMAIN]]
            began = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(hours=hour, seconds=table % DOMAIN)
            fields = {c: {"inputFields": [name(i) | {"field": c} for i in inputs]} for c in COLUMNS}
            shared = {
                "producer": "urn:benchmark",
                "schemaURL": f"{SPEC}/2-0-2/OpenLineage.json#/$defs/RunEvent",
                "run": {"runId": str(uuid.uuid5(uuid.NAMESPACE_URL, f"{table} {hour}"))},
                "job": {"namespace": "etl", "name": f"build_{table}"},
                "inputs": [dataset(each, hour) for each in inputs],
                "outputs": [dataset(table, hour, columnLineage=facet(fields=fields))],
            }
            for kind, seconds in (("START", 0), ("COMPLETE", 20)):
                when = (began + timedelta(seconds=seconds)).isoformat()
                yield msgspec.json.encode({"eventType": kind, "eventTime": when, **shared})
            commit = Commit(
                format="delta",
                location=f"s3://lake/{name(table)['name']}",
                table_id=f"table-{table}",
                version=str(hour),
                table_version=str(hour),
                parent_version=str(hour - 1) if hour else None,
                committed_at=began + timedelta(seconds=15),
                operation="WRITE",
                kind="data",
                rows=RowChanges(basis="files", inserted=100, updated=0, deleted=0, net_rows=100),
                schema=SCHEMA,
            )
            yield from map(msgspec.json.encode, run_events(commit))


def load(path, tables, count):
    """Through the sink, in the collector's batches. Making the events is not timed."""
    store, stream, wall, cpu = Store(path), events(tables, count), 0, 0
    with closing(open_sink(Address(store.url))) as sink:
        while batch := list(islice(stream, READ_EVENTS)):
            began = time.perf_counter(), time.process_time()
            sink.send_batch(batch)
            wall, cpu = wall + time.perf_counter() - began[0], cpu + time.process_time() - began[1]
    [(linked,)] = store.sql("SELECT count(*) FROM commits WHERE evidence = 'version'").rows
    assert linked == count // 4, linked
    print(
        f"{count:,} events, {tables:,} tables: {count / wall:,.0f} events/s, "
        f"{count / cpu:,.0f} for each second of CPU, {path.stat().st_size / count:,.0f} bytes each",
        flush=True,
    )
    return store


def medians(calls, repeats, clock):
    """In milliseconds. The calls take turns, so that a busy moment slows them alike."""
    times = [[] for _ in calls]
    for turn in range(repeats):
        for call, own in zip(calls, times, strict=True):
            began = clock()
            call(turn)
            own.append((clock() - began) * 1000)
    return [statistics.median(each) for each in times]


def scale(folder, tables, count):
    stores = [load(folder / f"{part}.db", tables // part, count // part) for part in (10, 1)]
    domains = random.Random(0).choices(range(tables // 10 // DOMAIN), k=40)
    query = "SELECT * FROM commits WHERE table_id = '{}' ORDER BY committed_at"
    questions = {
        "upstream, depth 10": lambda s, d: s.upstream(f"d{d}.t99", depth=10),
        "upstream, as of a time": lambda s, d: s.upstream(f"d{d}.t99", as_of="2026-01-01T01:00"),
        "downstream of a column": lambda s, d: s.downstream(f"d{d}.t0", "c1"),
        "impact of a column": lambda s, d: s.impact(f"d{d}.t0", "c1"),
        "a table's commits": lambda s, d: s.commits(f"d{d}.t50"),
        "the run of a commit": lambda s, d: [s.commit(f"d{d}.t50", 1)],
        "SQL on commits": lambda s, d: s.sql(query.format(s.describe(f"d{d}.t50").node.id)).rows,
    }
    print("question | rows | ms of CPU at a tenth | at full size | ratio")
    for title, ask in questions.items():
        small, large = (ask(store, domains[0]) for store in stores)
        assert small and small == large, title
        calls = [lambda turn, s=store, ask=ask: ask(s, domains[turn]) for store in stores]
        few, many = medians(calls, len(domains), time.process_time)
        print(f"{title} | {len(small)} | {few:.2f} | {many:.2f} | {many / few:.2f}")


def get(url, **fields):
    response = HTTP.request("GET", url, fields=fields)
    assert response.status == 200, response.data
    return response.data


def post_all(url, listed):
    """One event in each request, as OpenLineage's clients send them. A table's stay in order."""

    def client(number):
        for at, event in enumerate(listed):
            if at // 4 // DOMAIN % CLIENTS == number:
                headers = {"Content-Type": "application/json"}
                response = HTTP.request("POST", f"{url}/api/v1/lineage", event, headers=headers)
                assert response.status < 300, response.data

    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(client, range(CLIENTS)))


@contextmanager
def serving(state):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [Path(sys.executable).with_name("rowline"), "serve", "--state", state]
    with subprocess.Popen([*command, "--port", str(port)], stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with suppress(urllib3.exceptions.HTTPError):
                    get(f"http://127.0.0.1:{port}/readyz")
                    break
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def marquez(folder, theirs, tables, count):
    listed = list(events(tables, count))
    load(folder / "direct.db", tables, count).close()
    with serving(folder / "state") as ours:
        rates = []
        for url in (ours, theirs):
            began = time.perf_counter()
            post_all(url, listed)
            while url == ours and json.loads(get(f"{ours}/api/v1/status"))["items"][0]["lag"]:
                time.sleep(0.02)
            rates.append(count / (time.perf_counter() - began))
        print(
            "events/s over HTTP, until they can be queried: rowline {:.0f}, Marquez {:.1f}".format(
                *rates
            )
        )
        calls = [
            lambda _: get(f"{ours}/api/v1/upstream", table="d0.t99", depth=10, limit=1000),
            lambda _: get(f"{theirs}/api/v1/lineage", nodeId="dataset:s3://lake:d0/t99", depth=10),
        ]
        edges, graph = (json.loads(call(0)) for call in calls)
        ends = {e[end]["id"] for e in edges["items"] for end in ("source", "job", "target")}
        print(f"nodes at depth 10: rowline {len(ends)}, Marquez {len(graph['graph'])}")
        times = medians(calls, 30, time.perf_counter)
        print("median ms at depth 10: rowline {:.1f}, Marquez {:.1f}".format(*times))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("part", choices=["scale", "marquez"])
    parser.add_argument("folder", type=Path, help="a folder that does not exist yet")
    parser.add_argument("url", nargs="?", help="Marquez's URL")
    parser.add_argument("--tables", type=int)
    parser.add_argument("--events", type=int)
    given = parser.parse_args()
    if (given.part == "marquez") != bool(given.url):
        parser.error("marquez takes a URL, and scale takes none")
    given.folder.mkdir(parents=True)
    if given.part == "scale":
        scale(given.folder, given.tables or 10_000, given.events or 1_000_000)
    else:
        marquez(given.folder, given.url, given.tables or 400, given.events or 1_600)


if __name__ == "__main__":
    main()
