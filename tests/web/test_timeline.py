"""A long history, and the way from an alert to its cause, in Chromium."""

import random

import pytest

from rowline import Store
from support.lineage import add, commit
from support.page import fetch, serving

expect = pytest.importorskip("playwright.sync_api", reason="needs Playwright for Python").expect


def history(store, count):
    draw, counts = random.Random(0), []
    for version in range(count):
        deleted = 12_345 if version == 40 else None if version == 50 else 0
        counts.append({"inserted": draw.randrange(49), "updated": 0, "deleted": deleted})
    known = ({k: v for k, v in each.items() if v is not None} for each in counts)
    events = (commit("/t", n, 3600 * n, rows={"basis": "files", **x}) for n, x in enumerate(known))
    add(store, [event for own in events for event in own])
    return counts


def test_the_spans_add_up_to_the_history(store, tmp_path):
    counts = history(store, 200)
    with serving(tmp_path, "--store", store.url) as url:
        found = fetch(f"{url}/page/timeline", table="t", order="deleted", limit=1).json()
        unknown = fetch(f"{url}/page/timeline", table="t", only="unknown", text="5").json()
        deletes = fetch(f"{url}/page/timeline", table="t", only="deletes").json()
    assert [x["version"] for x in deletes["commits"]] == ["50", "40"]
    for kind in ("inserted", "deleted"):
        assert sum(x[kind] for x in found["spans"]) == sum(x[kind] or 0 for x in counts)
    assert [x["place"] for x in found["spans"]] == list(range(120))
    assert sum(x["unknown"] for x in found["spans"]) == 1 and found["hasMore"]
    assert [x["version"] for x in (*found["commits"], *unknown["commits"])] == ["40", "50"]


def test_an_old_mass_delete_is_found_by_the_chart_and_by_the_list(page, tmp_path):
    with Store(tmp_path / "store.db") as store, serving(tmp_path) as url:
        history(store, 500)
        page.goto(f"{url}/#/table?id=t")
        page.locator(".bar:has(.deleted)").click()
        page.get_by_role("link", name="version 40:").click()
        expect(page.get_by_role("heading", level=1)).to_have_text("Version 40")

        page.goto(f"{url}/#/table?id=t")
        rows = page.locator("section", has_text="Timeline").locator("tbody tr")
        expect(rows).to_have_count(100)
        add(store, commit("/t", 500, 3600 * 500))
        page.get_by_role("button", name="Show more").click()
        expect(rows.locator("td:first-child")).to_have_text([str(n) for n in range(500, 300, -1)])
        rows.get_by_role("link", name="350").click()
        expect(page.get_by_role("heading", level=1)).to_have_text("Version 350")
        page.go_back()
        expect(rows.get_by_role("link", name="350")).to_be_in_viewport()

        page.get_by_label("Order").select_option("deleted")
        expect(rows.first).to_contain_text("12,345")
        page.locator(".bars").scroll_into_view_if_needed()
        box = page.locator(".bars").bounding_box()
        page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 9)
        page.mouse.down()
        page.mouse.move(box["x"] + box["width"] + 5, box["y"] + 9)
        page.mouse.up()
        expect(page.get_by_role("link", name="All history")).to_be_visible()
        expect(page.locator(".bar .deleted")).to_have_count(0)


def test_a_newcomer_goes_from_the_demos_alert_to_the_spoiled_figure(page, demo):
    """The incident is that of write_incident.py."""
    page.goto(demo)
    page.get_by_role("link", name="Alerts").click()
    page.get_by_role("row").filter(has_text="shrink").get_by_role(
        "link", name="2", exact=True
    ).click()
    deleted = page.locator("section", has_text="Changed rows").locator("tbody tr")
    expect(deleted).to_have_count(17)
    deleted.get_by_role("link").first.click()
    expect(page.locator("tbody .inserted, tbody .deleted")).to_have_text(["insert", "delete"])
    page.route("**/page/rows", lambda request: request.abort())
    page.get_by_role("button", name="Trace").click()
    expect(page.get_by_role("alert")).to_have_text("The server does not answer.")
    page.go_back()
    expect(deleted).to_have_count(17)

    page.get_by_role("row").filter(has_text="takings").get_by_role("link", name="Why did").click()
    page.get_by_label("Value", exact=True).fill("DE")
    page.keyboard.press("Enter")
    expect(page.locator("pre")).to_contain_text("440.00 -> 40.00, because 14 rows of payments")


def test_tags_are_listed_and_a_value_leads_to_its_key(page, demo):
    page.goto(f"{demo}/#/tagged?tag=pii=email")
    page.get_by_role("link", name="All of pii").click()
    expect(page.get_by_role("row").filter(has_text="churn_features")).to_be_visible()
    page.get_by_role("link", name="Tags").click()
    expect(page.get_by_role("link", name="pii", exact=True)).to_be_visible()
