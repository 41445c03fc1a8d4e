"""Tables with no row ids, written by deltalake and pyiceberg, whose time travel is the answer."""

import random

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

import rowline
from rowline import RowlineError
from support.audit import applied, changes, people, summary, trace


class Delta:
    def __init__(self, path, **configuration):
        self.path = str(path)
        DeltaTable.create(self.path, people().schema, configuration=configuration)

    def append(self, rows):
        write_deltalake(self.path, rows, mode="append")

    def overwrite(self, rows):
        write_deltalake(self.path, rows, mode="overwrite")

    def upsert(self, rows):
        merge = DeltaTable(self.path).merge(rows, "s.id = t.id", "s", "t")
        merge.when_matched_update_all().when_not_matched_insert_all().execute()

    def delete(self, key):
        DeltaTable(self.path).delete(f"id = {key}")

    def tidy(self, back):
        table = DeltaTable(self.path)
        table.restore(table.version() - 2) if back else table.optimize.compact()

    def versions(self):
        numbers = range(DeltaTable(self.path).version() + 1)
        return {
            str(n): DeltaTable(self.path, version=n).to_pyarrow_table(engine="datafusion")
            for n in numbers
        }


class Iceberg:
    def __init__(self, catalog):
        catalog.writer.create_namespace("db")
        self.table = catalog.writer.create_table("db.t", people().schema)
        self.path, self.append, self.overwrite = (
            "prod.db.t",
            self.table.append,
            self.table.overwrite,
        )

    def upsert(self, rows):
        self.table.upsert(rows, join_cols=["id"])

    def delete(self, key):
        self.table.delete(f"id = {key}")

    def tidy(self, back):
        pass

    def versions(self):
        ids = [each.snapshot_id for each in self.table.snapshots()]
        return {str(each): self.table.scan(snapshot_id=each).to_arrow() for each in ids}


@pytest.fixture(params=["deltalake", "pyiceberg"])
def writer(request, tmp_path):
    if request.param == "deltalake":
        return Delta(tmp_path / "t")
    return Iceberg(request.getfixturevalue("sql_catalog"))


def play(writer, seed):
    """{version: {id: row}} of a random history."""
    dice = random.Random(seed)

    def some(ids):
        return people(*((n, dice.choice(["a", "b", None]), dice.randrange(3)) for n in ids))

    writer.append(some(range(6)))
    for step in range(12):
        move = step % 6
        if move == 0:
            writer.append(some(range(20 + step, 23 + step)))
        elif move in (1, 2):
            writer.upsert(some(dice.sample(range(9), 3)))
        elif move == 3:
            writer.delete(dice.randrange(6))
        elif move == 4:
            writer.tidy(back=step > 6)
        else:
            writer.overwrite(some(dice.sample(range(9), 6)))
    return {v: {r["id"]: r for r in t.to_pylist()} for v, t in writer.versions().items()}


@pytest.mark.filterwarnings("ignore:Delete operation did not match")
def test_trace_and_changes_equal_time_travel(writer):
    versions = play(writer, seed=1)
    names = list(versions)
    for key in {key for rows in versions.values() for key in rows}:
        records, row = trace(writer.path, {"id": key}), {}
        for version, rows in versions.items():
            row = applied(row, [each for each in records if each["version"] == version])
            assert row.get(key) == rows.get(key), (key, version)
        assert all(
            "followed by the key id" in each["reason"] for each in records if each["basis"] == "key"
        )
    for a, b in [(0, len(names) - 1), (2, 5), (4, 11), (7, 8)]:
        span = {"from_": names[a + 1], "to": names[b], "key": "id"}
        start, end = versions[names[a]], versions[names[b]]
        assert applied(start, changes(writer.path, **span)) == end
        net = changes(writer.path, **span, net=True)
        differing = {key for key in start | end if start.get(key) != end.get(key)}
        assert len(net) == len(differing)
        assert applied(start, [each | {"version": "net"} for each in net]) == end


def test_net_makes_one_update_of_a_two_snapshot_upsert(sql_catalog):
    writer = Iceberg(sql_catalog)
    writer.append(people((1, "a", 1), (2, "b", 2)))
    writer.upsert(people((2, "b", 3)))
    _, first, second = writer.versions()
    span = {"from_": first, "to": second}
    assert summary(changes(writer.path, **span, key="id"), "score") == [
        ("delete", 2, None),
        ("insert", None, 3),
    ]
    [update] = changes(writer.path, **span, key="id", net=True)
    assert (summary([update], "score"), update["changed"]) == ([("update", 2, 3)], ["score"])
    assert update["version"] == second
    with pytest.raises(RowlineError, match="--key"):
        changes(writer.path, **span, net=True)


