"""`why` and the walks by version, on what real Spark wrote. Each harness runs its own Spark."""

import json

import pytest

from support.spark import harness

pytestmark = pytest.mark.usefixtures("outside_programs")

# By the text of the queries: the tables in a negation, or in a comparison with an aggregate.
WHOLE = {
    2: ["nation", "partsupp", "region", "supplier"],
    4: [],
    13: [],
    15: ["lineitem"],
    16: ["supplier"],
    21: ["lineitem"],
    22: ["customer", "orders"],
}


def test_spark_gives_each_tpch_row_again_from_the_rows_that_are_named(tmp_path):
    """A third of the queries, with each kind of subquery. docs/why.md says how to run all."""
    harness("tpc", tmp_path, "tpch", "--only", *map(str, WHOLE))
    verdicts = json.loads((tmp_path / "verdicts.json").read_text())
    assert [each["verdict"] for each in verdicts] == ["right"] * len(WHOLE)
    assert {each["query"]: each["whole"] for each in verdicts} == WHOLE


def test_a_corruption_is_found_from_each_row_that_it_changed(tmp_path):
    harness("incidents", tmp_path, "--seeds", "2")
