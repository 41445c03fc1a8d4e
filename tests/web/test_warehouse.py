"""The graph on 605 tables with long names, in Chromium."""

import csv
import gzip
import re
from xml.etree import ElementTree

import pytest

from rowline import Store
from support.lineage import add
from support.page import fetch, serving
from support.shared import corpus

expect = pytest.importorskip("playwright.sync_api", reason="needs Playwright for Python").expect

HUB = "stg_sales__customers"


@pytest.fixture(scope="module")
def warehouse(tmp_path_factory):
    state = tmp_path_factory.mktemp("warehouse")
    events = gzip.decompress(corpus("warehouse.jsonl.gz", "cases").read_bytes()).splitlines()
    with Store(state / "store.db") as store, serving(state) as url:
        add(store, events)
        yield url, store


def saved(page, control):
    with page.expect_download() as download:
        control.click()
    return download.value.path().read_text()


def test_a_search_opens_a_readable_neighbourhood_that_can_grow(page, warehouse):
    url, store = warehouse
    page.goto(url)
    expect(page.get_by_role("heading")).to_have_text("Which table?")
    page.get_by_role("combobox").fill(HUB)
    page.keyboard.press("Enter")
    expect(page.locator(".node.selected")).to_contain_text(HUB)
    names = page.locator(".node:not(.job) .name")
    labels = names.all_text_contents()
    assert 5 < len(set(labels)) == len(labels) < 25
    assert all(each.bounding_box()["height"] >= 9 for each in names.all())
    assert "dbt" not in page.locator(".node.job .name").all_text_contents()

    page.get_by_label("Depth").select_option("1")
    readers = len(store.downstream(HUB, depth=1))
    expect(names).to_have_count(5)
    page.get_by_role("button", name=f"Show {readers - 3} more downstream").click()
    expect(names).to_have_count(readers + 2)
    labels = names.all_text_contents()
    assert len(set(labels)) == len(labels)


def test_a_fold_is_on_either_side_and_opening_it_removes_nothing(warehouse):
    url, store = warehouse
    readers, hub = store.downstream(HUB, depth=1), store.describe(HUB).node.id
    drawn = fetch(f"{url}/page/drawing", select=readers[0].target.id, depth=1).json()
    assert [hub, "downstream", len(readers) - 1] in drawn["folds"]
    folded, opened = (
        {x["id"] for x in fetch(f"{url}/page/drawing", select=HUB, open=side).json()["nodes"]}
        for side in ("", f"downstream:{hub}")
    )
    assert folded < opened


def test_a_job_can_be_the_centre(warehouse):
    url, store = warehouse
    [edge, *_] = store.downstream(HUB, depth=1)
    drawn = fetch(f"{url}/page/drawing", select=edge.job.id, depth=1).json()
    expected = {x.source.id for x in store.upstream(edge.target, depth=1)}
    assert {x["id"] for x in drawn["nodes"]} == {*expected, edge.job.id, edge.target.id}


def test_the_impact_is_whole_and_in_view_with_dashboards_first(page, warehouse):
    url, store = warehouse
    page.goto(f"{url}/#/graph?select={HUB}")
    reached = {each.node for each in store.impact(HUB)}
    expect(page.locator(".impact li")).to_have_count(len(reached))
    expect(page.locator(".impact li").first).to_be_in_viewport()
    expect(page.locator(".impact li:nth-child(-n+26) .icon.dashboard")).to_have_count(26)
    rows = csv.DictReader(saved(page, page.get_by_label("Save impact as CSV")).splitlines())
    assert {row["node"] for row in rows} == {node.name for node in reached}
    page.goto(f"{url}/#/graph?select={HUB}&column=emial")
    expect(page.get_by_role("alert")).to_contain_text("no known column 'emial'")


def test_an_export_has_what_is_shown(page, warehouse):
    page.goto(f"{warehouse[0]}/#/graph?select={HUB}")
    expect(page.locator(".node.selected")).to_be_visible()
    count, menu = page.locator(".node").count(), page.locator(".menu")
    page.get_by_text("Export").click()
    assert (
        len(re.findall(r"^  n[0-9a-f]+ \[", saved(page, menu.get_by_text("DOT")), re.MULTILINE))
        == count
    )
    picture = ElementTree.fromstring(saved(page, menu.get_by_text("Picture")))
    shapes = [each for each in picture.iter() if each.get("class") == "body"]
    assert len(shapes) == count and all(each.get("fill").startswith("rgb") for each in shapes)

    page.get_by_role("button", name=re.compile("^email")).click()
    expect(page.locator(".legend")).to_be_visible()
    rows = list(csv.DictReader(saved(page, menu.get_by_text("CSV")).splitlines()))
    assert len(rows) < count and "email" in {row["sourceColumn"] for row in rows}


@pytest.mark.parametrize(
    ("typed", "shown"),
    [("2999-01-01", "2999-01-01T23:59:59"), ("2999-01-01T12:00:30+02:00", "2999-01-01T10:00:30")],
)
def test_the_time_is_shown_in_utc_and_is_kept(page, warehouse, typed, shown):
    page.goto(f"{warehouse[0]}/#/graph?select={HUB}&asOf={typed}")
    page.get_by_role("link", name="Timeline").click()
    page.get_by_role("link", name="Show in graph").click()
    expect(page.get_by_label("As of")).to_have_value(shown)
