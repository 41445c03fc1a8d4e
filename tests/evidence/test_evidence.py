"""Capture, its retention, erasure and `rowline verify`."""

import json
import shutil
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from rowline import RowlineError
from rowline.audit.api import open_table
from rowline.audit.verify import verify
from support.audit import changes, people, summary, trace
from support.command import LAKE, lines, run
from support.delta_by_hand import HandWrittenTable, edit_log
from support.iceberg_edits import create_table
from support.watching import Watch

pytestmark = pytest.mark.usefixtures("in_tmp_path")

ADA = [("insert", None, "Ada"), ("update", "Ada", "Ada L."), ("delete", "Ada L.", None)]


@pytest.fixture
def table(tmp_path):
    path = tmp_path / "lake" / "t"
    write_deltalake(path, people((1, "Ada", 1), (2, "Bo", 2)))
    DeltaTable(path).update({"name": "'Ada L.'"}, predicate="id = 1")
    DeltaTable(path).update({"score": "7"}, predicate="id = 2")
    DeltaTable(path).delete("id = 1")
    return path


def watch(table, columns="*", **options):
    watcher = Watch(
        table.parents[1] / ".rowline",
        table,
        capture=[f"t={columns}"],
        table_key=["t=id"],
        **options,
    )
    watcher.once()
    return watcher


def vacuum(table):
    assert DeltaTable(table).vacuum(0, dry_run=False, enforce_retention_duration=False)


def problems(table, *anchors):
    return " ".join(verify(open_table(table, {}), anchors).problems)


def records(tmp_path):
    files = tmp_path.glob(".rowline/evidence/v1/tables/*/*-*.json")
    return {json.loads(file.read_text())["commit"]["version"]: file for file in files}


def captured(tmp_path):
    return sorted(tmp_path.glob(".rowline/evidence/v1/values/**/*.parquet"))


def all_captured_text(tmp_path):
    return repr(
        [pq.read_table(file).drop_columns("seal").to_pylist() for file in captured(tmp_path)]
    )


def test_evidence_outlives_a_cleaned_log_and_knows_the_watchers_key(table):
    watch(table)
    before, feed = trace(table, "name=Ada"), changes(table)
    assert summary(before, "name") == ADA
    vacuum(table)
    DeltaTable(table).create_checkpoint()
    for version in range(3):
        (table / "_delta_log" / f"{version:020}.json").unlink()
    assert trace(table, "name=Ada") == before
    assert changes(table) == feed
    assert changes(table, from_=1, to=1) == feed[2:3]
    assert not problems(table)
    [gap, *_] = changes(table, state="elsewhere", from_=1)
    assert "from the start to version" in gap["reason"] and "evidence expired" in gap["reason"]


def test_history_from_before_the_watcher_stays_a_gap(table):
    watch(table, start="latest")
    write_deltalake(table, people((3, "Cy", 3)), mode="append")
    DeltaTable(table).create_checkpoint()
    watch(table)
    for version in range(4):
        (table / "_delta_log" / f"{version:020}.json").unlink()
    gap, *known = changes(table)
    assert "from the start to version 2" in gap["reason"]
    assert summary(known, "id") == [("delete", 1, None), ("insert", None, 3)]


def test_only_the_chosen_columns_and_the_key_are_captured(table, tmp_path):
    watch(table, "score")
    vacuum(table)
    assert "Ada" not in all_captured_text(tmp_path)
    insert, update, delete = trace(table, "id=1")
    assert (insert["after"], insert["missing"]) == ({"id": 1, "score": 1}, ["name"])
    assert (update["changed"], delete["change"]) == (["name"], "delete")
    assert "name: ? -> ?" in run("trace", table, "--where", "id=1").stdout
    assert "name was not captured" in trace(table, "name=Ada")[0]["reason"]


def test_a_column_that_the_table_lacks_is_an_error(table):
    assert "'nmae' is not a column" in watch(table, "nmae").problems[0]


