"""What rowline itself keeps of a person, and `erase`. The oracle decodes the files."""

import json
import sqlite3
from contextlib import closing

import msgspec
import pytest
from erasure.oracle import holders

import rowline
from rowline.collector.delivery.collector import Collector
from rowline.facets.alerts import Alert
from rowline.store.alerting import fired
from support import lineage
from support.command import run
from support.endpoint import wait_until
from support.locating import ADA, located, places
from support.processes import Server
from support.shop import Shop

DELETE = f"DELETE FROM people WHERE email = '{ADA}' AND phone = '555-0100'"
WHERE = "--where", f"email={ADA}"


def event(label, query=DELETE, job="forget", **facets):
    sql = {"sql": {"query": query}}
    own = lineage.event("COMPLETE", 1, job, label, ["people"], ["people"], job_facets=sql, **facets)
    return json.dumps(own).encode()


def kept(people, **options):
    found = located(people, {"email": ADA}, **options)
    return {each["file"] for each in found if each["place"] in ("store", "queue")}


def test_it_is_erased_under_a_running_server_which_goes_on(people, tmp_path, endpoint):
    state = tmp_path / ".rowline"
    refusal = 400, {}, f"cannot parse {ADA}".encode()
    endpoint.answer = lambda request: refusal if b"refused" in request.body else 201
    failure = {"errorMessage": {"message": f"duplicate key ({ADA}, Oslo)"}}
    sinks = "--store", f"sqlite:{state}/store.db", "--sink", f"{endpoint.url}?name=catalog"
    with Server(*sinks, cwd=tmp_path) as server:
        events = [event(1), event(2, "SELECT 'Bo'"), event(3, "SELECT 1", "refused", **failure)]
        assert server.post_batch(events).status < 300
        wait_until(lambda: run("dlq", "list").stdout and len(endpoint.events) > 1)
        wait_until(lambda: "3" in run("sql", "SELECT count(*) FROM runs").stdout)
        assert kept(people) == holders(ADA, state) >= {f"{state}/ledger.db", f"{state}/store.db"}
        assert ("sink", 2) in places(people, {"email": ADA})
        before = lineage.views(rowline.Store())
        done = run("erase", people, *WHERE)
        assert done.returncode == 0 and "were sent to catalog" in done.stdout
        assert "not finished" in done.stdout and "live: 1 row" in done.stdout
        assert not holders(ADA, state) and not holders("555-0100", state) and not kept(people)
        assert holders("Bo'", state) and lineage.views(rowline.Store()) == before
        assert server.post(event(4, "SELECT 1")).status < 300
        wait_until(lambda: "4" in run("sql", "SELECT count(*) FROM runs").stdout)
        assert ADA not in done.stderr
    assert run("erase", people, *WHERE, "--exit-code").returncode == 1


def test_a_store_gives_the_same_answers_and_takes_no_second_copy(people, store):
    described = lineage.table("people", documentation={"description": f"such as {ADA}"})
    events = [event(1), json.dumps(lineage.event("COMPLETE", 2, "j", 2, [described])).encode()]
    rowline.send(events, store.url)
    before = lineage.views(store)
    assert ("store", 2) in places(people, {"email": ADA}, store=store.url)
    assert run("erase", people, *WHERE, "--store", store.url).returncode == 0
    rowline.send(events, store.url)
    assert not kept(people, store=store.url) and store.rebuild() == 2
    assert lineage.views(store) == before and store.describe("people").description == "[erased]"


def test_postgresql_keeps_no_dead_row(people, postgresql):
    database = postgresql.new_database()
    described = lineage.table("people", documentation={"description": f"such as {ADA}"})
    rowline.send(
        [lineage.event("COMPLETE", 2, "j", 2, [described])], url := postgresql.url(database)
    )

    def files_with_it():
        query = """SELECT count(*) FROM pg_class WHERE relname LIKE 'store%%' AND relkind = 'r'
            AND position(%s::bytea IN pg_read_binary_file(pg_relation_filepath(oid))) > 0"""
        with postgresql.connect(database) as connection:
            connection.execute("CHECKPOINT")
            return connection.execute(query, [ADA.encode()]).fetchone()[0]

    assert files_with_it()
    assert run("erase", people, *WHERE, "--store", url).returncode == 0
    assert not files_with_it()


@pytest.mark.parametrize(("name", "table"), [("queue.db", "events"), ("store.db", "store_events")])
def test_a_deleted_event_is_found_in_free_pages(people, tmp_path, name, table):
    state, events = tmp_path / ".rowline", [event(n) for n in range(50)]
    if name == "store.db":
        rowline.send(events, f"sqlite:{state / name}")
    else:
        with Collector(state) as collector:
            collector.put(events)
    with closing(sqlite3.connect(state / name)) as database:
        database.executescript(f"PRAGMA secure_delete = OFF; DELETE FROM {table}")
    assert kept(people) == holders(ADA, state) == {str(state / name)}
    assert run("erase", people, *WHERE).returncode == 0 and not holders(ADA, state)


