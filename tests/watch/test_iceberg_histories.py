"""Iceberg histories whose metadata misleads, as `rowline log` and the watcher tell them."""

import shutil
from pathlib import Path

import pytest
from pyiceberg.table.update import RemoveSnapshotRefUpdate

import rowline
from support.command import LAKE, lines
from support.expected import counts
from support.spark_shell import use_hadoop_catalog
from support.watching import Watch, rows


@pytest.fixture
def create(sql_catalog):
    sql_catalog.writer.create_namespace("sales")

    def create(*ids, **properties):
        table = sql_catalog.writer.create_table("sales.a", rows(1).schema, properties=properties)
        table.append(rows(*ids))
        return table

    return create


def expire(table, snapshot):
    table.maintenance.expire_snapshots().by_id(snapshot.snapshot_id).commit()


def test_the_first_v2_snapshot_after_an_expired_v1_one_is_no_full_insert(create):
    """It has sequence number 1 and, after pyiceberg's expiry, no parent."""
    table = create(*range(100), **{"format-version": "1"})
    table.transaction().upgrade_table_version(2).commit_transaction()
    table.append(rows(1, 2))
    expire(table, table.snapshots()[0])
    assert [(c.kind, c.rows.inserted) for c in rowline.log("prod.sales.a")] == [
        ("gap", None),
        ("data", 2),
    ]


def test_a_table_that_loses_its_main_branch_is_emptied(tmp_path, sql_catalog, create):
    watch, table = Watch(tmp_path, "prod"), create(1, 2, 3)
    sql_catalog.writer.commit_table(table, (), (RemoveSnapshotRefUpdate(ref_name="main"),))
    assert watch.once() == {"a": [3, 0]}
    table.refresh().append(rows(1, 2))
    assert watch.once() == {"a": [2]}
    assert [counts(c.rows) for c in rowline.log("prod.sales.a")] == [
        (3, 0, 0),
        (0, 0, 3),
        (2, 0, 0),
    ]
    assert watch.events == lines("emit", "prod.sales.a")


def test_sparks_replace_table_without_data_deletes_every_row(tmp_path, spark_sql):
    use_hadoop_catalog(spark_sql, tmp_path)
    using = "USING iceberg TBLPROPERTIES ('format-version' = '3')"
    spark_sql(f"CREATE TABLE t {using} AS SELECT id FROM range(3)")
    spark_sql(f"REPLACE TABLE t (id BIGINT) {using}")
    assert [counts(c.rows) for c in rowline.log(tmp_path / "t")] == [(3, 0, 0), (0, 0, 3)]
    spark_sql("INSERT INTO t VALUES (7)")
    assert [counts(c.rows) for c in rowline.log(tmp_path / "t")] == [
        (3, 0, 0),
        (0, 0, 3),
        (1, 0, 0),
    ]


def test_a_schema_change_after_an_expired_rollback(create):
    """The snapshot log then names one snapshot twice in a row."""
    table = create(1)
    table.append(rows(2))
    first, second = table.snapshots()
    table.manage_snapshots().rollback_to_snapshot(first.snapshot_id).commit()
    expire(table, second)
    with table.update_schema() as update:
        update.rename_column("id", "key")
    assert [c.change for c in list(rowline.log("prod.sales.a"))[-1].schema_changes] == ["rename"]


def test_no_gap_where_only_the_cursors_own_snapshot_expired(tmp_path, create):
    watch, table = Watch(tmp_path, "prod"), create(1)
    watch.once()
    table.append(rows(1, 2))
    expire(table, table.snapshots()[0])
    assert watch.once() == {"a": [2]}


def test_metadata_in_another_folder_is_no_drop(tmp_path, sql_catalog, create):
    watch, table = Watch(tmp_path, "prod", allow_root=[sql_catalog.warehouse]), create(1)
    watch.once()
    folder = {"write.metadata.path": f"{table.location()}/elsewhere"}
    table.transaction().set_properties(folder).commit_transaction()
    table.append(rows(1, 2))
    assert watch.once() == {"a": [2]}
    assert watch.once() == {} and not watch.problems


def test_by_path_a_new_table_among_the_files_of_a_dropped_one(tmp_path, sql_catalog, create):
    old = create(1)
    for _ in range(3):
        old.append(rows(1))
    watch = Watch(tmp_path, old.location())
    with watch.running():
        watch.wait_for("a", 4)
        sql_catalog.writer.drop_table("sales.a")
        new = create(1, 2)
        watch.wait_for("a", 6)
        new.append(rows(1, 2, 3))
        assert watch.wait_for("a", 7) == [1, 1, 1, 1, "DROP", 2, 3]
    assert [c.rows.inserted for c in rowline.log(new.location())] == [2, 3]


def test_by_path_a_hadoop_table_that_is_registered_in_a_catalog(tmp_path, sql_catalog, create):
    """Its files count from 0 again."""
    table = create(1)
    folder = Path(table.location().removeprefix("file://"), "metadata")
    for number, file in enumerate(sorted(folder.glob("*.json")), 4):
        newest = file.rename(folder / f"v{number}.metadata.json")
    watch = Watch(tmp_path, table.location())
    assert watch.once() == {"a": [1]}
    sql_catalog.writer.register_table("sales.b", str(newest)).append(rows(1, 2))
    assert watch.once() == {"a": [2]}


def test_by_path_files_that_are_numbered_by_the_clock(tmp_path, s3):
    path = shutil.copytree(LAKE / "orders", tmp_path / "a", ignore=shutil.ignore_patterns("v*"))
    watch = Watch(tmp_path / "state", s3.upload(path, "a"))

    def publish(number):
        data = (LAKE / f"orders/metadata/v{number}.metadata.json").read_bytes()
        s3.put(f"a/metadata/v{1749025517 + 1000 * number}.metadata.json", data)

    publish(2)
    with watch.running():
        watch.wait_for("a", 1)
        publish(3)
        assert watch.wait_for("a", 2) == [20, 16]


def test_by_path_the_commit_that_beat_a_failed_one_is_not_lost(tmp_path, create):
    """The failed commit's file shows first, though the other snapshot is the older one."""
    table = create(1)
    base = table.metadata_location
    table.append(rows(1, 2))
    winner = Path(table.metadata_location.removeprefix("file://"))
    hidden = winner.rename(tmp_path / "hidden")
    loser = table.catalog.register_table("sales.loser", base)
    loser.append(rows(*range(99)))
    watch = Watch(tmp_path, table.location())
    assert watch.once() == {"a": [1, 99]}
    hidden.rename(winner)
    table.append(rows(1, 2, 3))
    assert watch.once() == {"a": ["gap", 2, 3]}
