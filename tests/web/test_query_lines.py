"""Queries wait in bounded lines, and hold up neither intake, the probes nor a shutdown."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from prometheus_client.parser import text_string_to_metric_families

import rowline
from rowline import Store
from rowline._core import deadlines
from rowline.service import queries
from rowline.service.options import CollectorOptions, ListenOptions
from rowline.service.pipeline import open_pipeline
from rowline.service.queries import MAX_REQUESTS, WORKERS
from rowline.service.serve import serve
from rowline.watch.options import WatchOptions
from rowline.web.routes import routes
from support.endpoint import wait_until
from support.lineage import run
from support.page import fetch, serving


class Server:
    """A real server in this process, whose `impact` works until it is released or stopped."""

    def __init__(self):
        self.stop, self.released = threading.Event(), threading.Event()
        self.started, self.ended = [], []
        self.url = None

    def impact(self, table, *_, **__):
        self.started.append(table)
        try:
            while not self.released.wait(0.02):
                deadlines.check()
        finally:
            self.ended.append(table)
        return []

    def run(self, state, timeout):
        with open_pipeline(CollectorOptions(state=state), (), WatchOptions()) as pipeline:
            serve(
                pipeline,
                self.stop,
                ListenOptions(),
                0,
                more_routes=lambda *arguments: routes(pipeline, *arguments),
                query_timeout=timeout,
                on_listening=lambda url, **_: setattr(self, "url", url),
            )

    def metric(self, name, **labels):
        families = text_string_to_metric_families(fetch(f"{self.url}/metrics").data.decode())
        samples = (sample for family in families for sample in family.samples)
        wanted = f"rowline_query_{name}", {"kind": "walk", **labels}
        return sum(each.value for each in samples if (each.name, each.labels) == wanted)

    def ask(self, *tables):
        """Open a connection for each, and return once all are in the line, in this order."""
        clients = []
        for table in tables:
            before = self.metric("requests")
            clients.append(socket.create_connection(("127.0.0.1", self.url.rpartition(":")[2])))
            request = f"GET /api/v1/impact?table={table} HTTP/1.0\r\nHost: localhost\r\n\r\n"
            clients[-1].sendall(request.encode())
            wait_until(lambda before=before: self.metric("requests") > before)
        return clients


def answer(client):
    with client, client.makefile("rb") as file:
        head, _, body = file.read().partition(b"\r\n\r\n")
    return SimpleNamespace(status=int(head.split()[1]), body=json.loads(body))


@pytest.fixture
def server(request, tmp_path, monkeypatch, logs):
    server = Server()
    monkeypatch.setattr(Store, "impact", server.impact)
    with ThreadPoolExecutor(1) as pool:
        server.running = pool.submit(server.run, tmp_path, getattr(request, "param", 1000))
        try:
            wait_until(lambda: server.url or server.running.done())
            yield server
        finally:
            server.stop.set()
        server.running.result()


def test_a_full_line_refuses_and_holds_up_nothing_else(server):
    tables = [f"t{n}" for n in range(MAX_REQUESTS)]
    clients = server.ask(*tables)
    for path in ("api/v1/impact?table=x", "api/v1/graph", "page/drawing"):
        refused = fetch(f"{server.url}/{path}")
        assert (refused.status, refused.headers["Retry-After"]) == (503, "5")
    assert server.metric("unanswered_total", reason="full") == 3

    rowline.send(run("job", 0, ["a"], ["b"]), server.url)
    for path in ("healthz", "readyz", "", "api/v1/status"):
        assert fetch(f"{server.url}/{path}").status == 200
    wait_until(lambda: len(fetch(f"{server.url}/api/v1/tables").json()["items"]) == 2)
    assert (sorted(server.started), server.metric("running")) == (tables[:WORKERS], WORKERS)

    server.released.set()
    assert {answer(client).status for client in clients} == {200}
    assert sorted(server.started) == sorted(tables)
    assert server.metric("requests") == 0


def test_equal_requests_share_an_answer_in_order_but_never_one_that_has_begun(server, monkeypatch):
    monkeypatch.setattr(queries, "WORKERS", 1)
    clients = server.ask("hub", "other", "hub", "last", "hub", "hub")
    clients.pop(2).close()
    server.released.set()
    assert {answer(client).status for client in clients} == {200}
    assert server.started == ["hub", "other", "hub", "last"]


def test_a_client_that_has_gone_keeps_no_place_and_no_worker(server):
    running, staying, waiting, last = server.ask("running", "staying", "waiting", "last")
    waiting.close()
    wait_until(lambda: server.metric("requests") == 3)
    running.close()
    wait_until(lambda: len(server.started) == 3)
    assert (server.started[2], server.ended) == ("last", ["running"])
    assert server.metric("unanswered_total", reason="disconnected") == 2
    server.released.set()
    assert [answer(client).status for client in (staying, last)] == [200, 200]


@pytest.mark.parametrize("server", [0.5], indirect=True)
def test_the_timeout_covers_running_and_waiting(server, monkeypatch):
    reply = fetch(f"{server.url}/api/v1/impact", table="slow")
    assert reply.status == 503 and "within 0.5 s" in reply.json()["error"]
    wait_until(lambda: server.ended == ["slow"])
    monkeypatch.setattr(queries, "WORKERS", 0)
    assert fetch(f"{server.url}/api/v1/impact", table="waiting").status == 503
    assert (server.started, server.metric("unanswered_total", reason="timeout")) == (["slow"], 2)


def test_a_shutdown_refuses_the_line_and_stops_its_work(server):
    clients = server.ask(*"abcde")
    server.stop.set()
    for reply in map(answer, clients):
        assert reply.status == 503 and "stopping" in reply.body["error"]
    server.running.result()
    wait_until(lambda: sorted(server.ended) == ["a", "b"])
    assert len(server.started) == WORKERS


def test_a_locked_store_times_out_and_the_health_view_still_answers(postgresql, tmp_path):
    database = postgresql.new_database()
    waiting = "SELECT 1 FROM pg_locks WHERE NOT granted"
    with (
        serving(tmp_path, "--store", postgresql.url(database), "--query-timeout", "3") as url,
        postgresql.connect(database) as connection,
    ):
        with connection.transaction():
            connection.execute("LOCK store_tables")
            assert "within 3 s" in fetch(f"{url}/api/v1/tables").json()["error"]
            assert fetch(f"{url}/api/v1/status").status == 200
            wait_until(lambda: not connection.execute(waiting).fetchall())
        wait_until(lambda: fetch(f"{url}/api/v1/tables").status == 200)


def test_the_page_says_that_the_server_is_busy_and_can_try_again(page, server, monkeypatch):
    from playwright.sync_api import expect

    monkeypatch.setattr(queries, "MAX_REQUESTS", 0)
    page.goto(f"{server.url}/#/tables")
    expect(page.get_by_role("alert")).to_contain_text("the server is busy")
    monkeypatch.setattr(queries, "MAX_REQUESTS", MAX_REQUESTS)
    page.get_by_role("button", name="Try again").click()
    expect(page.get_by_text("No tables yet.")).to_be_visible()
