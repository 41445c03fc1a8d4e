"""Iceberg tables as writers other than Spark leave them."""

import datetime as dt
import json
import re
import shutil
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.transforms import DayTransform
from pyiceberg.types import StringType

import rowline
from rowline.emitters.iceberg import locate
from support.audit import changes, people, summary, trace
from support.command import run
from support.expected import counts
from support.iceberg_edits import (
    avro_field,
    create_table,
    delete_by_equality,
    edit_avro,
    edit_metadata,
    list_as_deletes,
    local,
    newest_manifest,
)
from support.watching import Watch

ADA, BOB, CAT = (1, "Ada", 10), (2, "Bob", 20), (3, "Cat", 30)


def logged(table, **options):
    return [counts(commit.rows) for commit in rowline.log(table, **options) if commit.files]


@pytest.fixture
def table(tmp_path):
    table = create_table(tmp_path, people().schema)
    table.append(people(ADA, BOB, CAT))
    return table


@pytest.mark.parametrize("codec", ["snappy", "zstandard", "bzip2", "xz", "null"])
def test_every_avro_codec_is_read(table, codec):
    edit_avro(newest_manifest(table), codec=codec)
    edit_avro(table.current_snapshot().manifest_list, codec=codec)
    assert logged(table.location()) == [(3, 0, 0)]


def test_a_parent_of_minus_one_is_no_gap(table):
    edit_metadata(table, lambda m: m["snapshots"][0].update({"parent-snapshot-id": -1}))
    assert "gap" not in [commit.kind for commit in rowline.log(table.location())]
    assert logged(table.location()) == [(3, 0, 0)]


def test_a_day_partition_is_the_same_as_an_avro_date_and_as_an_int(tmp_path):
    days = pa.table({"id": [1, 2], "day": [dt.date(2026, 3, 1)] * 2})
    table = create_table(tmp_path, days.schema)
    with table.update_spec() as spec:
        spec.add_field("day", DayTransform(), "by_day")
    table.append(days)

    def typed(kind):
        return lambda s: avro_field(s, "data_file", "partition", "by_day").update(
            type=["null", kind]
        )

    def as_number(record):
        record["data_file"]["partition"]["by_day"] = 20513

    edit_avro(newest_manifest(table), as_number, typed({"type": "int", "logicalType": "date"}))
    delete_by_equality(table, days.slice(1), ["id"], as_number, typed("int"))
    assert logged(table.location()) == [(2, 0, 0), (0, 0, 1)]


@pytest.mark.parametrize(("day", "shown"), [(-719_528, "0000-01-01"), (2_932_897, "10000-01-01")])
def test_a_partition_of_any_year_stands_in_for_a_column_that_the_file_lacks(tmp_path, day, shown):
    days = pa.table({"id": [1], "day": [dt.date(2026, 3, 1)]})
    table = create_table(tmp_path, days.schema)
    with table.update_spec() as spec:
        spec.add_identity("day")
    table.append(days)
    edit_avro(newest_manifest(table), lambda e: e["data_file"]["partition"].update(day=day))
    assert changes(table.location())[0]["after"]["day"] == dt.date(2026, 3, 1)
    [file] = local(table.location()).glob("data/*/*.parquet")
    pq.write_table(pq.ParquetFile(file).read(["id"]), file)
    assert f'"day":"{shown}"' in run("changes", table.location(), "--format", "jsonl").stdout


@pytest.mark.parametrize("list_agrees", [False, True])
def test_the_footer_settles_row_counts_that_contradict_each_other(table, list_agrees):
    edit_avro(newest_manifest(table), lambda entry: entry["data_file"].update(record_count=7))
    if list_agrees:
        edit_avro(table.current_snapshot().manifest_list, lambda m: m.update(added_rows_count=7))
    assert logged(table.location()) == [(3, 0, 0)]
    shutil.rmtree(local(table.location()) / "data")
    assert logged(table.location()) == [(None, 0, 0)]


def test_a_manifest_may_hold_more_files_than_its_list_says_but_not_fewer(table):
    listing = table.current_snapshot().manifest_list
    edit_avro(listing, lambda manifest: manifest.update(added_files_count=0))
    assert logged(table.location()) == [(3, 0, 0)]
    edit_avro(listing, lambda manifest: manifest.update(added_files_count=2))
    with pytest.raises(rowline.RowlineError, match="damaged"):
        logged(table.location())


def test_an_encrypted_table_is_unsupported_and_not_damaged(table):
    local(newest_manifest(table)).write_bytes(b"AGS1" + bytes(200))
    assert "encrypted" in list(rowline.log(table.location()))[-1].rows.reason


def test_an_upsert_is_matched_by_its_own_columns_before_the_identifier_fields(tmp_path):
    schema = people().schema
    schema = schema.set(0, schema.field("id").with_nullable(False))
    table = create_table(tmp_path, schema)
    with table.update_schema() as update:
        update.set_identifier_fields("id")
    table.append(people(ADA, BOB).cast(schema))
    deletes = delete_by_equality(table, people(ADA).cast(schema), ["name"])
    table.append(people((7, "Ada", 10)).cast(schema))

    def as_one_snapshot(metadata):
        first, _, upsert = metadata["snapshots"]
        upsert |= {
            "parent-snapshot-id": first["snapshot-id"],
            "summary": {"operation": "overwrite"},
        }
        metadata |= {"snapshots": [first, upsert], "metadata-log": []}
        del metadata["snapshot-log"][1]
        edit_avro(deletes, lambda entry: entry.update(snapshot_id=upsert["snapshot-id"]))

    list_as_deletes(table, deletes)
    edit_metadata(table, as_one_snapshot)
    assert logged(table.location())[-1] == (0, 1, 0)
    assert summary(changes(table.location()), "id")[-1] == ("update", 1, 7)


