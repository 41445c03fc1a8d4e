"""The diff by key against a plain-Python model, on tables that deltalake and pyiceberg write."""

import datetime as dt
import itertools
import math
import tempfile
from decimal import Decimal
from random import Random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from hypothesis import given, settings
from hypothesis import strategies as st
from pyiceberg.catalog.sql import SqlCatalog

import rowline
from rowline.emitters.diff import by_key, in_memory
from rowline.emitters.files import cores
from rowline.emitters.files.data_files import open_data_file
from rowline.emitters.iceberg.equality import _Tuples
from rowline.emitters.protocol.change import DataFile
from rowline.emitters.storage import Storage
from support.expected import counts, difference, sizes

SCHEMA = pa.schema(
    {
        "k1": pa.int64(),
        "k2": pa.string(),
        "number": pa.float64(),
        "price": pa.decimal128(9, 2),
        "at": pa.timestamp("us", "UTC"),
        "blob": pa.binary(),
        "place": pa.struct({"city": pa.string(), "heights": pa.list_(pa.float64())}),
        "labels": pa.map_(pa.string(), pa.int64()),
    }
)
NAN = float("nan")
CHOICES = {
    "number": [None, NAN, 1.5],
    "price": [None, Decimal("1.10"), Decimal("1.11")],
    "at": [None, *(dt.datetime(2026, 1, 1, 0, 0, 0, n, dt.UTC) for n in (0, 1))],
    "blob": [None, b"", b"\x00"],
    "place": [None, *({"city": None, "heights": h} for h in (None, [], [None], [NAN], [1.0, NAN]))],
    "labels": [None, [], [("a", None)], [("a", 1), ("b", 2)], [("b", 2), ("a", 1)]],
}
KEYS = [(k1, k2) for k1 in (None, 1, 2) for k2 in (None, "a", "A", "b c")]


def comparable(value):
    if isinstance(value, dict):
        return {
            k: dict(v) if k == "labels" and v is not None else comparable(v)
            for k, v in value.items()
        }
    if isinstance(value, list):
        return [comparable(item) for item in value]
    return "NaN" if isinstance(value, float) and math.isnan(value) else value


def next_state(random, state):
    """Each row keeps its values, or has one of them drawn again."""
    result = {}
    for key in random.sample(KEYS, random.randint(1, len(KEYS))):
        row = dict(state.get(key) or {name: random.choice(each) for name, each in CHOICES.items()})
        name = random.choice(list(CHOICES))
        result[key] = row | {"k1": key[0], "k2": key[1], name: random.choice(CHOICES[name])}
    return result


def arrow(state):
    return pa.Table.from_pylist(list(state.values()), SCHEMA)


def changes(before, after):
    return sizes(difference(*({k: comparable(v) for k, v in s.items()} for s in (before, after))))


def iceberg_table(folder, schema):
    catalog = SqlCatalog("test", uri=f"sqlite:///{folder}/catalog.db", warehouse=f"file://{folder}")
    catalog.create_namespace("db")
    return catalog.create_table("db.t", schema)


@settings(max_examples=12)
@given(st.randoms(use_true_random=True), st.sampled_from([None, ["k2"]]))
def test_deltalake_overwrites(random, partition_by):
    with tempfile.TemporaryDirectory() as folder:
        state, expected = {}, []
        for _ in range(4):
            before, state = state, next_state(random, state)
            write_deltalake(folder, arrow(state), mode="overwrite", partition_by=partition_by)
            expected.append(changes(before, state))
        assert [counts(c.rows) for c in rowline.log(folder, key=["k1", "k2"])] == expected


@settings(max_examples=12)
@given(st.randoms(use_true_random=True))
def test_pyiceberg_file_swaps(random):
    """One snapshot that replaces every file, as pyiceberg's copy-on-write delete makes them."""
    from pyiceberg.io.pyarrow import _dataframe_to_data_files

    with tempfile.TemporaryDirectory() as folder:
        table, state = iceberg_table(folder, SCHEMA), next_state(random, {})
        table.append(arrow(state))
        expected = [(len(state), 0, 0)]
        for _ in range(3):
            before, state = state, next_state(random, state)
            with table.transaction() as change, change.update_snapshot().overwrite() as snapshot:
                for task in table.scan().plan_files():
                    snapshot.delete_data_file(task.file)
                for file in _dataframe_to_data_files(table.metadata, arrow(state), table.io):
                    snapshot.append_data_file(file)
            expected.append(changes(before, state))
        assert [counts(c.rows) for c in rowline.log(table.location(), key="k1,k2")] == expected


