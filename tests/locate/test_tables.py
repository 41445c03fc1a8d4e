"""`locate` in one table's files. tests/erasure has the random histories."""

import json
import shutil
from html.parser import HTMLParser

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from rowline import RowlineError
from rowline.emitters.files import data_files
from support.command import run
from support.delta_by_hand import HandWrittenTable
from support.iceberg_edits import create_table, delete_by_equality
from support.locating import ADA, located, places


def script(*arguments):
    return run("locate", *arguments, "--format", "sql").stdout.splitlines()


def test_the_exit_status_is_0_only_if_nothing_is_left(people):
    assert run("locate", people, "--where", "email=nobody@example.org").returncode == 0
    done = run("locate", people, "--where", f"email={ADA}")
    assert done.returncode == 1 and f"WHERE `email` = '{ADA}';" in done.stdout
    assert ADA not in done.stderr


def test_rows_behind_a_vector_are_found_though_its_bounds_leave_them_out(tmp_path):
    table = HandWrittenTable(tmp_path / "t")
    add = table.write([(None, None)] * 3)
    tight = {"numRecords": 3, "minValues": {"n": 0}, "maxValues": {"n": 1}, "tightBounds": True}
    table.commit([table.hiding(add, [2]) | {"stats": json.dumps(tight)}])
    assert ("masked", 1) in places(table.path, "n=2")


def test_only_the_key_is_read_and_only_where_statistics_allow_it(tmp_path, monkeypatch):
    for first in (0, 10, 20):
        rows = pa.table({"id": [first, first + 4, first + 9], "text": ["a", "b", "c"]})
        write_deltalake(tmp_path / "t", rows, mode="append")
    read, batches = set(), data_files._Parquet.batches

    def noted(self, names, wanted):
        read.add((self.bounds("id")[0][2], *names))
        return batches(self, names, wanted)

    monkeypatch.setattr(data_files._Parquet, "batches", noted)
    assert places(tmp_path / "t", "id=14") == [("live", 1)] and read == {(10, "id")}


def test_an_equality_delete_holds_the_key_and_hides_the_row(tmp_path):
    rows = pa.table({"email": ["aaron@example.org", ADA, "zoe@example.org"]})
    table = create_table(tmp_path, rows.schema, **{"write.metadata.metrics.default": "counts"})
    table.append(rows)
    delete_by_equality(table, rows.slice(1, 1), ["email"])
    assert places(table.location(), {"email": ADA}) == [("change-file", 1), ("masked", 1)]


def test_a_dropped_column_is_still_in_the_files(tmp_path):
    rows = pa.table({"id": [1, 2, 3], "email": ["aaron@example.org", ADA, "zoe@example.org"]})
    table = create_table(tmp_path, rows.schema)
    table.append(rows)
    with table.update_schema() as schema:
        schema.delete_column("email")
    with table.update_schema() as schema:
        schema.union_by_name(rows.schema)
    [record] = located(table.location(), {"email": ADA})
    assert (record["place"], record["reason"]) == ("masked", "in a dropped column")
    assert "'rewrite-all'" in record["remedy"] and "DELETE" not in record["remedy"]


def test_a_column_that_was_retyped_is_searched_in_both_its_types(tmp_path):
    write_deltalake(tmp_path / "t", pa.table({"id": ["1", "5", "x"]}))
    write_deltalake(
        tmp_path / "t", pa.table({"id": [1, 5, 9]}), mode="overwrite", schema_mode="overwrite"
    )
    assert places(tmp_path / "t", "id=5") == [("live", 1), ("old-version", 1)]


def test_a_bound_that_was_cut_short_counts_unless_it_is_somebody_elses(tmp_path):
    rows = pa.table({"email": ["ada.lovelace.byron@example.org"]})
    table = create_table(tmp_path, rows.schema)
    table.append(rows)
    found = located(table.location(), {"email": "ada.lovelace.byron@example.org"})
    assert [x["reason"] for x in found] == [None, "a bound has the start of the value"]
    assert not located(table.location(), {"email": "ada.lovelace.byron@example.com"})


def test_files_of_no_table_are_searched_or_said_to_be_unreadable(people):
    (people / "export.csv").write_text(f"1,{ADA}\n")
    (people / f"{ADA}.txt").write_text("nothing")
    (people / "notes.txt").write_text("nothing")
    (people / "_temporary").mkdir()
    pq.write_table(pa.table({"EMAIL": [ADA]}), people / "_temporary" / "part.parquet")
    (people / "half.parquet").write_bytes(b"PAR1\0\0")
    (people / "dump.zip").write_bytes(b"PK\3\4\0")
    found = {x["file"].rpartition("/")[2]: x for x in located(people, {"email": ADA})}
    kinds = {name: x["place"] for name, x in found.items() if x["place"] != "live"}
    orphans = dict.fromkeys(["export.csv", "part.parquet", f"{ADA}.txt"], "orphan")
    assert kinds == orphans | dict.fromkeys(["half.parquet", "dump.zip"], "unreadable")
    assert found["part.parquet"]["remedy"].startswith("-- Delete the file")


def test_a_table_inside_the_folder_is_a_table_and_no_orphan(people, tmp_path):
    shutil.copytree(people, tmp_path / "copy").rename(people / "backup")
    found = located(people, {"email": ADA})
    assert {(x["path"], x["place"]) for x in found} == {
        (str(people), "live"),
        (f"{people}/backup", "live"),
    }
    statements = [x for x in script(people, "--where", "id=42") if not x.startswith("--")]
    harmful = f"VACUUM delta.`{people}`", f"DELETE FROM delta.`{people}/backup`"
    assert f"DELETE FROM delta.`{people}` WHERE `id` = 42;" in statements
    assert not any(each.startswith(harmful) for each in statements)