def test_an_outbox_still_delivers_its_events(people, tmp_path, endpoint):
    with endpoint.outage(), rowline.run("forget", sink=endpoint.url, timeout=1) as job:
        job.sql(DELETE)
    assert kept(people) == holders(ADA, tmp_path / ".rowline") != set()
    assert run("erase", people, *WHERE).returncode == 0
    assert run("flush", "--sink", endpoint.url).returncode == 0
    queries = [json.loads(x)["job"]["facets"].get("sql", {}).get("query") for x in endpoint.events]
    assert queries[-1].startswith("DELETE FROM people WHERE email = '?' AND phone = '?' /*")


def test_a_value_that_lineage_rests_on_stays_and_is_named(people, tmp_path):
    rowline.send([event(1, job=f"export for {ADA}")], "sqlite:.rowline/store.db")
    done = run("erase", people, *WHERE)
    assert done.returncode == 1 and "lineage rests on it" in done.stderr
    assert [job.name for job in rowline.Store().jobs()] == [f"export for {ADA}"]
    assert not holders("555-0100", tmp_path / ".rowline")


def test_values_that_were_captured_beside_the_key_are_found_and_erased(people, tmp_path):
    assert (
        run("watch", people, "--once", "--capture", "*=city", "--table-key", "*=id").returncode == 0
    )
    [record] = (x for x in located(people, {"email": ADA}) if x["place"] == "evidence")
    assert (record["rows"], record["reason"]) == (1, "other values of the person's rows")
    assert "before the old files go" in run("locate", people, *WHERE).stdout
    (tmp_path / "keys.csv").write_text(f"email\n{ADA}\n")
    assert "of 1 captured" in run("erase", people, "--where-file", "keys.csv").stderr
    assert "evidence" not in dict(places(people, {"email": ADA}))


def test_why_does_not_replay_a_statement_without_its_literals(tmp_path):
    shop = Shop(tmp_path)
    shop.load("people", "id, email", f"(1, '{ADA}'), (2, 'bo@example.org')")
    shop.write("count", f"SELECT count(*) AS n FROM people WHERE email <> '{ADA}'", ["people"])
    assert run("erase", tmp_path / "people", *WHERE, "--store", shop.store).returncode == 0
    [record] = shop.why("count", "n=1")
    assert record["basis"] == "unknown" and "masked" in record["reason"]


def test_people_with_keys_of_two_columns_are_not_mixed_up(people, tmp_path):
    assert run("watch", people, "--once", "--capture", "*=*").returncode == 0
    (tmp_path / "keys.csv").write_text("id,city\n41,Rome\n42,Oslo\n43,Bern\n")
    assert "--where-file keys.csv" in run("locate", people, "--where-file", "keys.csv").stdout
    assert "of 1 captured" in run("erase", people, "--where-file", "keys.csv").stderr
    assert holders("aaron@", tmp_path / ".rowline") and not holders(ADA, tmp_path / ".rowline")


def test_the_structure_of_an_event_stays(people, store):
    table = lineage.table("other", schema=["amount"], documentation={"description": "By Fields"})
    rowline.send([lineage.event("COMPLETE", 1, "j", 1, [], [table])], store.url)
    assert run("erase", people, "--where", "city=Fields", "--store", store.url).returncode == 0
    described = store.describe("other")
    assert (described.description, described.columns[0].name) == ("[erased]", "amount")


def test_a_servers_store_is_erased_even_if_the_table_is_gone(tmp_path):
    (tmp_path / "rowline.yml").write_text("serve:\n  store: sqlite:kept/store.db")
    rowline.send([event(1)], "sqlite:kept/store.db")
    assert run("erase", "people", *WHERE).returncode == 0 and not holders(ADA, tmp_path / "kept")


@pytest.mark.parametrize("command", ["locate", "erase"])
def test_a_mistyped_state_folder_is_no_success(people, command):
    done = run(command, people, "--where", "id=99", "--state", "nowhere")
    assert done.returncode == 1 and "--state" in done.stderr


def test_an_alert_that_was_raised_is_erased_too(people, store):
    store.create()
    times = {"committed_at": lineage.at(1), "fired_at": lineage.at(2)}
    alert = Alert(id="a", rule="r", status="fired", table="t", version="1", message="m", **times)
    with store._database.writing() as session:
        fired.save(session, [("t", msgspec.structs.replace(alert, owners=(ADA, "crm")))], 2)
    assert ("store", 1) in places(people, {"email": ADA}, store=store.url)
    assert run("erase", people, *WHERE, "--store", store.url).returncode == 0
    with store._database.reading() as session:
        assert fired.of_rules(session, ["r"], None, 0)[0].owners == ("[erased]", "crm")