def test_no_value_is_kept_unless_asked_for_and_none_reaches_an_event(table, tmp_path):
    Watch(tmp_path / "plain", table, table_key=["t=id"]).once()
    assert not list(tmp_path.glob("plain/**/*.parquet"))
    assert "Ada" not in json.dumps(watch(table).events)
    assert not any("Ada" in file.read_text() for file in records(tmp_path).values())


def test_values_expire_after_their_days(table, tmp_path, monkeypatch):
    watch(table, capture_days=30)
    vacuum(table)
    assert summary(trace(table, "id=1"), "name") == ADA

    class Later(datetime):
        @classmethod
        def now(cls, zone=UTC):
            return datetime.now(zone) + timedelta(days=days)

    monkeypatch.setattr("rowline.evidence.folder.datetime", Later)
    days = 29
    watch(table)
    assert len(captured(tmp_path)) == 4
    days = 32
    assert "evidence expired" in trace(table, "id=1")[0]["reason"]
    watch(table)
    assert captured(tmp_path) == [] and not problems(table)


def test_one_person_is_erased_and_the_chain_stays_whole(table, tmp_path):
    watch(table)
    other = trace(table, "id=2")
    [head] = lines("verify", table, "--format", "jsonl")
    vacuum(table)
    done = run("erase", table, "--where", "name=Ada")
    assert (done.returncode, done.stderr) == (0, "Erased the values of 3 captured changes.\n")
    assert "Ada" not in all_captured_text(tmp_path) and "Bo" in all_captured_text(tmp_path)
    [result] = lines("verify", table, "--format", "jsonl", "--anchor", head["head"])
    assert (result["head"], result["erasedRows"], result["capturedRows"]) == (head["head"], 3, 5)
    assert trace(table, "id=2") == other
    assert {each["change"] for each in trace(table, "id=1")} == {"gap"}
    assert [each["change"] for each in changes(table, from_=3, to=3)] == ["gap"]
    assert run("changes", table, "--from", 3, "--to", 3).returncode == 1


def test_a_commit_that_was_read_half_written_is_recorded_again(tmp_path):
    table = HandWrittenTable(tmp_path / "lake" / "t")
    table.commit([table.write([(None, None)]), table.write([(None, None)])])
    whole = table.log_file(1).read_text()
    table.log_file(1).write_text(whole.splitlines(keepends=True)[0])
    watcher = Watch(tmp_path / ".rowline", table.path, capture=["t=*"])
    watcher.once()
    table.log_file(1).write_text(whole)
    watcher.once()
    assert problems(table.path) == ""
    table.log_file(1).write_text("".join(whole.splitlines(keepends=True)[:2]))
    watcher.once()
    assert "differ in inserted" in problems(table.path)
    table.log_file(1).write_text(whole)
    for file in table.path.glob("*.parquet"):
        file.unlink()
    assert summary(changes(table.path), "n") == [("insert", None, 0)] * 2


def test_a_commit_whose_parent_has_expired_does_not_stop_capture(tmp_path):
    table = create_table(tmp_path, people((1, "Ada", 1)).schema)
    table.append(people((1, "Ada", 1), (2, "Bo", 2)))
    first = table.current_snapshot().snapshot_id
    table.delete("id = 1")
    table.maintenance.expire_snapshots().by_id(first).commit()
    table.append(people((3, "Cy", 3)))
    watcher = Watch(tmp_path / ".rowline", table.location(), capture=["t=*"], table_key=["t=id"])
    watcher.once()
    assert not watcher.problems and "Cy" in all_captured_text(tmp_path)


def test_a_retyped_column_is_captured_in_both_its_types(tmp_path):
    table = tmp_path / "lake" / "t"
    write_deltalake(table, pa.table({"id": [1], "zip": ["00501"]}))
    retyped = pa.table({"id": [1], "zip": [501]})
    write_deltalake(table, retyped, mode="overwrite", schema_mode="overwrite")
    watch(table, "zip")
    from_files = changes(table)
    assert problems(table) == ""
    vacuum(table)
    assert changes(table)[-1] == from_files[-1]
    assert from_files[-1]["before"]["zip (former)"] == "00501"


