"""A marker in a hidden table's name, columns and values reaches nobody who lacks the right."""

import json
import random

import pyarrow as pa
import pytest
import urllib3
from deltalake import write_deltalake

import rowline
from rowline.assistant.tools import TOOLS
from rowline.store.remote import LOOKUPS, WALKS
from support import lineage
from support.command import run
from support.lineage import VIEWS
from support.page import serving
from support.shop import Shop

MARKER = "zq7x"
ACCESS = """
readers:
  partner: {token-env: PARTNER, values: "*/open_*"}
  owner: {token-env: OWNER, values: "*"}
"""


class NamedShop(Shop):
    def dataset(self, name, **facets):
        names = {"identifiers": [{"namespace": "shop", "name": name, "type": "TABLE"}]}
        return super().dataset(name, symlinks=names, **facets)


def random_pipeline(shop, draw):
    """Returns the tables and the runs. An open table takes only numbers from a hidden one."""
    names, runs = [], []
    for n, is_open in enumerate([True, False, True, False, *draw.choices([True, False], k=2)]):
        name = f"open_{n}" if is_open else f"{MARKER}_{n}"
        sources = list(dict.fromkeys([*names[-1:], *draw.sample(names, min(n, 1))]))
        amount = " + ".join(f"{x}.{'n' if 'open' in x else f'{MARKER}_n'}" for x in sources) or "1"
        own = (
            f"{amount} AS n" if is_open else f"{amount} AS {MARKER}_n, '{MARKER}' AS {MARKER}_text"
        )
        tables = " JOIN ".join(x + " USING (id)" * bool(k) for k, x in enumerate(sources))
        column = "n" if is_open else f"{MARKER}_n"
        facets = {"tags": {"tags": [{"key": "pii", "value": "true", "field": column}]}}
        facets["documentation"] = {"description": f"Made from {', '.join(sources)}."}
        names.append(name)
        runs.append((name, f"SELECT id, {own} FROM {tables or 'range(9) t(id)'}", sources, facets))
    ids = [
        shop.write(name, f"{query} WHERE id < {end}", sources, facets=facets)
        for end in (4, 3)
        for name, query, sources, facets in runs
    ]
    return names, ids


def requests(document, names, runs, ids):
    """Every route and tool, about everything that the reader could name without the marker."""
    ends = [name.rpartition("_")[2] for name in names]
    tables = [*(x for x in names if MARKER not in x), *ids, *ends, "zq7y_1"]
    values = {"table": tables, "of": [*tables, *runs], "id": runs, "runId": runs, "tag": ["pii"]}
    values |= {"format": ["json", "csv", "mermaid", "dot"], "search": ["", "zq", "_1"]}
    for path, item in document["paths"].items():
        own = [x["name"] for x in item.get("get", {}).get("parameters", ()) if x["name"] in values]
        for name, value in [(x, y) for x in own for y in values[x]] or [("limit", 9)] * (
            "get" in item
        ):
            needed = {"table": "open_2"} if "table" in own and name == "format" else {}
            yield "GET", path, needed | {name: value}
    yield from (("GET", "/page/drawing", x) for x in ({}, {"around": "open_2"}, {"format": "csv"}))
    yield from (("GET", "/page/timeline", {"table": x}) for x in tables)
    yield from (("GET", "/page/commit", {"table": x, "version": "0"}) for x in tables)
    yield "GET", "/page/tags", {}
    yield from (("GET", "/page/rows", {"table": x}) for x in tables)
    yield from (("GET", "/page/matches", {"search": x}) for x in ("zq", "n", "_", "pii", "text"))
    yield "GET", "/metrics", {}
    calls = [{}, {"table": "open_2", "column": "n"}, {"table": "open_0", "at": "0"}]
    calls += [{"table": "open_2", "at": "1"}, {"table": "open_2", "version": "1"}, {"tag": "pii"}]
    calls += [{"table": "open_2"}, {"of": "open_0"}, {"tables": ["open_2", "open_0"]}]
    calls += [{name: each} for each in runs[:4] for name in ("run", "run_id")]
    yield from (("POST", f"/client/v1/store/{x}", y) for x in (*WALKS, *LOOKUPS) for y in calls)
    row = {"table": "open_2", "where": ["id=1"]}
    questions = [("trace", row), ("blame", row | {"key": ["id"]}), ("locate", row)]
    questions += [("changes", {"table": "open_2", "key": ["id"]}), ("diff", {"table": ids[1]})]
    questions += [("why", row | {"text": True}), ("alerts", {"rule": ["shrink"]})]
    questions += [("why", row | {"where": ["id=3"], "changed": True, "text": True})]
    questions += [("alerts", {"when": "deleted > 0"})]
    queries = [f"SELECT * FROM {view}" for view in VIEWS if view != "pruned"]
    queries += [
        "SELECT * FROM store_names",
        "SELECT * FROM main.commits",
        "SELECT * FROM public.commits",
        "SELECT * FROM store_names, (WITH store_names AS (SELECT 1) SELECT 1) x",
        "SELECT 1 FROM commits WHERE CAST(path AS INT) = 1 AND path LIKE '%zq%'",
        "SELECT query_to_xml('SELECT * FROM store' || '_names', true, true, '')",
        "SELECT q.ts_stat FROM lower('SELECT to_tsvector(name) FROM store' || '_names') q",
    ]
    yield from (("POST", f"/api/v1/{x}", y) for x, y in questions)
    yield from (("POST", "/api/v1/sql", {"query": each}) for each in queries)
    yield "POST", "/page/rows", row
    arguments = row | {"query": queries[0]}
    for name, tool in TOOLS.items():
        own = {k: v for k, v in arguments.items() if k in tool.__struct_fields__}
        call = {"name": name, "arguments": own}
        yield "POST", "/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}


