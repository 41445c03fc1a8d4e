"""Watching the tables of an Iceberg catalog, which pyiceberg writes."""

import shutil

import pytest

import rowline
from support.command import completed, facets, lines
from support.schemas import validate
from support.watching import Watch, append, rows


@pytest.fixture(params=["sql_catalog", "rest_catalog"])
def catalog(request):
    configured = request.getfixturevalue(request.param)
    for namespace in ("sales", "archive"):
        configured.writer.create_namespace(namespace)
    return configured


def create(catalog, name, *ids):
    table = catalog.writer.create_table(name, rows(1).schema)
    table.append(rows(*ids))
    return table


def names(event):
    return [each["name"] for each in facets(event)["symlinks"]["identifiers"]]


def test_the_events_are_those_of_emit_by_name(tmp_path, catalog):
    watch, table = Watch(tmp_path, "prod"), create(catalog, "sales.a", 1)
    with watch.running():
        watch.wait_for("a", 1)
        first = table.current_snapshot().snapshot_id
        table.append(rows(2, 3))
        watch.wait_for("a", 2)
        with table.update_schema() as update:
            update.rename_column("id", "key")
        watch.wait_for("a", 3)
        table.manage_snapshots().rollback_to_snapshot(first).commit()
        watch.wait_for("a", 4)
    assert watch.events == lines("emit", "prod.sales.a")
    kinds = [facets(event)["rowline_snapshot"]["kind"] for event in completed(watch.events)]
    assert kinds == ["data", "data", "metadata", "rollback"]
    assert facets(watch.events[-1])["rowline_rowLineage"]["deleted"] == 2
    assert names(watch.events[0]) == ["sales.a"]


def test_a_metadata_file_that_the_catalog_never_took_is_no_commit(tmp_path, sql_catalog):
    sql_catalog.writer.create_namespace("sales")
    table = create(sql_catalog, "sales.a", 1)
    shutil.copy(sql_catalog.database, tmp_path / "before.db")
    table.append(rows(2, 3))
    sql_catalog.close()
    shutil.copy(tmp_path / "before.db", sql_catalog.database)
    assert len(list(rowline.log(table.location()))) == 2
    assert Watch(tmp_path, "prod").once() == {"a": [1]}


@pytest.mark.parametrize(("new_name", "later"), [("sales.b", [2]), ("archive.b", [])])
def test_a_rename_keeps_the_cursor(tmp_path, catalog, new_name, later):
    """Also out of the watched namespace, which is no drop."""
    watch = Watch(tmp_path, "prod.sales")
    create(catalog, "sales.a", 1)
    watch.once()
    catalog.writer.rename_table("sales.a", new_name).append(rows(2, 3))
    assert watch.once() == {"a": ["RENAME", *later]}
    rename = completed(watch.events)[1]
    validate(rename)
    assert facets(rename)["lifecycleStateChange"]["previousIdentifier"]["name"] == "sales.a"
    assert names(rename) == [new_name] and "schema" in facets(rename)
    assert watch.once() == {} and not watch.problems


def test_swapped_names_are_two_renames(tmp_path, catalog):
    watch = Watch(tmp_path, "prod")
    create(catalog, "sales.a", 1)
    create(catalog, "sales.b", 1, 2)
    watch.once()
    for old, new in ("at", "ba", "tb"):
        catalog.writer.rename_table(f"sales.{old}", f"sales.{new}")
    assert watch.once() == {"a": ["RENAME"], "b": ["RENAME"]}


def test_a_new_table_under_a_renamed_ones_name_shares_its_folder(tmp_path, catalog):
    watch = Watch(tmp_path, "prod")
    create(catalog, "sales.a", 1)
    watch.once()
    catalog.writer.rename_table("sales.a", "sales.old")
    create(catalog, "sales.a", 1, 2, 3)
    assert watch.once() == {"a": ["RENAME", 3]}
    catalog.writer.load_table("sales.old").append(rows(1, 2))
    assert watch.once() == {"a": [2]} and names(watch.events[-1]) == ["sales.old"]


def test_drop_and_recreate(tmp_path, catalog):
    """The files stay, so only the catalog can tell."""
    watch = Watch(tmp_path, "prod")
    create(catalog, "sales.a", 1)
    create(catalog, "sales.b", 1)
    watch.once()
    catalog.writer.drop_table("sales.a")
    catalog.writer.drop_table("sales.b")
    create(catalog, "sales.a", 1, 2)
    assert watch.once() == {"a": ["DROP", 2], "b": ["DROP"]}
    assert watch.once() == {}


@pytest.mark.parametrize("status", [403, 404, 500])
def test_a_failing_catalog_drops_nothing(tmp_path, rest_catalog, status):
    rest_catalog.writer.create_namespace("sales")
    watch = Watch(tmp_path, "prod")
    create(rest_catalog, "sales.a", 1)
    watch.once()
    with rest_catalog.proxy.failing(status, lambda request: "namespaces" in request.path):
        assert watch.once() == {} and watch.problems


@pytest.mark.parametrize(("expired", "steps"), [(1, [2, 3]), (2, ["gap", 3])])
def test_expiry_behind_the_cursor(tmp_path, rest_catalog, expired, steps):
    """A gap is told only if a snapshot was missed."""
    rest_catalog.writer.create_namespace("sales")
    watch, table = Watch(tmp_path, "prod"), create(rest_catalog, "sales.a", 1)
    watch.once()
    table.append(rows(1, 2))
    table.append(rows(1, 2, 3))
    doomed = [snapshot.snapshot_id for snapshot in table.snapshots()[:expired]]
    table.maintenance.expire_snapshots().by_ids(doomed).commit()
    assert watch.once() == {"a": steps}


def test_a_cursor_that_was_rolled_back_and_expired_gives_a_gap(tmp_path, rest_catalog):
    rest_catalog.writer.create_namespace("sales")
    watch, table = Watch(tmp_path, "prod"), create(rest_catalog, "sales.a", 1)
    table.append(rows(1, 2))
    watch.once()
    first, second = (snapshot.snapshot_id for snapshot in table.snapshots())
    table.manage_snapshots().rollback_to_snapshot(first).commit()
    table.maintenance.expire_snapshots().by_id(second).commit()
    assert watch.once() == {"a": ["gap"]}
    table.append(rows(1, 2, 3))
    assert watch.once() == {"a": [3]}


def test_delta_tables_by_their_names_in_unity_catalog(tmp_path, unity):
    append(tmp_path / "a", 1)
    unity.add("sales.a", f"file://{tmp_path}/a")
    watch = Watch(tmp_path / "state", "unity:main.sales")
    assert watch.once() == {"a": [1]} and names(watch.events[0]) == ["main.sales.a"]
    unity.tables.clear()
    unity.add("sales.b", f"file://{tmp_path}/a")
    append(tmp_path / "a", 1, 2)
    assert watch.once() == {"a": ["RENAME", 2]}
    unity.tables.clear()
    assert watch.once() == {"a": ["DROP"]}