def test_the_terminal_tells_erased_values_from_empty_ones(tmp_path):
    table = tmp_path / "lake" / "t"
    write_deltalake(table, pa.table({"id": [1, 2], "photo": [b"a", b""]}))
    DeltaTable(table).delete()
    watch(table)
    vacuum(table)
    assert run("erase", table, "--where", "id=1").returncode == 0
    shown = run("changes", table, "--from", 1).stdout
    assert "delete  id=2, photo=\n" in shown and "values were erased" in shown


def test_erasing_by_row_id_works_while_the_files_remain(tmp_path):
    Watch(
        tmp_path / ".rowline",
        LAKE / "customers",
        capture=["customers=account"],
        table_key=["customers=id"],
    ).once()
    assert "account-020" in all_captured_text(tmp_path)
    assert run("erase", LAKE / "customers", "--row-id", 7).returncode == 0
    assert "account-020" not in all_captured_text(tmp_path)
    assert all_captured_text(tmp_path).count("account-0") > 30
    assert not problems(LAKE / "customers")


def test_erase_reaches_a_table_that_was_dropped_and_made_again(table, tmp_path):
    watch(table)
    shutil.rmtree(table)
    write_deltalake(table, people((1, "Ada", 9)))
    watch(table)
    assert summary(trace(table, "id=1"), "score") == [("insert", None, 9)]
    assert run("erase", table, "--where", "id=1").returncode == 0
    assert "Ada" not in all_captured_text(tmp_path) and not problems(table)


def test_erase_searches_an_earlier_table_that_had_other_columns(table, tmp_path):
    watch(table)
    shutil.rmtree(table)
    write_deltalake(table, pa.table({"id": [1], "code": ["x"]}))
    watch(table)
    done = run("erase", table, "--where", "name=Ada")
    assert "Ada" not in all_captured_text(tmp_path)
    assert done.returncode == 1 and "today's table could not be searched" in done.stderr


def test_erase_finds_what_an_edited_table_no_longer_shows(table, tmp_path):
    watch(table)
    for file in table.glob("*.parquet"):
        rows = pq.read_table(file)
        pq.write_table(rows.set_column(1, "name", pa.repeat("Ad", len(rows))), file)
    assert run("erase", table, "--where", "name=Ada").returncode == 0
    assert "Ada" not in all_captured_text(tmp_path)


def leave_strays(file):
    """As a crash does: a part that its record came to lack, and a write that was cut off."""
    (file.parent / ".scratch").mkdir()
    names = (".scratch/file", file.name.replace(".0.", ".1."))
    return [shutil.copy(file, file.parent / name) for name in names]


def test_what_a_crash_left_outlives_neither_erase_nor_retention(table, tmp_path):
    watch(table, capture_days=30)
    strays = leave_strays(captured(tmp_path)[0])
    assert run("erase", table, "--where", "id=1").returncode == 0
    assert not any(file.exists() for file in strays) and not problems(table)
    day = captured(tmp_path)[0].parents[1]
    (day / captured(tmp_path)[0].parent.name / ".scratch").rmdir()
    leave_strays(captured(tmp_path)[0])
    day = day.rename(day.with_name("2001-01-01"))
    watch(table)
    assert not any(each.is_file() for each in day.rglob("*"))


def test_erase_says_when_the_watcher_is_behind(table):
    watch(table)
    DeltaTable(table).delete("id = 2")
    done = run("erase", table, "--where", "id=2")
    assert done.returncode == 1 and "yet to record version 4" in done.stderr


def test_verify_notices_any_record(table, tmp_path):
    watch(table)
    for version in "0123":
        assert not problems(table)
        file = records(tmp_path)[version]
        whole = file.read_text()
        file.write_text(whole.replace('"kind":"data"', '"kind":"metadata"'))
        assert "was altered" in problems(table)
        file.unlink()
        assert "was removed" in problems(table)
        file.write_text(whole)