def test_a_file_that_the_table_needs_and_lacks_is_no_silence(people):
    next(people.glob("*.parquet")).unlink()
    assert places(people, "id=42") == [("unreadable", 0)] and not places(people, "id=99")


def test_the_bounds_of_two_people_make_no_third(tmp_path):
    write_deltalake(tmp_path / "t", pa.table({"first": ["Ann", "Zed"], "last": ["Young", "Baker"]}))
    assert not places(tmp_path / "t", {"first": "Ann", "last": "Baker"})
    assert not places(tmp_path / "t", {"last": "Fields"})


def test_the_log_is_cleaned_since_its_bounds_may_be_other_values_of_the_row(people):
    write_deltalake(people, DeltaTable(people).to_pyarrow_table().slice(2), mode="overwrite")
    [record] = located(people, "id=42")
    assert "delta.logRetentionDuration" in record["remedy"]


def test_what_would_outlast_the_remedy_is_named(people, tmp_path):
    DeltaTable(people).alter.add_constraint({"never": "email <> 'bo@example.org'"})
    assert "delta.constraints.never" in script(people, "--where", "email=bo@example.org")[0]
    table = create_table(tmp_path, (rows := pa.table({"id": [1]})).schema)
    table.append(rows)
    table.delete("id = 1")
    head = table.current_snapshot().snapshot_id
    table.manage_snapshots().create_branch(head, "audit", min_snapshots_to_keep=9).commit()
    assert "audit has its own" in located(table.location(), "id=1")[0]["remedy"]


@pytest.mark.parametrize("damaged", ["*.parquet", "_delta_log/*0.json"])
def test_a_file_that_cannot_be_read_is_no_silence(people, damaged):
    [file] = people.glob(damaged)
    write_deltalake(people, DeltaTable(people).to_pyarrow_table().slice(2), mode="append")
    DeltaTable(people).create_checkpoint()
    file.write_bytes(file.read_bytes()[:90])
    assert ("unreadable", str(file)) in [(x["place"], x["file"]) for x in located(people, "id=42")]


def test_a_short_value_counts_only_where_it_is_the_keys(people):
    DeltaTable(people).update({"city": "'42'"}, predicate="id = 43 AND city <> '42'")
    assert "statistics" not in dict(places(people, "id=42"))
    DeltaTable(people).delete("id IN (7, 42)")
    assert places(people, "id=42") == [("old-version", 1), ("old-version", 1), ("statistics", 0)]


@pytest.mark.parametrize(
    "text",
    [
        "id,city\n42,Oslo\n41,Rome\n",
        "\ufeffRequests of May\r\n\r\nCITY; Id;\r\nOslo; 42;\r\n;;\r\nRome;41;\r\n",
        f'id\tcity\temail\n41\tRome\n\t\t"{ADA}"\n',
    ],
)
def test_the_people_of_a_file_are_not_mixed_up(people, tmp_path, text):
    (tmp_path / "keys.csv").write_text(text, newline="")
    assert [x for x in places(people, where_file="keys.csv") if x[0] == "live"] == [("live", 1)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{ADA}\n", "needs a header"),
        (f"email\n{ADA},x\n", "line 2 has a cell under no column"),
        (f"id\n{ADA}\n", "id is of type long, and a value is not"),
        ("email\n4.47701E+11\n", "a spreadsheet rounded"),
        (f"email\n{ADA}\0\n", "control character"),
        ("email\n", "nobody"),
    ],
)
def test_a_bad_file_is_refused_without_its_values(people, tmp_path, text, message):
    (tmp_path / "keys.csv").write_text(text)
    with pytest.raises(RowlineError, match=message) as raised:
        located(people, where_file="keys.csv")
    assert ADA not in str(raised.value)


@pytest.mark.parametrize("command", ["locate", "erase"])
@pytest.mark.parametrize("where", [ADA, f"id={ADA}", f"mail={ADA}"])
def test_no_message_has_the_value(people, command, where):
    assert run("watch", people, "--once", "--capture", "*=*").returncode == 0
    done = run("--log-level", "debug", command, people, "--where", where)
    assert done.returncode == 1 and done.stderr and ADA not in done.stderr


def test_the_receipt_says_what_was_searched_and_repeats_no_value(tmp_path):
    name, table = "Åda O'Brien/<b>", tmp_path / "<script>"
    write_deltalake(table, pa.table({"name": [name], "n": [1]}), partition_by="name")
    DeltaTable(table).delete("n = 1")
    write_deltalake(table, pa.table({"name": [name], "n": [2]}), mode="append")
    page, tags = run("locate", table, "--where", f"name={name}", "--format", "html").stdout, []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.append(tag)
    parser.feed(page)
    assert "brien" not in page.lower() and not {"script", "b"} & set(tags)
    assert "name=[value]" in page and "`name` = [value]" in page and "Log files" in page


def test_the_receipt_has_no_partition_value_and_no_short_value_in_a_name(tmp_path):
    write_deltalake(tmp_path / "t", pa.table({"id": [4242], "email": [ADA]}), partition_by="email")
    (tmp_path / "t" / "_customer-4242.csv").write_text("4242")
    page = run("locate", "t", "--where", "id=4242", "--format", "html").stdout
    assert "_customer-[value].csv" in page and "-4242." not in page and "example.org" not in page


def test_a_table_in_a_bucket_is_searched_alike(people, s3):
    shutil.copy(next(people.glob("*.parquet")), people / "stray.parquet")
    DeltaTable(people).delete("id = 42")
    expected = places(people, "id=42")
    assert places(s3.upload(people, "people"), "id=42") == expected and ("orphan", 1) in expected
