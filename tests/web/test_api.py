"""The JSON API, and the tokens that guard it and the page."""

import json
import time
from functools import partial

import jsonschema
import pytest
import urllib3

import rowline
from support.lineage import run
from support.page import READ, fetch, serving


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def test_every_answer_fits_the_openapi_document(demo):
    document = fetch(f"{demo}/api/v1/openapi.json").json()
    run_id = fetch(f"{demo}/api/v1/runs", of="orders").json()["items"][0]["id"]
    values = {"table": "customer_value", "of": "orders", "tag": "pii", "id": run_id}
    lookups = {path: item for path, item in document["paths"].items() if "get" in item}
    quiet = "/api/v1/watched", "/api/v1/dead-letters"  # test_health.py has some
    assert len(lookups) == 15
    for path, item in lookups.items():
        names = {each["name"] for each in item["get"]["parameters"]}
        response = fetch(demo + path, **{name: values[name] for name in names & values.keys()})
        answer = response.json()
        assert response.status == 200 and (answer.get("items", True) or path in quiet), path
        schema = item["get"]["responses"]["200"]["content"]["application/json"]["schema"]
        jsonschema.validate(answer, schema | {"components": document["components"]})


@pytest.mark.parametrize("path", ["commits", "downstream", "impact"])
def test_pages_add_up_to_the_whole(demo, path):
    url = f"{demo}/api/v1/{path}"
    items, offset = [], 0
    while offset is not None:
        page = fetch(url, table="customers", limit=2, offset=offset).json()
        items, offset = items + page["items"], page["next"]
    assert len(items) > 2
    whole = fetch(url, table="customers").json()
    assert (whole["items"], whole["next"]) == (items, None)


@pytest.mark.parametrize(
    ("query", "status", "words"),
    [
        ("upstream", 400, "table"),
        ("upstream?table=nowhere", 404, "no table"),
        ("upstream?table=%00", 404, "no table"),
        ("upstream?table=orders&column=null", 404, "no known column 'null'"),
        ("upstream?table=orders&depth=0", 400, "depth"),
        ("upstream?table=orders&asOf=yesterday", 400, "not a time"),
        ("upstream?table=orders&table=revenue", 400, "twice"),
        ("upstream?table=orders&as_of=2026-01-01", 400, "as_of"),
        ("tables?limit=1001", 400, "1000"),
        ("commits", 400, "table or runId"),
        ("run?id=1", 404, "no event"),
    ],
)
def test_a_bad_request_is_explained(demo, query, status, words):
    response = fetch(f"{demo}/api/v1/{query}")
    assert response.status == status
    assert words in response.json()["error"]


def test_repeated_tables_and_exports(demo):
    steps = fetch(f"{demo}/api/v1/migration-order?table=revenue&table=orders").json()["items"]
    assert [(each["step"], each["table"]["name"]) for each in steps] == [
        (1, "orders"),
        (2, "revenue"),
    ]
    for form, start in (("mermaid", b"flowchart"), ("dot", b"digraph"), ("csv", b"depth,source")):
        assert fetch(f"{demo}/api/v1/graph", format=form).data.startswith(start)


def test_the_read_token_guards_everything(guarded):
    paths = fetch(f"{guarded}/api/v1/openapi.json", bearer(READ)).json()["paths"]
    for path in ("/", "/page/drawing", "/api/v1/openapi.json", *paths):
        tries = (None, bearer("wrong"), {"Cookie": f"rowline_read={READ}"}, bearer("write-token"))
        [method] = paths.get(path, ["get"])
        ask = partial(urllib3.request, method.upper(), guarded + path)
        assert [ask(headers=each).status for each in tries] == [401, 401, 401, 403], path
        assert ask(headers=bearer(READ)).status in (200, 400, 404)


def test_the_cookie_reads_and_cannot_write(guarded):
    signed = urllib3.request("POST", f"{guarded}/page/sign-in", headers=bearer(READ))
    cookie = {"Cookie": signed.headers["Set-Cookie"].partition(";")[0]}
    assert fetch(f"{guarded}/api/v1/tables", cookie).status == 200
    sent = urllib3.request("POST", f"{guarded}/api/v1/lineage", json=run("j", 0)[0], headers=cookie)
    assert sent.status == 401


def test_with_no_token_only_local_names_are_answered(demo):
    """Otherwise a web site could read the store through a name of its own for 127.0.0.1."""
    assert fetch(f"{demo}/api/v1/tables", {"Host": "site.example"}).status == 403
    assert fetch(f"{demo}/api/v1/tables", {"Host": "localhost:1"}).status == 200


def test_events_wait_while_postgresql_is_down(postgresql, tmp_path):
    """The server starts and takes events all the same, and the API says 503."""
    with serving(tmp_path, "--store", postgresql.url("later")) as url:
        rowline.send(run("job", 0, ["a"], ["b"]), url)
        assert fetch(f"{url}/api/v1/tables").status == 503
        assert fetch(f"{url}/api/v1/status").json()["items"][0]["lag"] == 2
        with postgresql.connect() as connection:
            connection.execute("CREATE DATABASE later")
        for _ in range(3000):
            if not fetch(f"{url}/api/v1/status").json()["items"][0]["lag"]:
                break
            time.sleep(0.1)
        assert '"name": "a"' in json.dumps(fetch(f"{url}/api/v1/upstream", table="b").json())


def test_ended_edges_and_earlier_columns(retired):
    def items(path, **fields):
        return fetch(f"{retired}/api/v1/{path}", **fields).json()["items"]

    assert [each["ended"] for each in items("upstream", table="report")] == [True, False]
    assert [each["source"]["name"] for each in items("graph", skipEnded="true")] == ["sales"]
    assert items("impact", table="legacy", skipEnded="true") == []
    assert [e["name"] for e in items("tables", noLineage="true", skipEnded="true")] == ["legacy"]
    then = fetch(f"{retired}/api/v1/describe", of="report", asOf="2026-03-01").json()
    assert [each["name"] for each in then["columns"]] == ["amount", "owner"]
