"""Watching tables by path. The nth commit of a table inserts n rows, so counts tell the order."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from pyroaring import BitMap64

from rowline import RowlineError
from rowline._api import encoded_events
from rowline.watch.cursors import Cursors
from support.command import LAKE, completed, facets, lines, run
from support.delta_by_hand import HandWrittenTable
from support.endpoint import wait_until
from support.processes import Server
from support.schemas import validate
from support.watching import Watch, append, history, of_table, rows


@pytest.fixture
def lake(tmp_path):
    (tmp_path / "lake").mkdir()
    return tmp_path / "lake"


@pytest.fixture
def watch(tmp_path, lake):
    return Watch(tmp_path / "state", lake)


def test_once_catches_up_and_finds_later_tables(lake, watch):
    append(lake / "sales/a", 1)
    (lake / "sales/metadata").mkdir()
    assert watch.once() == {"a": [1]}
    assert watch.once() == {}
    append(lake / "sales/a", 1, 2)
    append(lake / "deep/er/b c", 1)
    assert watch.once() == {"a": [2], "b c": [1]}
    assert not watch.problems


def test_a_running_watcher_follows_both_formats_step_by_step(lake, watch):
    """The example tables grow back one log file at a time, and give the events of `emit`."""
    logs = {
        "customers": sorted(LAKE.glob("customers/_delta_log/0*")),
        "orders": sorted(LAKE.glob("orders/metadata/v*.json"), key=lambda f: int(f.name[1:-14])),
    }
    for name in logs:
        ignored = shutil.ignore_patterns("0" * 10 + "*", "v*.json", "version-hint.text")
        shutil.copytree(LAKE / name, lake / name, ignore=ignored)
    with watch.running():
        for name, files in logs.items():
            for file in files:
                os.replace(shutil.copy(file, lake / "draft"), lake / file.relative_to(LAKE))
                expected = (
                    list(map(json.loads, encoded_events(lake / name, {})))
                    if file.suffix == ".json"
                    else None
                )
                if expected:
                    watch.wait_for(name, len(expected) // 2)
                    assert of_table(watch.events, name) == expected


def test_the_cursor_waits_for_the_queue(lake, watch):
    append(lake / "a", 1)
    watch.refusal = RowlineError("the queue is full")
    assert watch.once() == {} and "the queue is full" in watch.problems[0]
    watch.refusal = None
    assert watch.once() == {"a": [1]}


@pytest.mark.parametrize("table", ["delta", "iceberg"])
@pytest.mark.parametrize(
    ("begin", "first"), [("latest", [2]), ("between", [2]), ("2099-01-01", [])]
)
def test_where_the_first_start_begins(tmp_path, sql_catalog, table, begin, first):
    sql_catalog.writer.create_namespace("db")
    iceberg = sql_catalog.writer.create_table("db.t", rows(1).schema)
    path = iceberg.location() if table == "iceberg" else tmp_path / "t"

    def write(*ids):
        return iceberg.append(rows(*ids)) if table == "iceberg" else append(path, *ids)

    write(1)
    moments = []
    while len(set(moments)) < 3:
        moments.append(datetime.now(UTC).isoformat(timespec="milliseconds"))
    write(1, 2)
    watch = Watch(tmp_path / "state", path, start=moments[-1] if begin == "between" else begin)
    assert watch.once().get("t", []) == first
    write(1, 2, 3)
    write(1, 2, 3, 4)
    assert watch.once() == {"t": [3, 4]}


@pytest.mark.parametrize("lines_kept", [0, 0.5, 1])
def test_a_half_written_newest_file_is_waited_for(lake, watch, lines_kept):
    append(lake / "a", 1)
    append(lake / "a", 1, 2)
    file = lake / "a/_delta_log" / f"{1:020}.json"
    whole = file.read_bytes()
    assert whole.startswith(b'{"commitInfo"')
    file.write_bytes(whole[: int((whole.index(b"\n") + 1) * lines_kept)])
    assert watch.once() == {"a": [1]} and "damaged" in watch.problems[0]
    file.write_bytes(whole)
    assert watch.once() == {"a": [2]} and not watch.problems


def test_a_commit_that_grows_after_it_was_read_is_told_again(lake, watch):
    """With no metrics and no checksum, nothing shows that a file is cut between two lines."""
    table = HandWrittenTable(lake / "a")
    table.commit([table.write([(None, None)]), table.write([(None, None)])])
    whole = table.log_file(1).read_text()
    table.log_file(1).write_text("".join(whole.splitlines(keepends=True)[:2]))
    assert watch.once() == {"a": [0, 1]}
    table.log_file(1).write_text(whole)
    assert watch.once() == {"a": [2]}


def test_touching_the_log_repeats_nothing(lake, watch):
    append(lake / "a", 1)
    watch.once()
    os.utime(lake / "a/_delta_log" / f"{0:020}.json", (1, 1))
    assert watch.once() == {}


@pytest.mark.parametrize("commits", [1, 2, 3])
def test_drop_and_recreate_at_one_path(lake, watch, commits):
    """Whether the new table has fewer versions than the old, as many, or more."""
    append(lake / "a", 1)
    append(lake / "a", 1, 2)
    watch.once()
    shutil.rmtree(lake / "a")
    for _ in range(commits):
        append(lake / "a", 1, 2, 3)
    assert watch.once() == {"a": ["DROP", *[3] * commits]}
    old, _, drop, new = (facets(e)["rowline_snapshot"] for e in completed(watch.events)[:4])
    assert old["tableId"] == drop["tableId"] != new["tableId"]
    assert watch.once() == {}


def test_a_dropped_table_is_told_once_and_its_path_can_change_format(lake, watch):
    append(lake / "a", 1)
    with watch.running():
        watch.wait_for("a", 1)
        os.rename(lake / "a", lake.parent / "trash")
        assert watch.wait_for("a", 2) == [1, "DROP"]
        os.rename(shutil.copytree(LAKE / "orders", lake.parent / "new"), lake / "a")
        assert watch.wait_for("a", 3)[:3] == [1, "DROP", 20]
    for event in watch.events:
        validate(event)


def test_a_missing_lake_is_no_drop(lake, watch):
    append(lake / "a", 1)
    watch.once()
    os.rename(lake, lake.parent / "away")
    assert watch.once() == {} and "is missing" in watch.problems[0]
    os.rename(lake.parent / "away", lake)
    append(lake / "a", 1, 2)
    assert watch.once() == {"a": [2]}


def test_history_cleaned_behind_the_cursor_is_a_gap(lake, watch):
    append(lake / "a", 1)
    watch.once()
    append(lake / "a", 1, 2)
    append(lake / "a", 1, 2, 3)
    DeltaTable(lake / "a").create_checkpoint()
    append(lake / "a", 1, 2, 3, 4)
    for version in range(3):
        (lake / "a/_delta_log" / f"{version:020}.json").unlink()
    assert watch.once() == {"a": ["gap", 4]}
    assert "versions 1 to 2" in facets(watch.events[-3])["rowline_rowLineage"]["reason"]


def test_patterns_keys_and_aliases(lake, watch):
    for name in ("sales/a", "sales/b", "sales/tmp/c", "hr/d"):
        for _ in range(2):
            write_deltalake(lake / name, pa.table({"id": [1], "v": [0]}), mode="overwrite")
    assert watch.once(
        include=["sales/*"],
        exclude=["tmp"],
        table_key=["sales/a=id"],
        table_alias=["a=trino://trino:8080#lake.sales.a"],
    ) == {"a": [1, 0], "b": [1, 1]}
    [alias] = facets(of_table(watch.events, "a")[0])["symlinks"]["identifiers"]
    assert (alias["namespace"], alias["name"]) == ("trino://trino:8080", "lake.sales.a")
    assert "symlinks" not in facets(of_table(watch.events, "b")[0])


def test_a_pattern_that_matches_no_table_is_named(tmp_path, lake, logs):
    for name in ("sales/orders", "hr/people"):
        write_deltalake(lake / name, pa.table({"id": [1]}))
    keys, captures = ["orders=id", "people=id", "order=id"], ["hr/*=id", "staff=id"]
    for _ in range(2):  # the second run knows the tables from their cursors
        logs.clear()
        Watch(tmp_path / "state", lake / "sales", lake / "hr").once(
            table_key=keys, capture=captures
        )
        unused = [each for each in logs if each["event"] == "pattern_matches_no_table"]
        named = [(each["option"], each["pattern"]) for each in unused]
        assert named == [("--table-key", "order"), ("--capture", "staff")]


def test_shards_split_a_lake_with_their_cursors_in_postgresql(tmp_path, lake, postgresql_url):
    for number in range(24):
        HandWrittenTable(lake / f"t{number}")

    def run_shard(shard):
        """With a new state folder each time, as in a container."""
        state = tmp_path / shard.replace("/", "-")
        return Watch(state, lake, shard=shard, cursors=postgresql_url).once()

    shares = [run_shard(f"{number}/3") for number in (1, 2, 3)]
    assert all(shares) and sorted(name for s in shares for name in s) == sorted(os.listdir(lake))
    assert run_shard("0/2") == run_shard("1/2") == {}


def test_row_ids_are_kept_as_evidence(lake, watch):
    """And a later run, after VACUUM and with its cursors lost, leaves the better record alone."""
    table = HandWrittenTable(lake / "a")
    add = table.write([(None, None)] * 3000)
    table.commit([add])
    table.commit([table.hiding(add, range(0, 3000, 2))], [add])
    watch.once()
    next(table.path.glob("*.bin")).unlink()
    (watch.state / "cursors.db").unlink()
    assert watch.once() == {"a": [0, 3000, 0]}
    records = [
        json.loads(f.read_text())["commit"] for f in watch.state.glob("evidence/**/*-*.json")
    ]
    sets = {record["version"]: record["rowIds"] for record in records}
    assert sets["1"]["inserted"] == {"ranges": [[0, 2999]]}
    [file] = watch.state.glob(f"evidence/**/*{sets['2']['deleted']['sha256']}.roaring")
    assert BitMap64.deserialize(file.read_bytes()) == BitMap64(range(0, 3000, 2))


def test_a_broken_table_stops_no_other_and_recovers(lake, watch):
    HandWrittenTable(lake / "future", reader_features=["timeMachine"])
    with watch.running():
        append(lake / "a", 1)
        watch.wait_for("a", 1)
        wait_until(watch.errors, "the error")
        assert "timeMachine" in watch.errors()[str(lake / "future")]
        log = lake / "future/_delta_log" / f"{0:020}.json"
        log.write_text(log.read_text().replace("timeMachine", "timestampNtz"))
        watch.wait_for("future", 1)


def test_cursors_of_a_newer_format_are_refused(tmp_path):
    Cursors(tmp_path).close()
    with closing(sqlite3.connect(tmp_path / "cursors.db")) as database, database:
        database.execute("UPDATE rowline_watch_format SET format = 2")
    with pytest.raises(RowlineError, match="format 2"):
        Cursors(tmp_path)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--shard", "3/2"], "--shard takes i/n"),
        (["--from", "7"], "not a version"),
        (["--table-key", "id"], "PATTERN=VALUE"),
        (["--table-alias", "a=name"], "NAMESPACE#NAME"),
        (["--cursors", "mysql://user:hunter2@db"], "postgresql://"),
        (["--cursors", "postgresql://me:p@hunter2@127.0.0.1/x"], "%40"),
        (["nowhere"], "no such folder"),
    ],
)
def test_bad_options(lake, options, words):
    result = run("watch", lake, "--once", *options, cwd=lake.parent)
    assert result.returncode == 1 and words in result.stderr and "hunter2" not in result.stderr


def test_once_delivers_the_rest_and_then_fails_for_a_broken_table(lake):
    append(lake / "a", 1)
    HandWrittenTable(lake / "future", reader_features=["timeMachine"])
    result = run("watch", lake, "--once", "--sink", "file:out.jsonl", cwd=lake.parent)
    assert result.returncode == 1 and "timeMachine" in result.stderr.splitlines()[-1]
    delivered = map(json.loads, (lake.parent / "out.jsonl").read_text().splitlines())
    assert history(delivered) == {"a": [1]}
    tables = {
        r["table"]: r for r in lines("status", "--format", "jsonl", cwd=lake.parent) if "table" in r
    }
    assert (tables[str(lake / "a")]["version"], tables[str(lake / "a")]["problem"]) == ("0", None)
    assert "timeMachine" in tables[str(lake / "future")]["problem"]


def test_a_broken_checkpoint_that_the_writer_left_behind_stops_nothing(lake, watch):
    append(lake / "a", 1)
    watch.once()
    append(lake / "a", 1, 2)
    (lake / "a/_delta_log" / f"{0:020}.checkpoint.parquet").touch()
    assert watch.once() == {"a": [2]}


def test_an_error_shows_no_partition_value(lake, watch):
    for _ in range(2):
        data = pa.table({"id": [1], "email": ["secret"]})
        write_deltalake(lake / "a", data, partition_by=["email"], mode="overwrite")
    for file in lake.rglob("*.parquet"):
        file.write_bytes(b"damaged")
    watch.once(table_key=["a=id"])
    assert "/email=*/" in watch.problems[0] and "secret" not in watch.problems[0]


def test_serve_watches_fills_the_store_and_shows_each_tables_lag(lake):
    append(lake / "a", 1, 2)
    HandWrittenTable(lake / "future", reader_features=["timeMachine"])
    with Server(
        "--watch", lake, "--interval", 0.1, "--store", "sqlite:s.db", cwd=lake.parent
    ) as server:

        def stored():
            query = "SELECT inserted FROM commits"
            return lines(
                "sql", query, "--store", "sqlite:s.db", "--format", "jsonl", cwd=lake.parent
            )

        def metrics():
            return server.get("/metrics").data.decode()

        wait_until(lambda: stored() == [{"inserted": 2}], "the commit")
        wait_until(
            lambda: f'rowline_table_error{{table="{lake}/future"}} 1.0' in metrics(), "the error"
        )
        assert f'rowline_table_error{{table="{lake}/a"}} 0.0' in metrics()
        assert f'rowline_table_lag_seconds{{table="{lake}/a"}}' in metrics()
        assert server.terminate() == 0
