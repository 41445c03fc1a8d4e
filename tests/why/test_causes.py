"""`rowline why --changed`, from a row's last change to its first cause."""

import re
import shlex

import pytest

from support.command import run

TOTALS = "SELECT country, sum(amount)::INT AS total FROM orders GROUP BY country"


def causes(shop, name, where, **options):
    return sorted(
        (
            x["table"],
            x["change"],
            x["version"],
            (x["before"] or x["after"] or {}).get("id"),
            x["certain"],
        )
        for x in shop.why(name, where, changed=True, **options)
    )


def spoil(shop, condition):
    shop.table("orders").delete(condition)
    shop.emit("orders")


def test_only_the_rows_that_bear_on_it_are_named(shop):
    shop.write("totals", TOTALS, ["orders"])
    spoil(shop, "id IN (1, 3)")
    shop.write("totals", TOTALS, ["orders"])
    shop.write("totals", TOTALS, ["orders"])
    assert causes(shop, "totals", "country=DE") == [("orders", "delete", "1", 1, True)]
    lines = run("why", "totals", "--where", "country=FR", "--changed", "--store", shop.store).stdout
    assert "total 70 -> 40, because 1 row of orders was deleted at version 1" in lines
    assert f"rowline revert {shop.folder / 'orders'} --from 1 --to 1" in lines


def test_a_row_that_is_gone_has_a_cause_too(shop):
    shop.write("totals", TOTALS, ["orders"])
    spoil(shop, "country = 'DE'")
    shop.write("totals", TOTALS, ["orders"])
    assert [each[3] for each in causes(shop, "totals", "country=DE")] == [1, 2]


def test_a_load_that_ran_twice_is_named(shop):
    shop.write("totals", TOTALS, ["orders"])
    shop.write("orders", "SELECT 2 AS id, 'DE' AS country, 20 AS amount", mode="append")
    shop.write("totals", TOTALS, ["orders"])
    assert causes(shop, "totals", "country=DE") == [("orders", "insert", "1", 2, True)]


def test_a_new_time_of_loading_is_no_change(shop):
    stamped = TOTALS.replace(" FROM", ", now() AS loaded_at FROM")
    shop.write("totals", stamped, ["orders"])
    spoil(shop, "id = 1")
    shop.write("totals", stamped, ["orders"])
    shop.write("totals", stamped, ["orders"])
    assert causes(shop, "totals", "country=DE") == [("orders", "delete", "1", 1, True)]


def test_a_row_that_a_negation_found_is_a_possible_cause(shop):
    query = TOTALS.replace("GROUP", "o WHERE NOT EXISTS (FROM refunds r WHERE r.id = o.id) GROUP")
    shop.write("refunds", "SELECT 9 AS id", sql=None)
    shop.write("totals", query, ["orders", "refunds"])
    shop.write("refunds", "FROM (VALUES (1), (8)) t(id)", mode="append")
    spoil(shop, "id = 3")
    shop.write("totals", query, ["orders", "refunds"])
    assert causes(shop, "totals", "country=DE") == [("refunds", "insert", "1", 1, False)]
    assert causes(shop, "totals", "country=FR") == [("orders", "delete", "1", 3, True)]


def test_a_changed_statement_is_the_first_cause(shop):
    shop.write("totals", TOTALS, ["orders"])
    shop.write("totals", TOTALS.replace("amount", "amount * 100"), ["orders"])
    [record] = shop.why("totals", "country=DE", changed=True)
    assert (record["depth"], record["firstCause"], record["after"]["total"]) == (0, True, 3000)
    assert "its statement" in record["reason"]


def test_what_cannot_be_replayed_is_a_gap_and_no_silence(shop):
    shop.write("totals", TOTALS, ["orders"], sql=None)
    spoil(shop, "id = 1")
    shop.write("totals", TOTALS, ["orders"], sql=None)
    assert causes(shop, "totals", "country=DE") == [("orders", "gap", None, None, False)]


def test_a_changed_statement_is_named_beside_the_days_load(shop):
    shop.write("totals", TOTALS, ["orders"])
    shop.load("orders", "id, country, amount", "(5, 'DE', 1)", mode="append")
    shop.write("totals", TOTALS.replace("amount", "amount * 100"), ["orders"])
    own, load = shop.why("totals", "country=DE", changed=True)
    assert own["firstCause"] and "its statement changed" in own["reason"]
    assert load["after"]["id"] == 5


def test_a_statement_that_was_only_reworded_is_no_cause(shop):
    shop.write("totals", f"/* monday */ {TOTALS}", ["orders"])
    spoil(shop, "id = 1")
    shop.write("totals", f"/* tuesday */ {TOTALS}", ["orders"])
    assert causes(shop, "totals", "country=DE") == [("orders", "delete", "1", 1, True)]


