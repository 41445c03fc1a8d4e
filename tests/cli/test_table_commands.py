"""`emit`, `log`, `doctor` and `demo`, and the same from Python."""

import json
import shutil
from urllib.parse import unquote, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import CommitProperties, DeltaTable, write_deltalake
from openlineage.client.event_v2 import RunEvent
from openlineage.client.serde import Serde
from pyroaring import BitMap64

import rowline
from support.command import LAKE, completed, facets, lines, run
from support.delta_by_hand import HandWrittenTable
from support.schemas import validate

ALIAS = "hive://metastore:9083#sales.t"


@pytest.mark.parametrize("table", ["customers", "orders"])
def test_events_are_valid_and_identical_in_two_runs(table):
    one, other = (run("emit", LAKE / table, "--alias", ALIAS).stdout for _ in range(2))
    assert one == other
    events = [json.loads(line) for line in one.splitlines()]
    assert [event["eventType"] for event in events] == ["START", "COMPLETE"] * (len(events) // 2)
    assert len({json.dumps(event["job"]) for event in events}) == 1
    for event in events:
        validate(event)
        assert event["outputs"][0]["name"] == str(LAKE / table)
        assert facets(event)["symlinks"]["identifiers"] == [
            {"namespace": "hive://metastore:9083", "name": "sales.t", "type": "TABLE"}
        ]
    for event in completed(events):
        assert {"version", "schema", "storage", "rowline_snapshot"} <= facets(event).keys()
        assert "outputStatistics" in event["outputs"][0]["outputFacets"]


@pytest.mark.parametrize("table", ["customers", "orders"])
def test_python_hands_out_the_clients_classes_with_the_same_content(table):
    events = list(rowline.events(LAKE / table, alias=ALIAS))
    assert {type(event) for event in events} == {RunEvent}
    assert [json.loads(Serde.to_json(e)) for e in events] == lines(
        "emit", LAKE / table, "--alias", ALIAS
    )


def test_emit_and_send_from_python(tmp_path):
    first, second, third = (tmp_path / f"{n}.jsonl" for n in range(3))
    count = rowline.emit(LAKE / "customers", f"file:{first}", from_=12)
    assert rowline.send(first, f"file:{second}") == count == 4
    assert first.read_bytes() == second.read_bytes()
    rowline.send(rowline.events(LAKE / "customers", from_=12), [f"file:{third}"])
    assert list(map(json.loads, third.read_text().splitlines())) == lines(
        "emit", LAKE / "customers", "--from", 12
    )
    with pytest.raises(TypeError, match="'form'"):
        rowline.log(LAKE / "customers", form=1)


@pytest.mark.parametrize(
    ("span", "versions"),
    [
        (["--from", "1", "--to", "2"], ["1", "2"]),
        (["--from", "2023-11-14T22:13:22Z"], ["2", "3"]),
        (["--from", "2023-11-14 23:13:21.5+01:00", "--to", "2023-11-14 22:13:22"], ["2"]),
        (["--to", "2023-11-14"], ["0", "1", "2", "3"]),
        (["--from", "2023-11-15"], []),
    ],
)
def test_from_and_to_are_inclusive(tmp_path, span, versions):
    """The commits are a second apart, from 2023-11-14T22:13:20Z."""
    table = HandWrittenTable(tmp_path)
    for _ in range(3):
        table.commit()
    assert [r["version"] for r in lines("log", tmp_path, "--format", "jsonl", *span)] == versions


def test_an_event_does_not_grow_with_the_rows(tmp_path):
    table = HandWrittenTable(tmp_path / "table")
    add = table.write([(None, None)] * 100_000)
    table.commit([add])
    table.commit([table.hiding(add, range(0, 100_000, 3))], [add])
    event = lines("emit", table.path, "--evidence", tmp_path / "evidence dir")[-1]
    validate(event)
    assert len(json.dumps(event)) < 4000
    uri = facets(event)["rowline_rowLineage"]["rowIds"]["deleted"]["uri"]
    with open(unquote(urlsplit(uri).path), "rb") as file:
        assert BitMap64.deserialize(file.read()) == BitMap64(range(0, 100_000, 3))


def test_values_and_predicates_stay_out_of_events(tmp_path):
    data = pa.table({"id": [1, 2, 3], "region": ["secret-a", "secret-a", "secret-b"]})
    stamp = CommitProperties(custom_metadata={"openlineage.run-id": "r1", "token": "secret"})
    write_deltalake(tmp_path / "t", data, partition_by=["region"], commit_properties=stamp)
    DeltaTable(tmp_path / "t").delete("region = 'secret-a' and id = 1")
    DeltaTable(tmp_path / "t").vacuum(0, dry_run=False, enforce_retention_duration=False)
    events = lines("emit", "t", "--key", "id", cwd=tmp_path)
    assert facets(events[1])["rowline_snapshot"]["writer"]["stamp"] == {"runId": "r1"}
    assert "vacuumed" in facets(events[3])["rowline_rowLineage"]["reason"]
    assert "secret" not in json.dumps(events)


def test_log_reads_well_and_keeps_text_as_text(tmp_path):
    table = HandWrittenTable(tmp_path)
    info = {"operation": "[bold]LOAD\x1b[2J", "userName": "etl"}
    table.commit([table.write([(None, None)] * 3)], info=info)
    assert run("log", tmp_path, "--from", 1).stdout.splitlines() == [
        r"1  2023-11-14 22:13:21 UTC  [bold]LOAD\x1b[2J",
        "    3 inserted: rows 0-2",
        "    row tracking is enabled",
        "    by user etl",
    ]


def test_demo_needs_no_java_and_shows_rows(tmp_path):
    result = run("demo", cwd=tmp_path, env={"PATH": ""})
    assert result.returncode == 0, result.stderr
    for words in ("ROW TRACKING BACKFILL", "MERGE", "updated: rows", "deleted: rows", "Iceberg V3"):
        assert words in result.stdout


def test_the_demo_may_be_kept_again_but_never_in_another_store(tmp_path):
    def commits(state):
        return run("sql", "SELECT count(*) FROM commits", "--state", state, cwd=tmp_path).stdout

    counts = []
    for _ in range(2):
        assert run("demo", "--out", "demo", cwd=tmp_path).returncode == 0
        counts.append(commits("demo"))
    assert counts[0] == counts[1]
    write_deltalake(tmp_path / "t", pa.table({"id": [1]}))
    assert run("watch", "t", "--once", "--state", "own", cwd=tmp_path).returncode == 0
    assert "another store" in run("demo", "--out", "own", cwd=tmp_path).stderr
    assert commits("own").split()[-1] == "1"


def refusal(*arguments):
    result = run(*arguments)
    assert result.returncode == 1
    [line] = result.stderr.splitlines()
    assert str(arguments[1]) in line
    return line, [json.loads(each) for each in result.stdout.splitlines()]


@pytest.mark.parametrize(
    ("table", "options", "words"),
    [
        ("nowhere", [], "no Delta or Iceberg table"),
        ("../write_lake.py", [], "no Delta or Iceberg table"),
        ("orders/metadata/v99.metadata.json", [], "does not exist"),
        ("customers", ["--to", "99"], "no version 99; the latest is 13"),
        ("customers", ["--from", "-1"], "no version -1"),
        ("customers", ["--from", "3", "--to", "2"], "comes after"),
        ("customers", ["--branch", "b"], "no branches"),
        ("orders", ["--from", "3"], "no snapshot 3"),
        ("orders", ["--branch", "b"], "no branch or tag 'b'; the table has: main"),
    ],
)
def test_bad_input_is_one_line_and_no_event(table, options, words):
    line, events = refusal("emit", (LAKE / table).resolve(), *options)
    assert words in line and not events


def test_a_time_that_could_mean_two_days_is_refused():
    result = run("log", LAKE / "orders", "--from", "01/02/2026")
    assert result.returncode == 1 and "write a time as 2026-03-01" in result.stderr


@pytest.mark.parametrize("length", [0, 150])
def test_a_truncated_log_file_stops_the_events_before_it(tmp_path, length):
    path = shutil.copytree(LAKE / "customers", tmp_path / "customers")
    file = path / "_delta_log" / f"{2:020}.json"
    file.write_bytes(file.read_bytes()[:length])
    line, events = refusal("emit", path)
    assert file.name in line and "damaged" in line
    assert [facets(e)["version"]["datasetVersion"] for e in completed(events)] == ["0", "1"]


def test_an_unknown_reader_feature(tmp_path):
    HandWrittenTable(tmp_path, reader_features=["timeMachine"])
    line, events = refusal("emit", tmp_path)
    assert "timeMachine" in line and not events


def test_doctor_on_a_backfilled_table(tmp_path):
    """Version 5 of the example sets the property; a vacuum then takes the files of version 7."""
    path = shutil.copytree(LAKE / "customers", tmp_path / "customers")
    [found] = lines("doctor", path, "--format", "jsonl")
    assert (found["rowTracking"], found["enabledSince"]) == ("enabled", "5")
    assert (found["filesWithoutIds"], found["auditableFrom"], found["sql"]) == (0, "0", [])
    footers = [pq.read_metadata(uri) for uri in DeltaTable(path).file_uris()]
    chunks = [each for footer in footers for each in footer.row_group(0).to_dict()["columns"]]
    hidden = [c["total_compressed_size"] for c in chunks if c["path_in_schema"].startswith("_row-")]
    assert found["lineageBytes"] == sum(hidden) > 0

    actions = map(json.loads, (path / "_delta_log" / f"{7:020}.json").read_text().splitlines())
    (path / next(a["remove"]["path"] for a in actions if "remove" in a)).unlink()
    assert "from version 8" in run("doctor", path).stdout


def test_doctor_gives_a_line_for_each_table_of_a_folder(tmp_path):
    lake = shutil.copytree(LAKE / "customers", tmp_path / "lake/sales/customers").parents[1]
    for name in ("plain", "broken"):
        write_deltalake(lake / name, pa.table({"id": [1]}))
    header, *rows = run("doctor", lake).stdout.splitlines()
    assert header.split()[:3] == ["table", "version", "rowLineage"]
    assert [row.split()[:3] for row in rows[1:]] == [
        [str(lake / "plain"), "0", "off"],
        [str(lake / "sales/customers"), "13", "enabled"],
    ]
    next(lake.glob("broken/_delta_log/*.json")).write_text("{")
    done = run("doctor", lake, "--format", "jsonl")
    broken, *others = map(json.loads, done.stdout.splitlines())
    assert "is damaged" in broken["error"] and others[1:] == lines(
        "doctor", others[1]["location"], "--format", "jsonl"
    )
    assert (done.returncode, done.stderr) == (1, "rowline: 1 of 3 tables could not be read\n")
    (tmp_path / "empty").mkdir()
    for empty in (tmp_path / "nowhere", tmp_path / "empty"):
        assert "no Delta or Iceberg table here" in run("doctor", empty).stderr


@pytest.mark.parametrize("scope", ["prod", "prod.db"])
def test_doctor_takes_a_catalog_or_a_namespace(sql_catalog, scope):
    sql_catalog.writer.create_namespace("db")
    for name in "ba":
        sql_catalog.writer.create_table(f"db.{name}", pa.schema({"id": pa.int64()}))
    found = lines("doctor", scope, "--format", "jsonl")
    assert [(each["name"], each["rowTracking"]) for each in found] == [
        ("prod.db.a", "off"),
        ("prod.db.b", "off"),
    ]


def test_doctor_on_an_unfinished_backfill(tmp_path):
    path = shutil.copytree(LAKE / "customers", tmp_path / "customers")
    for file in path.glob("_delta_log/0*"):
        if int(file.name[:20]) > 3:
            file.unlink()
    text = run("doctor", path).stdout
    assert "not on yet" in text and "2 of 2 files have no row ids" in text
    assert f"ALTER TABLE delta.`{path}` SET TBLPROPERTIES ('delta.enableRowTracking'" in text
