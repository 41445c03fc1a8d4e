"""The search box."""

import pytest

from support import lineage
from support.page import fetch, serving

expect = pytest.importorskip("playwright.sync_api", reason="needs Playwright for Python").expect

NAMED = [f"{schema}.orders" for schema in ("eu", "raw", "us")]


@pytest.fixture
def url(store, tmp_path):
    tags = {"tags": [{"key": "pii", "value": "email", "field": "contact"}]}
    tables = [lineage.table(x, schema=["id", "contact"], tags=tags) for x in NAMED]
    tables += [f"a.{word}_orders_{n}" for n in range(8) for word in ("back", "bulk")]
    lineage.add(store, lineage.run("load_orders", 0, ["b.orders_daily"], tables))
    with serving(tmp_path, "--store", store.url) as url:
        yield url


def test_the_likeliest_come_first_and_more_are_owned_up_to(url):
    def found(text):
        return fetch(f"{url}/page/matches", search=text).json()

    orders = found("ORDERS")
    assert [each["name"] for each in orders["tables"][:4]] == [*NAMED, "b.orders_daily"]
    assert orders["more"] == ["tables"] and orders["jobs"][0]["name"] == "load_orders"
    assert [each["name"] for each in found("orders  eu")["tables"]] == ["eu.orders"]
    assert [(x["name"], y) for x, y in found("raw cont")["columns"]] == [("raw.orders", "contact")]
    assert found("pi")["tags"] == ["pii", "pii=email"] and found("pii=e")["tags"] == ["pii=email"]
    assert not any(found("%").values())


@pytest.mark.parametrize("new_store", ["sqlite"], indirect=True)
def test_enter_opens_a_match_of_the_text_as_it_is_now_and_keeps_the_time(page, url):
    page.goto(f"{url}/#/graph?asOf=2999-01-01T00:00")
    page.get_by_role("combobox").fill("orders")
    expect(page.locator("#matches")).to_contain_text("More tables match.")
    page.get_by_role("combobox").fill("raw contact")
    page.keyboard.press("Enter")
    page.wait_for_url("**asOf=2999*column=contact*")