def test_a_figure_that_depends_on_the_date_still_has_causes(shop):
    query = TOTALS.replace("amount", "if(current_date > DATE '2020-01-01', amount, 0)")
    shop.write("totals", query, ["orders"])
    spoil(shop, "id = 2")
    shop.write("totals", query, ["orders"])
    assert causes(shop, "totals", "country=DE") == [("orders", "delete", "1", 2, True)]


def test_a_row_may_be_asked_for_by_its_wrong_value(shop):
    shop.write("totals", TOTALS, ["orders"])
    spoil(shop, "id = 2")
    shop.write("totals", TOTALS, ["orders"])
    assert causes(shop, "totals", "total=10") == [
        ("orders", "delete", "1", 2, True),
        ("totals", "update", "1", None, True),  # for its note that rows were paired by country
    ]


def test_a_table_that_is_emptied_and_filled_has_one_change(shop):
    shop.write("totals", TOTALS, ["orders"])
    spoil(shop, "id = 2")
    shop.run("totals", lambda x: shop.table("totals").delete(commit_properties=x), [], None)
    shop.write("totals", TOTALS, ["orders"], mode="append")
    assert causes(shop, "totals", "country=DE") == [("orders", "delete", "1", 2, True)]


@pytest.mark.parametrize("updates", [None, {"total": "coalesce(s.total, t.total)"}])
def test_a_merge_is_followed_to_what_its_sources_lost(shop, updates):
    shop.write("totals", TOTALS, ["orders"])
    spoil(shop, "id = 2")
    shop.merge("totals", "country", TOTALS, ["orders"], updates)
    assert causes(shop, "totals", "country=DE") == [("orders", "delete", "1", 2, True)]


def test_the_next_batch_in_a_staging_table_is_no_cause(shop):
    shop.write("merged", "SELECT * FROM orders", ["orders"])
    for batch in ("(7, 'US', 1)", "(2, 'DE', 999)"):
        shop.load("orders", "id, country, amount", batch)
        shop.merge("merged", "id", "SELECT * FROM orders", ["orders"])
    assert causes(shop, "merged", "id=2") == [("orders", "insert", "2", 2, True)]


def test_with_no_key_at_all_an_update_is_said_to_be_in_two_halves(shop):
    shop.load("pairs", "country, amount", "('DE', 1), ('DE', 2)")
    query = TOTALS.replace("orders", "pairs")
    shop.write("totals", query, ["pairs"])
    shop.table("pairs").update({"amount": "3"}, predicate="amount = 2")
    shop.emit("pairs")
    shop.write("totals", query, ["pairs"])
    records = shop.why("totals", "country=DE", changed=True)
    assert sorted(each["change"] for each in records) == ["delete", "insert"]
    assert "no row ids and no key" in records[0]["reason"]


def test_a_key_that_was_guessed_is_named(shop):
    shop.write("totals", TOTALS, ["orders"])
    shop.table("orders").update({"amount": "5"}, predicate="id = 1")
    shop.emit("orders")
    shop.write("totals", TOTALS, ["orders"])
    [record] = shop.why("totals", "country=DE", changed=True)
    assert record["change"] == "update" and record["reason"].endswith("paired by id")


def test_a_version_that_was_assumed_is_named(shop):
    def add(number):
        shop.write("orders", f"SELECT {number} AS id, 'FR' AS country, 1 AS amount", mode="append")

    shop.write("totals", TOTALS, ["orders"])
    racing = (lambda: (add(5), add(6)), lambda: add(7))
    shop.write("totals", TOTALS, ["orders"], racing=racing)
    own, *inserts = shop.why("totals", "country=FR", changed=True)
    assert own["depth"] == 0 and "earliest that fits" in own["reason"]
    assert [each["after"]["id"] for each in inserts] == [5, 6]


def test_each_first_cause_has_its_commands(shop):
    shop.write("totals", TOTALS, ["orders"])
    spoil(shop, "country = 'DE'")
    load = shop.load("orders", "id, country, amount", "(5, 'DE', 1)", mode="append")
    shop.write("totals", TOTALS, ["orders"])
    text = run("why", "totals", "--where", "country=DE", "--changed", "--store", shop.store).stdout
    commands = [shlex.split(each) for each in re.findall(r": +rowline (.*)", text)]
    assert "--from" in commands[1] and load in commands[3]
    assert [run(*each).returncode for each in commands] == [0] * 4


def test_a_vacuumed_change_is_unknown(shop):
    shop.write("totals", TOTALS, ["orders"])
    shop.write("totals", TOTALS, ["orders"])
    shop.table("totals").vacuum(0, dry_run=False, enforce_retention_duration=False)
    [record] = shop.why("totals", "country=DE", changed=True)
    assert record["basis"] == "unknown" and "vacuumed" in record["reason"]