def ask(url, token, method, path, fields):
    headers = {"Authorization": f"Bearer {token}", "Accept": "application/json, text/event-stream"}
    given = {"fields" if method == "GET" else "json": fields}
    return urllib3.request(method, url + path, headers=headers, timeout=300, retries=False, **given)


@pytest.fixture
def shop(tmp_path, store):
    shop = NamedShop(tmp_path)
    shop.store = store.url
    (tmp_path / "access.yml").write_text(ACCESS)
    return shop


def test_a_hidden_table_leaks_through_no_route_and_no_tool(shop, store, tmp_path, monkeypatch):
    names, runs = random_pipeline(shop, random.Random(store.url.partition(":")[0]))
    ids = [store.describe(each).node.id for each in names]
    options = "--store", store.url, "--access-file", tmp_path / "access.yml"
    with serving(tmp_path, *options, "--show-values", tmp_path, PARTNER="p", OWNER="o") as url:
        document = ask(url, "p", "GET", "/api/v1/openapi.json", {}).json()
        answered, hidden_ids = (
            set(),
            [x for x, name in zip(ids, names, strict=True) if MARKER in name],
        )
        for method, path, fields in requests(document, names, runs, ids):
            response = ask(url, "p", method, path, fields)
            text = response.data.decode().lower()
            assert response.status < 500 and MARKER not in text, (path, fields, text)
            assert not any(x in text and x not in fields.values() for x in hidden_ids), (path, text)
            answered.update([path] * (response.status == 200))
        assert answered >= {*document["paths"], "/mcp"} - {
            f"/api/v1/{x}" for x in ("diff", "locate", "dead-letters")
        }

        # A guess at its name gets what any other guess gets.
        for table in (names[1], str(tmp_path / names[1])):
            for method, path in (("GET", "/api/v1/upstream"), ("POST", "/api/v1/changes")):
                right, wrong = (
                    ask(url, "p", method, path, {"table": table.replace(MARKER, each)})
                    for each in (MARKER, "zq8x")
                )
                assert right.data.replace(b"zq7x", b"zq8x") == wrong.data and right.status > 400

        monkeypatch.setenv("ROWLINE_READ_TOKEN", "p")
        reached = rowline.Store(url).impact("open_0")
        assert len({each.node.id for each in reached}) == len(store.impact("open_0"))
        [*_, unknown] = sorted(
            rowline.why("open_2", "id=1", server=url).read_all().to_pylist(),
            key=lambda x: x["basis"],
        )
        assert (unknown["table"], unknown["basis"]) == ("(hidden)", "unknown")
        row = {"table": names[1], "where": ["id=1"]}
        assert ask(url, "o", "POST", "/api/v1/trace", row).data.count(MARKER.encode()) > 3
    logged = [json.loads(x) for x in (tmp_path / "serve.log").read_text().splitlines()]
    asked = {
        (x["reader"], x["table"], x["allowed"]) for x in logged if x["event"] == "values_asked"
    }
    assert asked >= {(x, str(tmp_path / names[1]), x == "owner") for x in ("owner", "partner")}
    assert "id=1" not in str(logged)


def test_a_right_follows_the_names_that_a_table_has_now(sqlite, tmp_path, monkeypatch):
    def table(folder, name, **facts):
        return lineage.table(f"file#{tmp_path / folder}", also=[name], **facts)

    steps = [
        *(table(folder, f"shop.{folder}") for folder in ("reused", "moved", "gone", "report")),
        table("reused", "shop.reused", change="DROP"),
        table("reused", "hr.salaries", change="CREATE"),
        table("moved", "hr.moved", change="RENAME", was="shop.moved"),
        table("gone", "hr.gone", change="RENAME", was="shop.gone"),
        table("gone", "hr.gone", change="DROP"),
    ]
    lineage.add(sqlite, *(lineage.run(f"j{n}", 100 * n, [], [x]) for n, x in enumerate(steps)))
    lineage.add(sqlite, lineage.run("CopySalariesOver", 2000, ["hr.salaries"], ["shop.report"]))
    stamp = {"writer": {"stamp": {"runId": lineage.run_id("x"), "jobName": "copy_salaries"}}}
    lineage.add(sqlite, lineage.commit(f"file#{tmp_path / 'report'}", 0, 2001, **stamp))
    for folder in ("reused", "moved", "gone", "report"):
        write_deltalake(tmp_path / folder, pa.table({"text": ["salaries"]}))
    (access := tmp_path / "access.yml").write_text("readers: {a: {token-env: A, values: shop.*}}")
    with serving(tmp_path, "--access-file", access, "--show-values", tmp_path, A="a") as url:
        monkeypatch.setenv("ROWLINE_READ_TOKEN", "a")
        assert {x.name for x in rowline.Store(url).tables()} == {"shop.report", "shop.reused"}
        filtered = ask(url, "a", "GET", "/page/timeline", {"table": "report", "text": "salar"})
        assert len(rowline.Store(url).commits("report")) == 1 and not filtered.json()["commits"]
        assert "Salaries" not in repr(rowline.Store(url).upstream("report"))
        assert '"salaries"' in run("why", "report", "--where=text=salaries", "--server", url).stdout
        for name in ("shop.reused", *(tmp_path / each for each in ("reused", "moved", "gone"))):
            with pytest.raises(rowline.RowlineError, match=r"another table|does not show you"):
                rowline.changes(name, server=url)