def test_deltalakes_change_feed_agrees(tmp_path):
    writer = Delta(tmp_path / "t", **{"delta.enableChangeDataFeed": "true"})
    writer.append(people((1, "a", 1), (2, "b", 2), (3, "c", 3)))
    writer.upsert(people((2, "b", 5), (4, "d", 4)))
    writer.delete(1)
    theirs = pa.table(DeltaTable(writer.path).load_cdf(0).read_all()).to_pylist()
    sides = {"insert": "after", "update_postimage": "after"}
    expected = [
        (
            str(r["_commit_version"]),
            r["_change_type"][:6],
            sides.get(r["_change_type"], "before"),
            r["id"],
            r["score"],
        )
        for r in theirs
    ]
    ours = [
        (each["version"], each["change"], side, each[side]["id"], each[side]["score"])
        for each in changes(writer.path, key="id")
        for side in ("before", "after")
        if each[side]
    ]
    assert sorted(ours) == sorted(expected) and len(ours) == 7


def test_without_a_key_a_rewrite_is_a_gap_and_never_a_guess(tmp_path):
    writer = Delta(tmp_path / "t")
    writer.append(people((1, "a", 1), (2, "a", 2)))
    writer.upsert(people((2, "a", 3)))
    records = changes(writer.path)
    assert [each["change"] for each in records] == ["insert", "insert", "gap"]
    assert "at version 2" in records[-1]["reason"] and "--key" in records[-1]["reason"]
    *inserts, gap, present = trace(writer.path, "name=a")
    assert summary([present], "id", "score") == [("present", None, (2, 3))]
    assert len(inserts) == 2 and "several rows share name" in gap["reason"]
    assert summary(trace(writer.path, "name=a", key="id")[2:], "score") == [("update", 2, 3)]
    [gap] = trace(writer.path, row_id=1)
    assert gap["change"] == "gap"


@pytest.mark.parametrize("others", ["new", None])
def test_a_filter_that_is_no_key_makes_no_insert_of_an_update(tmp_path, others):
    writer = Delta(tmp_path / "t")
    writer.append(people(*((n, others, 0) for n in range(3))))
    writer.upsert(people((1, "paid", 0)))
    writer.upsert(people((1, "shipped", 0), (2, "paid", 0)))
    writer.upsert(people((2, "paid", 1), (3, others, 0)))
    records = trace(writer.path, "name=paid")
    assert [each["change"] for each in records if each["version"] == "2"] == ["gap"]
    assert "several rows share name" in records[0]["reason"]
    assert not {"insert", "delete"} & {each["change"] for each in records}
    history = [("insert", None, others), ("update", others, "paid"), ("update", "paid", "shipped")]
    assert summary(trace(writer.path, "id=1"), "name") == history
    assert summary(trace(writer.path, "id=3"), "name") == [("insert", None, others)]


def test_a_key_that_repeats_refuses_net(tmp_path):
    writer = Delta(tmp_path / "t")
    writer.append(people((1, "a", 1)))
    writer.append(people((1, "a", 2)))
    assert len(changes(writer.path, net=True)) == 2
    with pytest.raises(RowlineError, match="not unique"):
        changes(writer.path, net=True, key="id")


def test_a_value_that_the_row_had_once_finds_its_whole_history(tmp_path):
    writer = Delta(tmp_path / "t")
    writer.append(people((1, "a", 1), (2, "b", 1)))
    for name in "xy":
        writer.upsert(people((1, name, 1)))
    history = [("insert", None, "a"), ("update", "a", "x"), ("update", "x", "y")]
    assert summary(trace(writer.path, "name=x", key="id"), "name") == history
    assert summary(trace(writer.path, ["name = 'x'", "SCORE=1"], key="id"), "name") == history
    assert trace(writer.path, ["name=x", "score=2"], key="id") == []


def test_a_commit_too_large_for_memory_gives_the_same_changes(tmp_path, monkeypatch):
    writer = Delta(tmp_path / "t")
    before = {n: {"id": n, "name": f"n{n}", "score": 0} for n in range(3000)}
    after = {n: {"id": n, "name": f"n{n}", "score": n % 3} for n in range(500, 3500)}
    writer.append(pa.Table.from_pylist(list(before.values()), people().schema))
    writer.overwrite(pa.Table.from_pylist(list(after.values()), people().schema))
    monkeypatch.setattr("rowline.rows.fold.MEMORY_BYTES", 20_000)
    for key in ("id", "name", "id,name"):
        assert applied(before, changes(writer.path, from_=2, key=key)) == after


def test_a_column_that_changes_its_type_is_two_columns(tmp_path):
    write_deltalake(tmp_path / "t", pa.table({"id": [1], "code": ["007"]}))
    retyped = pa.table({"id": [1], "code": [7]})
    write_deltalake(tmp_path / "t", retyped, mode="overwrite", schema_mode="overwrite")
    insert, update = rowline.trace(tmp_path / "t", "id=1").to_pylist()
    assert insert["after"] == {"id": 1, "code": None, "code (former)": "007"}
    assert (insert["missing"], update["after"]["code"]) == (["code"], 7)


def test_too_many_rows_are_refused(tmp_path):
    write_deltalake(tmp_path / "t", pa.table({"id": range(10_001), "same": [1] * 10_001}))
    with pytest.raises(RowlineError, match="more than 10,000 rows"):
        trace(tmp_path / "t", "same=1")