def test_an_old_commit_is_read_with_the_name_mapping_of_its_time(tmp_path):
    table = create_table(tmp_path, people().schema)
    file = local(table.location()) / "imported.parquet"
    pq.write_table(people(ADA), file)
    table.add_files([str(file)])
    with table.update_schema() as schema:
        schema.delete_column("name")
    with table.update_schema() as schema:
        schema.add_column("name", StringType())
    table.append(people(BOB))
    found = summary(changes(table.location()), "name (former)", "name")
    assert found == [("insert", None, ("Ada", "?")), ("insert", None, ("?", "Bob"))]


def test_metadata_may_lie_in_a_folder_of_its_own_within_the_table(table, tmp_path):
    """As Databricks keeps a managed table."""
    root = local(table.location())

    def moved(path):
        return path.replace("/t/metadata/", "/t/_iceberg/metadata/")

    edit_avro(
        table.current_snapshot().manifest_list,
        lambda manifest: manifest.update(manifest_path=moved(manifest["manifest_path"])),
    )
    edit_metadata(
        table,
        lambda m: m["snapshots"][0].update(
            {"manifest-list": moved(m["snapshots"][0]["manifest-list"])}
        ),
    )
    shutil.move(root / "metadata", root / "_iceberg" / "metadata")
    for given in (root, root / "_iceberg", local(moved(table.metadata_location))):
        assert {commit.location for commit in rowline.log(given)} == {str(root)}
        assert [each["after"]["name"] for each in changes(given)] == ["Ada", "Bob", "Cat"]
    assert Watch(tmp_path / "state", root.parent).once()["t"][-1] == 3


def test_a_decimal_may_claim_more_digits_than_its_bytes_hold(tmp_path):
    """DuckDB writes such a manifest once a partition column has been widened."""
    prices = pa.table({"price": pa.array([Decimal("1.25")], pa.decimal128(18, 2))})
    table = create_table(tmp_path, prices.schema)
    with table.update_spec() as spec:
        spec.add_identity("price")
    table.append(prices)
    manifest = local(newest_manifest(table))
    edited, count = re.subn(rb'("precision": ?)18', rb"\g<1>19", manifest.read_bytes())
    assert count
    manifest.write_bytes(edited)
    [file] = local(table.location()).glob("data/*/*.parquet")
    pq.write_table(pa.table({"other": [1]}), file)
    assert changes(table.location())[0]["after"] == {"price": Decimal("1.25")}


def test_evidence_that_was_kept_under_the_nested_folder_still_opens(table, tmp_path, monkeypatch):
    root, state = local(table.location()), tmp_path / "state"
    nested = shutil.move(shutil.copytree(root, tmp_path / "copy"), root / "_iceberg")
    with monkeypatch.context() as first_release:
        first_release.setattr(locate, "NESTED", "no such folder")
        Watch(state, nested, capture=["*=*"]).once()
    table.append(people((4, "Dee", 40)))
    Watch(state, root, capture=["*=*"]).once()
    assert [each["after"]["name"] for each in changes(nested, state=state)] == ["Ada", "Bob", "Cat"]
    assert "erase there as well" in run("erase", root, "--where", "id=1", "--state", state).stderr
    assert "of 1 captured" in run("erase", nested, "--where", "id=1", "--state", state).stderr


def test_a_delete_by_other_columns_does_not_change_the_key_of_a_trace(tmp_path):
    table = create_table(tmp_path, people().schema)
    table.append(people(ADA, (2, "Ada", 20)))
    delete_by_equality(table, people(ADA), ["name"])
    assert summary(trace(table.location(), {"id": 1}), "id") == [
        ("insert", None, 1),
        ("delete", 1, None),
    ]


def test_a_fixed_partition_value_may_have_a_length_before_it(tmp_path):
    """As Iceberg's Java library writes it."""
    codes = pa.table({"code": pa.array([b"abc"], pa.binary(3))})
    table = create_table(tmp_path, codes.schema)
    with table.update_spec() as spec:
        spec.add_identity("code")
    table.append(codes)
    fixed = b'{"type":"fixed","name":"fixed_3","size":3}'
    placeholder = {"type": "bytes", "doc": "." * (len(fixed) - 28)}
    manifest = local(newest_manifest(table))

    def as_bytes(schema):
        avro_field(schema, "data_file", "partition", "code").update(type=["null", placeholder])

    edit_avro(str(manifest), schema=as_bytes)
    written, data = json.dumps(placeholder).encode(), manifest.read_bytes()
    assert len(written) == len(fixed) and written in data
    manifest.write_bytes(data.replace(written, fixed))
    assert [each["after"] for each in changes(table.location())] == [{"code": b"abc"}]
