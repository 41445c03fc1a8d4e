"""Rules through the commands, on tables that deltalake and pyiceberg write."""

import json
import time

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog

import rowline
from support.command import LAKE
from support.endpoint import wait_until
from support.iceberg_edits import create_table
from support.lineage import views
from support.processes import Server, records, run
from support.schemas import validate

RULES = """
alert-wait: 0
rules:
  - {name: shrink, notify: ops}
  - {name: tier, when: "updated > 0 AND changed_columns ->> 'tier' > 0", notify: ops}
notify:
  ops: {url_env: HOOK}
"""


def people(count):
    return pa.table({"id": range(count), "tier": ["a"] * count, "name": ["x"] * count})


def test_a_cron_job_notifies_of_new_commits_and_not_of_old_history(tmp_path, endpoint):
    def watch():
        options = "--table-key", "t=id", "--count-columns", "t", "--sink", "file:events.jsonl"
        done = run("watch", "t", "--once", *options, cwd=tmp_path, env={"HOOK": endpoint.url})
        assert done.returncode == 0, done.stderr
        return [alert for each in endpoint.events for alert in json.loads(each)["alerts"]]

    (tmp_path / "rowline.yml").write_text(RULES)
    write_deltalake(tmp_path / "t", people(400))
    DeltaTable(tmp_path / "t").delete("id >= 200")
    assert watch() == []
    DeltaTable(tmp_path / "t").update({"name": "'y'"}, predicate="id < 9")
    DeltaTable(tmp_path / "t").update({"name": "'y'", "tier": "'b'"}, predicate="id < 12")
    write_deltalake(tmp_path / "t", people(50), mode="overwrite")
    told = sorted((each["version"], each["rule"]) for each in watch())
    assert told == [("3", "tier"), ("4", "shrink"), ("4", "tier")]

    [row] = records(
        "sql", "SELECT changed_columns c FROM commits WHERE version = '3'", cwd=tmp_path
    )
    assert json.loads(row["c"]) == {"id": 0, "tier": 12, "name": 3}
    listed = records("alerts", "t", "--rule", "shrink", cwd=tmp_path)
    assert [(each["version"], bool(each["firedAt"])) for each in listed] == [
        ("1", False),
        ("4", True),
    ]
    events = list(map(json.loads, (tmp_path / "events.jsonl").read_text().splitlines()))
    assert sum(each["job"]["name"].startswith("alerts.") for each in events) == 3
    for each in events:
        validate(each)
    [status] = [
        each for each in records("status", cwd=tmp_path) if each.get("sink") == "notify:ops"
    ]
    assert (status["delivered"], status["filtered"]) == (3, 10)


def test_serve_links_to_its_page_counts_alerts_and_outlasts_an_outage(tmp_path, endpoint):
    def metric(name):
        lines = server.get("/metrics").data.decode().splitlines()
        return next((float(line.split()[1]) for line in lines if line.startswith(name)), None)

    (tmp_path / "rowline.yml").write_text(RULES)
    write_deltalake(tmp_path / "t", people(400))
    options = "--store", "sqlite:store.db", "--watch", "t", "--interval", "0.1"
    with Server(*options, cwd=tmp_path, env={"HOOK": endpoint.url}) as server:
        with endpoint.outage(500):
            DeltaTable(tmp_path / "t").delete("id >= 200")
            wait_until(lambda: metric('rowline_sink_paused{sink="notify:ops"}'), "the outage")
        [body] = map(json.loads, wait_until(lambda: endpoint.events, "the alert"))
        assert metric('rowline_rule_fired_total{rule="shrink"}') == 1
        assert metric('rowline_rule_undecided_total{rule="tier"}') == 0
        assert metric('rowline_rule_error{rule="tier"}') == 0
        assert metric("rowline_rules_lag_seconds") is not None
        page, _, table_id = (
            body["alerts"][0]["link"].partition("&")[0].partition("/#/commit?table=")
        )
        assert page == server.url and server.get(f"/api/v1/describe?of={table_id}").status == 200
    assert {request.body for request in endpoint.requests} == set(endpoint.events)


