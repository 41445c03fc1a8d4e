"""Dataset names, and schema changes by field id."""

import pytest

from rowline.facets.names import dataset_name
from rowline.facets.schema import Field, schema_changes


@pytest.mark.parametrize(
    ("location", "namespace", "name"),
    [
        ("/data/a b/", "file", "/data/a b"),
        ("s3a://bucket/wh/t/", "s3://bucket", "wh/t"),
        ("gs://bucket/t", "gs://bucket", "t"),
        ("abfs://c@a.dfs.core.windows.net/t", "abfss://c@a.dfs.core.windows.net", "t"),
        ("hdfs://namenode:8020/wh/t", "hdfs://namenode:8020", "/wh/t"),
    ],
)
def test_names_follow_the_openlineage_naming_rules(location, namespace, name):
    assert dataset_name(location) == (namespace, name)


def changes(before, after):
    schemas = (tuple(Field(name=n, id=i, type="long") for n, i in s) for s in (before, after))
    return [(each.change, each.column) for each in schema_changes(*schemas)]


def test_swapped_names_are_two_renames():
    assert changes([("a", 1), ("b", 2)], [("b", 1), ("a", 2)]) == [("rename", "b"), ("rename", "a")]


def test_a_name_used_again_is_another_column():
    assert changes([("a", 1)], [("a", 2)]) == [("drop", "a"), ("add", "a")]


def test_gaining_ids_and_reordering_change_no_column():
    assert changes([("a", None), ("b", None)], [("b", 2), ("a", 1)]) == []


def test_a_restore_to_before_column_mapping_renames_the_column_back():
    mapped = (Field(name="total", id=1, physical_name="amount", type="long"),)
    plain = (Field(name="amount", type="long"),)
    assert [(c.change, c.after) for c in schema_changes(mapped, plain)] == [("rename", "amount")]
    assert [(c.change, c.after) for c in schema_changes(plain, mapped)] == [("rename", "total")]