FLAT = {name: CHOICES[name] for name in ("number", "price", "at", "blob")} | {
    "k2": [None, "", "a", "A"],
    "number": [None, NAN, 0.0, -0.0, 1.5],
}


@pytest.mark.parametrize(
    "keys", [range(-20, 20), [-(2**63), -1, 0, 2**63 - 1, *range(9, 2**40, 2**35)], [None, 0, 1]]
)
@pytest.mark.parametrize("seed", range(3))
def test_one_integer_key_over_flat_columns(tmp_path, monkeypatch, keys, seed):
    """Close and far-flung keys need no DuckDB. A null key may, and gives the same answers."""
    if None not in keys:
        monkeypatch.setattr(by_key, "open_database", None)
    monkeypatch.setattr(cores, "THREAD_BYTES", 0)
    random, state, expected = Random(seed), {}, []
    schema = pa.schema(SCHEMA.field(name) for name in ("k1", *FLAT))
    for _ in range(5):
        before, state = state, {}
        for key in random.sample(list(keys), random.randint(len(keys) // 2, len(keys))):
            row = before.get(key) or {name: random.choice(each) for name, each in FLAT.items()}
            name = random.choice(list(FLAT))
            state[key] = row | {"k1": key, name: random.choice(FLAT[name])}
        rows = pa.Table.from_pylist(list(state.values()), schema)
        write_deltalake(tmp_path, rows, mode="overwrite", partition_by="price")
        expected.append(changes(before, state))
    assert [counts(c.rows) for c in rowline.log(tmp_path, key="k1")] == expected


@pytest.mark.parametrize("key", [("k1", "k2"), ("k2",), ("at", "price", "blob")])
@pytest.mark.parametrize("collides", [False, True])
def test_any_other_key_over_flat_columns(tmp_path, monkeypatch, key, collides):
    """Hashes stand in for the keys. If they collide, DuckDB's join gives the same answers."""
    if collides:
        monkeypatch.setattr(in_memory, "hash_rows", lambda x: np.arange(len(x[0]), dtype=np.uint64))
    else:
        monkeypatch.setattr(by_key, "open_database", None)
    monkeypatch.setattr(cores, "THREAD_BYTES", 0)
    random, state, expected, choices = Random(0), {}, [], FLAT | {"k1": [None, 0, 1]}
    keys = list(itertools.product(*map(choices.get, key)))
    for _ in range(5):
        before, state = state, {}
        for own in random.sample(keys, random.randint(len(keys) // 2, len(keys))):
            row = before.get(own) or {name: random.choice(each) for name, each in choices.items()}
            state[own] = row | {
                "number": random.choice(FLAT["number"]),
                **dict(zip(key, own, strict=True)),
            }
        rows = pa.Table.from_pylist(list(state.values()), pa.schema(map(SCHEMA.field, choices)))
        write_deltalake(tmp_path, rows, mode="overwrite")
        expected.append(changes(before, state))
    assert [counts(c.rows) for c in rowline.log(tmp_path, key=key)] == expected


def test_identifier_fields_are_the_key(tmp_path):
    schema = pa.schema([pa.field("id", pa.int64(), nullable=False), ("name", pa.string())])
    table = iceberg_table(tmp_path, schema)
    table.append(pa.table({"id": [1, 2, 3], "name": ["a", "b", "c"]}, schema))
    with table.update_schema() as update:
        update.set_identifier_fields("id")
    table.delete("id = 2")
    rows = list(rowline.log(table.location()))[-1].rows
    assert (rows.basis, counts(rows), rows.copied) == ("key", (0, 0, 1), 2)


def test_the_key_follows_a_rename(tmp_path):
    data = pa.table({"id": [1, 2, 3]})
    table = iceberg_table(tmp_path, data.schema)
    table.append(data)
    table.delete("id = 2")
    with table.update_schema() as update:
        update.rename_column("id", 'Order "id", new')
    _, delete, _ = rowline.log(table.location(), key='order "ID", new')
    assert (delete.rows.basis, counts(delete.rows)) == ("key", (0, 0, 1))


def test_a_parent_that_pyiceberg_expired_is_a_gap(tmp_path):
    """It clears the survivor's parent id, which then looks like the table's first snapshot."""
    data = pa.table({"id": [1, 2, 3]})
    table = iceberg_table(tmp_path, data.schema)
    table.append(data)
    first = table.current_snapshot().snapshot_id
    table.delete("id = 2")
    table.maintenance.expire_snapshots().by_id(first).commit()
    gap, survivor = rowline.log(table.location())
    assert (gap.kind, counts(survivor.rows)) == ("gap", (None, None, None))


def overwrite(path, *versions, **options):
    for columns in versions:
        write_deltalake(path, pa.table(columns), mode="overwrite", **options)
    return list(rowline.log(path, key="id"))[-1].rows


def test_an_overwrite_with_equal_values_changes_nothing(tmp_path):
    rows = overwrite(tmp_path, {"id": [1, 2], "v": [NAN, None]}, {"id": [2, 1], "v": [None, NAN]})
    assert (rows.basis, counts(rows), rows.copied) == ("key", (0, 0, 0), 2)


@pytest.mark.parametrize(
    ("before", "after"),
    [([1, 1, 2], [1, 2]), ([1, 1, 99], [1, 2]), ([1, 2], [1, 1, 2]), ([1, 2], [1, 3, 3])],
)
def test_duplicate_keys_are_reported(tmp_path, before, after):
    rows = overwrite(tmp_path, {"id": before}, {"id": after})
    assert rows.basis != "key" and "duplicate keys: 1" in rows.reason


def test_a_new_column_changes_only_the_rows_that_fill_it(tmp_path):
    versions = {"id": [1, 2]}, {"id": [1, 2], "v": [None, "x"]}
    assert counts(overwrite(tmp_path, *versions, schema_mode="overwrite")) == (0, 1, 0)


def test_deltalake_metrics_stand_in_without_a_key(tmp_path):
    write_deltalake(tmp_path, pa.table({"id": [1, 2, 3], "v": [0, 0, 0]}))
    DeltaTable(tmp_path).update({"v": "1"}, predicate="id < 3")
    DeltaTable(tmp_path).delete("id = 1")
    _, update, delete = (commit.rows for commit in rowline.log(tmp_path))
    assert (update.basis, counts(update), counts(delete)) == ("writer", (0, 2, 0), (0, 0, 1))


def test_some_rows_of_a_file_with_view_types(tmp_path):
    """deltalake's UPDATE and MERGE write such files."""
    text, blob = pa.string_view(), pa.binary_view()
    nested = pa.struct({"list": pa.list_(text), "map": pa.map_(text, blob)})
    inner = [{"list": [name], "map": [(name, b"x")]} for name in "abc"]
    columns = {"text": pa.array("abc", text), "nested": pa.array(inner, nested)}
    pq.write_table(pa.table(columns), tmp_path / "file")
    storage, file = Storage([str(tmp_path)]), DataFile(str(tmp_path / "file"))
    with open_data_file(storage, file) as reader:
        [(_, batch)] = reader.batches(list(columns), None)
    assert batch.take([2]).to_pylist() == [{"text": "c", "nested": inner[2]}]


def test_a_key_that_is_no_column_is_an_error(tmp_path):
    write_deltalake(tmp_path, pa.table({"id": [1]}))
    with pytest.raises(rowline.RowlineError, match="'idd' is not a column; the table has: id"):
        list(rowline.log(tmp_path, key="idd"))


def test_a_commit_larger_than_the_memory_limit(tmp_path, monkeypatch):
    """About 320 MB of values that do not compress, through a limit of 128 MB."""
    monkeypatch.setattr("rowline.emitters.diff.database.MEMORY_BYTES", 128_000_000)
    count = 2_000_000
    noise = np.random.default_rng(0).random((9, count))
    before = {"id": np.arange(count), **{f"v{n}": column for n, column in enumerate(noise)}}
    after = before | {"v0": np.where(before["id"] % 100 == 0, -1.0, noise[0])}
    assert counts(overwrite(tmp_path, before, after)) == (0, count // 100, 0)


_tuples = st.lists(
    st.tuples(st.none() | st.integers(0, 2), st.sampled_from([None, "", "a"])), min_size=1
)


@given(_tuples, _tuples)
def test_equality_deletes_match_null_with_null(deleted, rows):
    def columns(tuples):
        return [
            pa.array(c, t)
            for c, t in zip(zip(*tuples, strict=True), ("int64", "string"), strict=True)
        ]

    assert list(_Tuples(columns(deleted)).contain(columns(rows))) == [r in deleted for r in rows]