def test_verify_notices_captured_values(table, tmp_path):
    watch(table)
    vacuum(table)
    [file] = (each for each in captured(tmp_path) if "Ada L." in repr(pq.read_table(each)["after"]))
    whole = pq.read_table(file)
    [row] = whole.to_pylist()
    forgeries = [
        {"after": row["after"] | {"name": "Eve"}},
        {"change": "insert"},
        {"changed": []},
        {"before": None, "after": None},
        {"before": None, "after": None, "seal": bytes(32)},
    ]
    for forgery in forgeries:
        pq.write_table(pa.Table.from_pylist([row | forgery], whole.schema), file)
        assert "values of version 1 were altered" in problems(table), forgery
    # Of two fields with one name, JSON has the last and a reader may take the first.
    after = whole["after"].combine_chunks()
    names = ["name", *after.type.names]
    twice = pa.StructArray.from_arrays([pa.array(["Eve"]), *after.flatten()], names)
    pq.write_table(whole.set_column(whole.column_names.index("after"), "after", twice), file)
    assert "values of version 1 were altered" in problems(table)
    file.write_bytes(b"not Parquet")
    assert "damaged" in problems(table)
    file.unlink()
    done = run("verify", table)
    assert done.returncode == 1 and "is missing from the evidence" in done.stdout
    with pytest.raises(RowlineError, match="rowline verify"):
        trace(table, "id=1")


def test_verify_notices_an_id_set(tmp_path):
    table = HandWrittenTable(tmp_path / "t")
    table.commit([add := table.write([(None, None)] * 2000)])
    table.commit([table.hiding(add, range(0, 2000, 2))], [add])
    Watch(tmp_path / ".rowline", table.path).once()
    assert not problems(table.path)
    [file] = tmp_path.glob(".rowline/evidence/**/*.roaring")
    file.write_bytes(file.read_bytes()[:-1] + b"\xff")
    assert "id set of version 2 was altered" in problems(table.path)


def test_a_chain_cut_short_with_its_head_is_caught_by_the_cursor_or_an_anchor(table, tmp_path):
    watch(table)
    [result] = lines("verify", table, "--format", "jsonl")
    last = records(tmp_path)["3"]
    (last.parent / "head.json").write_text(json.dumps(json.loads(last.read_text())["previous"]))
    last.unlink()
    assert "the watcher's cursor names it" in run("verify", table).stdout
    assert "was cut" in problems(table, result["head"])
    shutil.rmtree(last.parent)
    assert "the evidence was removed" in run("verify", table).stderr


def test_verify_notices_a_table_that_was_edited(table):
    watch(table)
    [file] = (
        f for f in table.glob("*.parquet") if pq.read_table(f)["name"].to_pylist() == ["Ada", "Bo"]
    )
    original = file.read_bytes()
    pq.write_table(people((1, "Eve", 1), (2, "Bo", 2)), file)
    assert "version 0 differ in the rows' values" in problems(table)
    file.write_bytes(original)
    (table / "_delta_log" / f"{3:020}.json").unlink()
    assert "log ends before version 3" in problems(table)
    edit_log(table, lambda action: action.get("commitInfo", {}).update(userName="someone"))
    assert "differ in writer" in problems(table)


def test_a_second_state_folder_goes_on_with_the_same_chain(table, tmp_path):
    watch(table)
    write_deltalake(table, people((3, "Cy", 3)), mode="append")
    Watch(tmp_path / "other", table, evidence=str(tmp_path / ".rowline" / "evidence")).once()
    assert len(records(tmp_path)) == 5 and not problems(table)


def test_evidence_in_a_bucket(table, s3):
    evidence = f"{s3.url}/evidence"
    watch(table, evidence=evidence)
    vacuum(table)
    assert summary(trace(table, "id=1", evidence=evidence), "name") == ADA
    assert not verify(open_table(table, {"evidence": evidence})).problems


def test_newer_evidence_is_refused(table, tmp_path):
    (tmp_path / ".rowline" / "evidence" / "v3").mkdir(parents=True)
    for attempt in (lambda: watch(table), lambda: trace(table, "id=1")):
        with pytest.raises(RowlineError, match="upgrade rowline"):
            attempt()
