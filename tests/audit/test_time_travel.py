"""Spark wrote the histories, and its time travel is the right answer."""

import os
import random
from itertools import combinations

import pytest

import rowline
from support import spark
from support.audit import changes, trace
from support.spark_scenarios import SCENARIOS

# Their history is not all there, or they have no plain values. Other tests take those up.
LEFT_OUT = {"delta_shallow_clone", "delta_vacuum", "iceberg_branch_and_tag", "iceberg_expired"}
LEFT_OUT |= {
    "iceberg_geometry",
    "iceberg_variant",
    "delta_schema_changes",
    "iceberg_schema_changes",
}


@pytest.fixture(scope="module")
def oracles(spark_folder):
    """ROWLINE_TEST_HISTORIES names a folder that `python -m support.spark random` has filled."""
    if folder := os.environ.get("ROWLINE_TEST_HISTORIES"):
        return list(spark.load(folder).values())
    scenarios = spark.scenarios(spark_folder)
    named = [scenarios[name] for name in sorted(SCENARIOS.keys() - LEFT_OUT)]
    lake = spark.example_lake(spark_folder)["customers"]
    return [*spark.random_histories(spark_folder).values(), *named, lake]


def timeline(oracle):
    """Our name for each of the oracle's steps, with the step."""
    versions = [c.version for c in rowline.log(oracle["path"]) if "schema." not in c.version]
    return list(zip(versions, oracle["steps"], strict=True))


def values(row):
    """By place, which a rename keeps."""
    return list(row.values())


def replayed(records, steps):
    """Each of the oracle's steps, with the traced rows that then exist as (row id, values)."""
    assert all(each["change"] != "gap" for each in records), records
    rows = {}
    for version, step in steps:
        for each in (each for each in records if each["version"] == version):
            was = rows.pop(each["row"], (None, None))[1]
            assert was == (each["before"] and values(each["before"])), (version, each)
            if each["after"]:
                rows[each["row"]] = each["rowId"], values(each["after"])
        yield step, list(rows.values())


def check(oracle, steps, keys):
    records = trace(oracle["path"], [f"id={key}" for key in keys], key="id")
    for step, rows in replayed(records, steps):
        theirs = [row for row in step["rows"] if row[2]["id"] in keys]
        where = f"{oracle['path']} at {step['version']}, ids {keys}"
        assert sorted(row for _, row in rows) == [values(row[2]) for row in theirs], where
    for each in records:
        # Spark's row version says that the commit wrote the row, also with equal values.
        step = dict(steps)[each["version"]]
        if each["after"] and each["basis"] == "row-id":
            assert [r[0] for r in step["rows"] if r[2]["id"] == each["after"]["id"]] == [
                each["rowId"]
            ]
    return records


def all_keys(oracle):
    return sorted({row[2]["id"] for step in oracle["steps"] for row in step["rows"]})


def test_trace_equals_time_travel_at_every_version_for_every_row(oracles):
    kinds = set()
    for oracle in oracles:
        records = check(oracle, timeline(oracle), all_keys(oracle))
        kinds |= {(each["change"], each["basis"], each["changed"] == []) for each in records}
    assert kinds >= {("update", "row-id", True), ("update", "key", False), ("delete", "key", False)}


def test_one_row_alone_has_the_same_life(oracles):
    """Only then do statistics and id ranges rule files out."""
    every = os.environ.get("ROWLINE_TEST_HISTORIES")
    for oracle in oracles:
        steps, keys = timeline(oracle), all_keys(oracle)
        for key in keys if every else random.Random(0).sample(keys, min(len(keys), 4)):
            check(oracle, steps, [key])


def test_a_row_id_leads_to_its_row_also_from_before_the_row_had_it(oracles):
    earlier = 0
    for oracle in oracles:
        steps = timeline(oracle)
        ids = sorted({row[0] for step in oracle["steps"] for row in step["rows"]} - {None})
        for row_id in random.Random(0).sample(ids, min(len(ids), 4)):
            records = trace(oracle["path"], row_id=row_id, key="id")
            earlier += records[0]["rowId"] is None
            for step, rows in replayed(records, steps):
                for theirs in (row for row in step["rows"] if row[0] == row_id):
                    assert values(theirs[2]) in [row for _, row in rows], (oracle["path"], row_id)
            # Dropping Delta's row tracking lets one id be handed out twice.
            holders = {
                r[2]["id"] for step in oracle["steps"] for r in step["rows"] if r[0] == row_id
            }
            assert {(each["after"] or each["before"])["id"] for each in records} == holders
    assert earlier


@pytest.mark.parametrize("net", [False, True])
def test_applying_the_changes_to_one_version_gives_another(oracles, net):
    for oracle in oracles:
        steps = [(None, {"rows": []}), *timeline(oracle)]
        ranges = list(combinations(range(len(steps)), 2))
        for a, b in [(0, len(steps) - 1), *random.Random(0).sample(ranges, min(len(ranges), 3))]:
            span = {"from_": steps[a + 1][0], "to": steps[b][0]}
            records = changes(oracle["path"], **span, key="id", net=net)
            start, end = ({r[2]["id"]: values(r[2]) for r in steps[n][1]["rows"]} for n in (a, b))
            rows, where = dict(start), (oracle["path"], span)
            for version in [None] if net else dict.fromkeys(each["version"] for each in records):
                own = [each for each in records if net or each["version"] == version]
                for before in filter(None, (each["before"] for each in own)):
                    assert rows.pop(before["id"]) == values(before), where
                for after in filter(None, (each["after"] for each in own)):
                    assert after["id"] not in rows, where
                    rows[after["id"]] = values(after)
            assert rows == end, where
            assert not any(
                each["change"] == "gap"
                or (net and not each["changed"] and each["change"] == "update")
                for each in records
            )


@pytest.mark.parametrize("format", ["delta", "iceberg"])
def test_fields_are_followed_through_renames_drops_and_wider_types(spark_folder, format):
    oracle = spark.scenarios(spark_folder)[f"{format}_schema_changes"]
    last = {row[2]["id"]: row[2] for row in oracle["steps"][-1]["rows"]}
    first = {row[2]["id"]: row[2] for step in reversed(oracle["steps"]) for row in step["rows"]}
    for key, row in last.items():
        born, *_, newest = 2 * trace(oracle["path"], {"id": key})
        assert born["after"]["place"]["town"] == first[key]["place"].get(
            "city", row["place"]["town"]
        )
        assert born["after"]["place"]["zip"] == first[key]["place"].get("zip")
        newest["after"]["place"].pop("zip")
        assert newest["after"] == row
    by_former_name = trace(oracle["path"], "place.city=Oslo")
    assert by_former_name and by_former_name == trace(oracle["path"], "PLACE.town=Oslo")
