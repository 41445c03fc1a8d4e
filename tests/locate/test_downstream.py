"""`locate --downstream`."""

import random

import pytest
from deltalake import DeltaTable

import rowline
from support import lineage
from support.locating import ADA, located
from support.shop import Shop

PEOPLE = (
    f"(41, 'aaron@example.org', 'Oslo'), (42, '{ADA}', 'Oslo'), (43, 'zoe@example.org', 'Rome')"
)


class NamedShop(Shop):
    def dataset(self, name, **facets):
        """With the name by which its SQL knows it, so that column lineage can be parsed."""
        names = {"identifiers": [{"namespace": "shop", "name": name, "type": "TABLE"}]}
        return super().dataset(name, symlinks=names, **facets)


@pytest.fixture
def shop(tmp_path):
    shop = NamedShop(tmp_path)
    tags = {"tags": [{"key": "pii", "value": "true", "field": name} for name in ("email", "city")]}
    shop.load("people", "id, email, city", PEOPLE, facets={"tags": tags})
    return shop


def found(shop, where="id=42", **options):
    records = located(shop.folder / "people", where, store=shop.store, downstream=True, **options)
    return {
        (x["table"].rpartition("/")[2], x["place"]): x
        for x in records
        if x["place"] in ("live", "unreadable")
    }


def test_a_person_is_followed_by_other_names_and_by_their_own_tagged_values(shop):
    shop.write("orders", "SELECT CAST(id AS TEXT) AS buyer, 5 AS total FROM people", ["people"])
    shop.write("totals", "SELECT buyer AS who, sum(total) AS n FROM orders GROUP BY 1", ["orders"])
    shop.write("letters", "SELECT email AS recipient FROM people", ["people"])
    shop.write("count", "SELECT count(*) AS n FROM people WHERE id > 1", ["people"])
    records = found(shop)
    assert set(records) == {(name, "live") for name in ("people", "orders", "totals", "letters")}
    assert f"WHERE `recipient` = '{ADA}'" in records["letters", "live"]["remedy"]
    assert len(located(shop.folder / "people", "id=42", store=shop.store)) == 1


def test_a_value_that_others_have_too_deletes_nobody(shop):
    shop.write("cities", "SELECT city FROM people", ["people"])
    assert "this person's alone" in found(shop)["cities", "unreadable"]["reason"]
    assert ("cities", "live") not in found(shop) and ("cities", "live") in found(shop, "id=43")


def test_a_value_that_another_once_had_deletes_only_the_person(shop):
    shop.write("orders", "SELECT id AS buyer, city FROM people", ["people"])
    shop.table("people").update({"city": "'Bern'"}, predicate="id = 41")
    DeltaTable(shop.folder / "people").vacuum(0, dry_run=False, enforce_retention_duration=False)
    sure, unsure = (x for x in found(shop)["orders", "live"]["remedy"].split("\n") if "DELETE" in x)
    assert sure.endswith("WHERE `buyer` = 42;")
    assert unsure.startswith("-- Check") and unsure.endswith("WHERE `city` = 'Oslo';")


def test_a_computed_column_is_listed_with_all_that_it_feeds(shop):
    shop.write("hashes", "SELECT md5(email) AS hash, id + 1 AS next FROM people", ["people"])
    shop.write("copy", "SELECT hash AS digest FROM hashes", ["hashes"])
    shop.write("lower", "SELECT lower(email) AS address FROM people", ["people"])
    unreadable = {(name, "unreadable") for name in ("hashes", "copy", "lower")}
    assert set(found(shop)) == unreadable | {("people", "live"), ("lower", "live")}


def test_what_cannot_be_searched_is_listed_with_its_owners_and_followed_through(shop):
    def link(source, target, label, **facets):
        identity = {"type": "DIRECT", "subtype": "IDENTITY"}
        fields = {"id": {"inputFields": [source | {"field": "id", "transformations": [identity]}]}}
        target = target | {"facets": facets | {"columnLineage": {"fields": fields}}}
        return lineage.event("COMPLETE", 1, label, label, [source], [target])

    shop.load("export", "id", "(42), (50)")
    warehouse, owners = lineage.name("snowflake://a#CRM.CUSTOMERS"), {"owners": [{"name": "crm"}]}
    model = lineage.table("mlflow#churn", datasetType={"datasetType": "MODEL"})
    events = [
        link(shop.dataset("people"), warehouse, "load", ownership=owners),
        link(warehouse, shop.dataset("export"), "unload"),
        lineage.event("COMPLETE", 1, "train", "train", [shop.dataset("people")], [model]),
    ]
    rowline.send(events, shop.store)
    records = found(shop)
    assert records["CRM.CUSTOMERS", "unreadable"]["owners"] == ["crm"]
    assert "no column lineage" in records["churn", "unreadable"]["reason"]
    assert records["export", "live"]["rows"] == 1


def test_once_the_rows_are_gone_a_table_with_only_a_tagged_value_is_no_silence(shop):
    shop.write("letters", "SELECT email AS recipient FROM people", ["people"])
    shop.table("people").delete("id = 42")
    assert ("letters", "live") in found(shop)  # by the old version's file
    DeltaTable(shop.folder / "people").vacuum(0, dry_run=False, enforce_retention_duration=False)
    assert set(found(shop)) == {("letters", "unreadable")}


def test_a_column_with_another_source_gets_a_warning(shop):
    shop.load("suppliers", "id", "(42)")
    union = "SELECT id FROM people UNION ALL SELECT id FROM suppliers"
    shop.write("parties", union, ["people", "suppliers"])
    assert "also filled from" in found(shop)["parties", "live"]["remedy"]


def test_without_lineage_it_refuses(people):
    with pytest.raises(rowline.RowlineError, match="needs lineage"):
        located(people, "id=42", downstream=True)


@pytest.mark.parametrize("seed", range(4))
def test_in_a_random_pipeline_each_table_with_the_persons_values_is_named(shop, seed):
    """A table has them if it differs from its twin, in which they have other values."""
    draw, columns = random.Random(seed), {"people": ["id", "email"]}
    twin = Shop(shop.folder / "twin").database
    others = PEOPLE.replace("42", "44").replace("ada", "eve")
    twin.execute(f"CREATE TABLE people AS FROM (VALUES {others}) t(id, email, city)")
    forms = ["{}", "{}", "{}", "CAST({} AS TEXT)", "md5({}::TEXT)", "hash({}) // 8 % 99999999", "7"]
    for name in (f"t{n}" for n in range(6)):
        source = draw.choice(list(columns))
        items = [draw.choice(forms).format(draw.choice(columns[source])) for _ in range(2)]
        query = f"SELECT ({items[0]})::TEXT AS a, ({items[1]})::TEXT AS b FROM {source}"
        shop.write(name, query, [source])
        twin.execute(f"CREATE TABLE {name} AS {query}")
        columns[name] = ["a", "b"]
    records = found(shop)
    for name in list(columns)[1:]:
        rows = {tuple(x.values()) for x in shop.table(name).to_pyarrow_table().to_pylist()}
        theirs = rows - set(twin.sql(f"FROM {name}").fetchall())
        is_plain = any({"42", ADA} & set(row) for row in theirs)
        expected = {(name, "live" if is_plain else "unreadable")} if theirs else set()
        assert {each for each in records if each[0] == name} == expected