@pytest.fixture
def audited(tmp_path):
    """An Iceberg table with an expired snapshot, and the branches `good`, `bad` and `empty`."""
    catalog = SqlCatalog("c", uri=f"sqlite:///{tmp_path}/c.db", warehouse=f"file://{tmp_path}")
    catalog.create_namespace("shop")
    table = catalog.create_table("shop.people", people(0).cast(people(1).schema).schema)
    table.append(people(400))
    first = table.current_snapshot().snapshot_id
    table.delete("id >= 100")
    table.append(people(1))
    table.maintenance.expire_snapshots().by_id(first).commit()
    for name in ("good", "bad", "empty"):
        table.manage_snapshots().create_branch(table.current_snapshot().snapshot_id, name).commit()
    time.sleep(0.002)
    table.append(people(5), branch="good")
    table.delete("id >= 10", branch="bad")
    return tmp_path / "shop" / "people"


def test_a_branch_is_gated_by_its_own_commits(audited, tmp_path):
    def gate(branch, *rules):
        done = run("alerts", audited, "--branch", branch, "--exit-code", *rules, cwd=tmp_path)
        return done.returncode, done.stdout.decode() + done.stderr

    assert gate("good", "--rule", "shrink")[0] == 0
    status, text = gate("bad", "--rule", "shrink")
    assert status == 1 and "shrank by 89%, from 101 to 11 rows" in text
    status, text = gate("bad", "--when", "updated > 0")
    assert status == 1 and "undecided: updated is not known" in text
    assert gate("mistyped", "--rule", "shrink")[0] == gate("empty", "--rule", "shrink")[0] == 2


def test_a_gate_uses_the_store_and_leaves_it_as_it_was(audited, store, in_tmp_path):
    rowline.emit(audited, store.url, alias="hive://meta#shop.people")
    before = views(store)
    [alert] = rowline.alerts("shop.people", branch="bad", rule="shrink", store=store.url)
    assert (alert.table, alert.rows_before) == ("shop.people", 101)
    [alert] = rowline.alerts(audited, branch="bad", when="deleted > 0", key="id", store=store.url)
    assert views(store) == before
    done = run(*alert.command.split()[1:], "--key", "id", "--format", "jsonl", cwd=audited)
    assert len(done.stdout.splitlines()) == 90, done.stderr


def test_nothing_to_judge_is_an_error_and_not_a_clean_answer(sqlite, tmp_path, in_tmp_path, caplog):
    sqlite.create()
    with pytest.raises(rowline.RowlineError, match="no rule is set"):
        rowline.alerts(store=sqlite.url)
    with pytest.raises(rowline.RowlineError, match="has no commit"):
        rowline.alerts(rule="shrink", store=sqlite.url)
    rowline.emit(LAKE / "orders", sqlite.url)
    (tmp_path / "rowline.yml").write_text("rules: [{name: shrink, tables: ordrs}, lineage-break]")
    assert rowline.alerts(store=sqlite.url) == []
    assert "line 1: shrink covers no table" in caplog.text
    with pytest.raises(rowline.RowlineError, match="no rule covers the table"):
        rowline.alerts("orders", rule="shrink", store=sqlite.url)


def test_a_gate_judges_what_main_has_rolled_back(tmp_path, in_tmp_path):
    table = create_table(tmp_path, (rows := pa.table({"id": range(400)})).schema)
    table.append(rows)
    first = table.current_snapshot().snapshot_id
    table.delete("id >= 10")
    table.manage_snapshots().create_branch(table.current_snapshot().snapshot_id, "audit").commit()
    table.manage_snapshots().rollback_to_snapshot(first).commit()
    table.append(rows.slice(0, 1), branch="audit")
    [alert] = rowline.alerts(table.location(), branch="audit", rule="shrink")
    assert "from 400 to 10 rows" in alert.message
    for idle in ({"rule": "late"}, {"rule": "shrink", "since": "2999-01-01"}):
        with pytest.raises(rowline.RowlineError, match=r"only `late`|before --since"):
            rowline.alerts(table.location(), branch="audit", **idle)
