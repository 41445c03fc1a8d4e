"""The lineage store: how questions scale with its size, and how it compares with Marquez."""

import json
import random
import statistics
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise

import msgspec
import urllib3

from benchmarks import _servers
from benchmarks._measure import scratch, timed
from benchmarks._report import not_measured, row
from rowline import Store
from rowline._core.address import Address
from rowline.collector.queues import READ_EVENTS
from rowline.collector.sinks import open_sink
from rowline.facets.commit import Commit, RowChanges
from rowline.facets.commit_events import commit_events
from rowline.facets.schema import Field
from support.endpoint import wait_until
from support.processes import Server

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
                rows=RowChanges(
                    basis="files",
                    inserted=100,
                    updated=0,
                    deleted=0,
                    net_rows=100,
                    rows_before=100 * hour,
                ),
                schema=SCHEMA,
            )
            yield from map(msgspec.json.encode, commit_events(commit))


def load(path, tables, count):
    """Through the sink, in the collector's batches. Making the events is not timed."""
    store, stream, costs = Store(path), events(tables, count), []
    with closing(open_sink(Address(store.url))) as sink:
        while batch := list(islice(stream, READ_EVENTS)):
            costs.append(timed(sink.send_batch, batch))
    [(linked,)] = store.sql("SELECT count(*) FROM commits WHERE evidence = 'version'").rows
    assert linked == count // 4, linked
    cpu, size = sum(cost.cpu for cost in costs) / count, path.stat().st_size / count
    return store, cpu, f"{cpu * 1e6:.0f} µs of CPU and {size:,.0f} bytes each"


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
    loads = [load(folder / f"{part}.db", tables // part, count // part) for part in (10, 1)]
    stores, cpus, figures = zip(*loads, strict=True)
    work = f"Store: taking in {count:,} events of {tables:,} tables"
    row(work, figures[1], "a tenth of both", figures[0], cpus[1] / cpus[0], unit="x the CPU")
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
    for title, ask in questions.items():
        small, large = (ask(store, domains[0]) for store in stores)
        assert small and small == large, title
        calls = [lambda turn, s=store, ask=ask: ask(s, domains[turn]) for store in stores]
        few, many = medians(calls, len(domains), time.process_time)
        figures = f"{many:.1f} ms", "a tenth", f"{few:.1f} ms"
        row(f"Store: {title} ({len(small)} found)", *figures, many / few, unit="x the CPU")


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


def beside_marquez(folder, theirs, tables, count):
    listed = list(events(tables, count))
    with Server("--store", f"sqlite:///{folder}/served.db", cwd=folder) as server:
        began = time.perf_counter()
        post_all(server.url, listed)
        wait_until(lambda: not _servers.lag(server, "store"))
        walls = time.perf_counter() - began, timed(post_all, theirs, listed).wall
        work = f"Store: {count:,} events from {CLIENTS} clients, until they can be queried"
        figures = f"{count / walls[0]:,.0f}/s", "Marquez", f"{count / walls[1]:.1f}/s"
        row(work, *figures, walls[1] / walls[0], unit="x faster")
        calls = [
            lambda _: get(f"{server.url}/api/v1/upstream", table="d0.t99", depth=10, limit=1000),
            lambda _: get(f"{theirs}/api/v1/lineage", nodeId="dataset:s3://lake:d0/t99", depth=10),
        ]
        edges, graph = (json.loads(call(0)) for call in calls)
        ends = {e[end]["id"] for e in edges["items"] for end in ("source", "job", "target")}
        ours, slow = medians(calls, 30, time.perf_counter)
    figures = f"{ours:.0f} ms, {len(ends)} nodes", "Marquez"
    figures += (f"{slow:,.0f} ms, {len(graph['graph'])} nodes",)
    row("Store: lineage at depth 10, over HTTP", *figures, slow / ours, unit="x faster")


def run(full):
    with scratch() as folder:
        scale(folder, *((10_000, 1_000_000) if full else (1000, 40_000)))
        if full and (url := _servers.marquez()):
            beside_marquez(folder, url, 400, 1600)
        elif full:
            not_measured("Store: taking in and lineage", "Marquez", _servers.NO_MARQUEZ)
