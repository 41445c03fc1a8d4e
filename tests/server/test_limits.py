"""Tokens that change, the roots, and the limits on questions."""

import json
import socket
from urllib.parse import urlsplit

import pyarrow as pa
import pytest
import urllib3
from deltalake import write_deltalake

import rowline
from support import lineage
from support.command import run
from support.endpoint import wait_until
from support.page import READ, VALUES, fetch, serving

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT {} FROM n"
ARROW = {"Accept": "application/vnd.apache.arrow.stream"}


def status(url, token="", **headers):
    own = {name.replace("_", "-"): value for name, value in headers.items()}
    return fetch(f"{url}/api/v1/tables", {"Authorization": f"Bearer {token}", **own}).status


def test_a_token_that_is_withdrawn_stops_working_at_once(tmp_path):
    read, write, access = (tmp_path / each for each in ("read", "write", "access.yml"))
    for file in (read, write, tmp_path / "own"):
        file.write_text(f"old-{file.name}")
    access.write_text("readers: {ada: {token-file: own, lineage: '*'}}")
    options = "--read-token-file", read, "--write-token-file", write, "--access-file", access
    with serving(tmp_path, *options) as url:
        wait_until(lambda: status(url, "old-read") == status(url, "old-own") == 200)
        read.write_text("new-token")
        access.write_text("readers: {}")
        assert [status(url, x) for x in ("old-read", "old-own", "new-token")] == [401, 401, 200]
        write.unlink()
        headers, event = {"Authorization": "Bearer old-write"}, lineage.run("j", 0)[0]
        options = {"json": event, "headers": headers, "retries": False}
        assert urllib3.request("POST", f"{url}/api/v1/lineage", **options).status == 503


def test_a_proxy_is_believed_only_with_its_secret(demo_store, tmp_path):
    (access := tmp_path / "access.yml").write_text(
        "proxy: {token-env: SECRET, groups-header: Groups}\n"
        "readers: {crm: {groups: crm, lineage: shop.customers}, ada: {users: Ada, lineage: orders}}"
    )
    with serving(tmp_path, "--store", demo_store, "--access-file", access, SECRET="s") as url:
        user = {"X-Forwarded-User": "ada", "Groups": "hr, crm"}
        assert status(url, **user) == status(url, **user, Rowline_Proxy_Secret="no") == 401
        assert fetch(f"{url}/metrics").status == 401
        seen = fetch(f"{url}/api/v1/tables", user | {"Rowline-Proxy-Secret": "s"}).json()["items"]
        assert [each["name"] for each in seen] == ["customers", "orders"]


@pytest.mark.parametrize(
    ("text", "words"),
    [("readers: {a: {lineage: x}}", "a needs a token"), ("readers: {a: {value: x}}", "`value`")],
)
def test_a_wrong_access_file_stops_the_start(tmp_path, text, words):
    (tmp_path / "access.yml").write_text(text)
    assert words in run("serve", "--port", 0, "--access-file", "access.yml", cwd=tmp_path).stderr


def test_only_the_roots_are_opened(tmp_path, tokens):
    for name in ("lake/open", "private"):
        write_deltalake(tmp_path / name, pa.table({"id": [1]}))
        rowline.emit(tmp_path / name, f"sqlite:{tmp_path}/store.db")
    (tmp_path / "lake" / "link").symlink_to(tmp_path / "private")
    with serving(tmp_path, "--show-values", tmp_path / "lake") as url:
        assert len(rowline.trace("open", "id=1", server=url)) == 1
        paths = (f"{tmp_path}/{each}" for each in ("private", "lake/link", "lake/../private"))
        for table in ("private", *paths):
            with pytest.raises(rowline.RowlineError, match="does not show you"):
                rowline.diff("open", table, key="id", server=url)
    assert "Traceback" not in (tmp_path / "serve.log").read_text()


@pytest.mark.parametrize(
    "query",
    [
        "SELECT body FROM store_events",
        "SELECT name FROM sqlite_master",
        "SELECT * FROM pg_catalog.pg_class",
        "SELECT pg_read_file('PG_VERSION')",
        "SELECT ('PG_VERSION'::text).pg_read_file",
        "SELECT 1; SELECT 2",
        "DELETE FROM commits",
    ],
)
def test_sql_reads_only_the_views(team, tokens, query):
    with pytest.raises(rowline.RowlineError, match="the query failed"):
        rowline.Store(team[1]).sql(query)


def test_a_question_stops_at_its_limits_and_when_its_client_leaves(demo_store, tmp_path):
    def running():
        return 'rowline_query_running{kind="sql"} 1' in fetch(f"{url}/metrics").data.decode()

    (temporary := tmp_path / "temporary").mkdir()
    with serving(tmp_path, "--store", demo_store, "--query-memory", "1GB", TMPDIR=temporary) as url:
        body, address = json.dumps({"query": ENDLESS.format("count(*)")}), urlsplit(url)
        with socket.create_connection((address.hostname, address.port)) as client:
            head = f"POST /api/v1/sql HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"
            client.sendall(f"{head}\r\n\r\n{body}".encode())
            wait_until(running)
            assert status(url) == 200
        wait_until(lambda: not (running() or any(temporary.iterdir())))
        with pytest.raises(rowline.RowlineError, match="memory"):
            rowline.Store(url).sql(ENDLESS.format("zeroblob(10000000)"))
    assert "Traceback" not in (tmp_path / "serve.log").read_text()
    with (
        serving(tmp_path, "--store", demo_store, "--query-timeout", "1") as url,
        pytest.raises(rowline.RowlineError, match="--query-timeout"),
    ):
        rowline.Store(url).sql(ENDLESS.format("count(*)"))


def test_an_answer_that_fails_halfway_cannot_look_whole(tmp_path, tokens):
    for n in range(3):
        write_deltalake(table := tmp_path / "t", pa.table({"id": [n]}), mode="append")
    rowline.emit(table, f"sqlite:{tmp_path}/store.db")
    last = json.loads((table / "_delta_log" / f"{2:020}.json").read_text().splitlines()[-1])
    (table / last["add"]["path"]).write_bytes(b"damaged")
    with serving(tmp_path, "--show-values", table) as url:
        here, there = (
            run("changes", table, "--format", "jsonl", *x) for x in ((), ("--server", url))
        )
        assert (there.returncode, there.stdout, there.stderr) == (1, here.stdout, here.stderr)
        for accept in ({}, ARROW):
            headers = {"Authorization": f"Bearer {READ}", "Rowline-Values-Token": VALUES, **accept}
            options = {"json": {"table": "t"}, "headers": headers, "preload_content": False}
            response, body = urllib3.request("POST", f"{url}/api/v1/changes", **options), b""
            with pytest.raises(urllib3.exceptions.ProtocolError):
                for chunk in response.read_chunked():
                    body += chunk
            # As a proxy would pass it on that does not notice the cut.
            with pytest.raises((ValueError, OSError)):
                pa.ipc.open_stream(body).read_all() if accept else [
                    *map(json.loads, body.splitlines())
                ]
