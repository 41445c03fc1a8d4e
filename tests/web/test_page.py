"""The page, in Chromium."""

import itertools
import random
import re

import pytest

from rowline import Store
from rowline._core.times import to_millis
from rowline.web.drawing import MAX_NODES
from support.lineage import NASTY, add, at, commit, event, mark_as_pruned, run_id
from support.page import READ, fetch, serving
from support.steps import committed, lake, step

expect = pytest.importorskip("playwright.sync_api", reason="needs Playwright for Python").expect


def node(page, label):
    return page.get_by_role("button", name=label, exact=True)


def sign_in(page, url):
    page.goto(url)
    page.get_by_label("Read token").fill(READ)
    page.get_by_role("button", name="Sign in").click()


def test_a_column_lights_its_path_and_the_link_can_be_shared(page, demo):
    """The path is that of the SQL in write_marts.py, and of lineage.yml."""
    page.goto(demo)
    node(page, "table orders").click()
    page.get_by_role("button", name=re.compile("^total")).click()
    chips = page.locator(".chips text")
    expect(chips).to_have_count(6)
    carried = {"total", "spend", "credit_used", "intercept, slope", "Revenue"}
    assert set(chips.all_text_contents()) == carried
    expect(node(page, "table customers")).not_to_have_class(re.compile("lit"))
    expect(page.locator(".impact li", has_text="Weekly revenue")).to_contain_text("finance")

    link = page.url
    page.goto("about:blank")
    page.goto(link)
    expect(chips).to_have_count(6)
    page.go_back()
    assert page.url == "about:blank"


def test_from_search_to_the_timeline_to_a_run(page, demo):
    """The counts are those of the statements in write_lake.py."""
    page.goto(demo)
    page.get_by_role("combobox").fill("customers")
    expect(page.get_by_role("option").first).to_contain_text("customers")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Timeline").click()
    merge = page.get_by_role("row").filter(has_text="merge").get_by_role("cell")
    expect(merge).to_contain_text(["9", "merge", "2", "3", "0", "row-id", "sync_customers stamp"])
    rename = page.get_by_role("row").filter(has_text="renamed credit to credit_limit")
    expect(rename).to_contain_text("no run reported")
    expect(page.locator(".chart")).to_contain_text("14 commits")

    page.get_by_role("link", name="erase_closed_accounts").first.click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Run of erase_closed_accounts")
    deleted = page.get_by_role("row").filter(has_text="delete").get_by_role("cell")
    expect(deleted).to_contain_text(["customers", "11", "3"])


def test_a_run_says_how_it_knows_a_version_and_what_it_did_not_write(page, tmp_path):
    events = committed("a.s", 3, 10) + committed("a.s", 4, 200) + committed("a.t", 0, 10)
    events += step("x", "append_data_exec_v1", 95, 105, [lake("a.s")], [lake("a.t", 0)])
    with Store(tmp_path / "store.db") as store, serving(tmp_path) as url:
        add(store, events)
        page.goto(f"{url}/#/run?id={run_id('x')}")
        read = page.get_by_role("row").filter(has_text="a.s")
        expect(read).to_contain_text("3 unchanged during the run")
        expect(page.locator("section", has_text="Did not write").last).to_contain_text("a.t")


def test_tags_health_and_earlier_times(page, demo):
    page.goto(f"{demo}/#/table?id=customers")
    page.get_by_role("link", name="pii").click()
    expect(page.get_by_role("row").filter(has_text="churn_features")).to_contain_text("account")
    page.get_by_role("link", name="Health").click()
    expect(page.get_by_role("row").filter(has_text="store")).to_contain_text("up to date")
    page.get_by_role("link", name="Graph").click()
    page.get_by_label("As of").fill("2001-01-01T00:00")
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading")).to_have_text("Nothing yet at that time")
    page.goto(f"{demo}/#/table?id=nowhere")
    expect(page.get_by_role("alert")).to_contain_text("no table 'nowhere'")


def test_signing_in_leads_to_the_link_that_was_opened(page, guarded):
    """Unknown counts and an ambiguous run are shown as what they are."""
    page.goto(f"{guarded}/#/table?id=plain")
    page.get_by_label("Read token").fill("write-token")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("That is not the read token.")
    sign_in(page, page.url)
    row = page.get_by_role("row").filter(has_text="ambiguous")
    expect(row.locator(".unknown")).to_have_count(3)
    expect(row.get_by_role("cell").last.get_by_role("link")).to_have_count(2)
    assert page.evaluate("document.cookie") == ""
    assert READ not in repr(page.context.cookies()) + page.url


def test_names_stay_text(page, guarded):
    sign_in(page, guarded)
    for text in NASTY[:4]:
        page.get_by_role("combobox").fill(text)
        page.get_by_role("option").filter(has_text=text).first.click()
        expect(page.locator("aside h1")).to_have_text(text)
        page.locator("button.column").click()
        expect(page.locator(".chips text")).to_have_count(len(NASTY) + 1)
        assert page.locator("main img").count() == 0
        page.get_by_role("link", name="Timeline").click()
        expect(page.locator("article dd").last).to_have_text(text)
        page.locator("td:last-child").get_by_role("link", name=text, exact=True).first.click()
        expect(page.get_by_role("heading", level=1)).to_have_text(f"Run of {text}")
        assert page.locator("main img").count() == 0


def test_hundreds_of_nodes_and_then_too_many(page, tmp_path):
    """No two nodes overlap, and all are in view. Past the limit, search leads to a part."""
    rng = random.Random(0)
    events = [
        event("COMPLETE", 0, f"job{n}", n, [f"t{n - rng.randint(8, 20)}" for _ in "ab"], [f"t{n}"])
        for n in range(20, 270)
    ]
    with Store(tmp_path / "store.db") as store, serving(tmp_path) as url:
        page.goto(url)
        expect(page.get_by_role("heading")).to_have_text("No lineage yet")
        add(store, events)
        page.reload()
        page.get_by_role("link", name="Draw all of it").click()
        names = {each["name"] for e in events for each in (e["job"], *e["inputs"], *e["outputs"])}
        expect(page.locator(".node")).to_have_count(len(names))
        measure = "all => all.map(each => each.getBoundingClientRect().toJSON())"
        boxes = page.locator(".node .body").evaluate_all(measure)
        assert all(0 < box["left"] < 1440 and 0 < box["top"] < 800 for box in boxes)
        for a, b in itertools.combinations(boxes, 2):
            across = a["left"] < b["right"] and b["left"] < a["right"]
            assert not (across and a["top"] < b["bottom"] and b["top"] < a["bottom"])

        add(store, [event("COMPLETE", 0, "wide", "w", [f"w{n}" for n in range(MAX_NODES)])])
        page.reload()
        expect(page.get_by_role("heading")).to_have_text("Too large for one picture")
        page.get_by_role("combobox").fill("t269")
        page.get_by_role("option").first.click()
        expect(node(page, "table t269")).to_have_class(re.compile("selected"))


def test_an_ended_edge_is_marked_and_can_be_hidden(page, retired):
    page.goto(f"{retired}/#/graph?select=legacy")
    expect(page.locator(".arrow[data-ended]")).to_have_text("Ended, last seen 2026-03-01")
    expect(page.locator(".ended li")).to_contain_text(["buildlast seen 2026-03-01"])
    expect(page.locator(".impact li", has_text="report")).to_contain_text("ended")
    page.get_by_label("Hide ended edges").check()
    expect(page.locator(".arrow")).to_have_count(2)
    expect(page.locator("aside")).to_contain_text("Nothing that has been reported.")
    page.reload()
    expect(page.get_by_label("Hide ended edges")).to_be_checked()
    page.get_by_text("Export").click()
    exported = page.locator(".menu").get_by_role("link", name="CSV").evaluate("link => link.href")
    assert b"sales" in fetch(exported).data and b"legacy" not in fetch(exported).data

    page.goto(f"{retired}/#/tagged?tag=pii")
    expect(page.get_by_role("row").filter(has_text="report")).to_contain_text("ended")
    page.get_by_label("Hide ended edges").check()
    expect(page.get_by_role("row").filter(has_text="report")).to_have_count(0)
    page.goto(f"{retired}/#/tables?noLineage=true")
    expect(page.locator("article")).to_contain_text("Every table has lineage.")
    page.get_by_label("Hide ended edges").check()
    expect(page.get_by_role("link", name="legacy")).to_be_visible()


def test_a_jobs_panel_marks_an_input_that_has_ended(page, retired):
    [job] = fetch(f"{retired}/api/v1/jobs", search="build").json()["items"]
    page.goto(f"{retired}/#/graph?select={job['id']}")
    expect(page.locator(".feeding li", has_text="legacy")).to_contain_text("ended")
    expect(page.locator(".feeding li", has_text="sales")).not_to_contain_text("ended")


def test_the_panel_lists_the_columns_of_the_chosen_time(page, retired):
    page.goto(f"{retired}/#/graph?select=report")
    expect(page.locator("button.column .mono")).to_have_text(["amount"])
    page.get_by_label("As of").fill("2026-03-02T00:00")
    page.keyboard.press("Enter")
    expect(page.locator("button.column .mono")).to_have_text(["amount", "owner"])
    expect(page.locator(".arrow[data-ended]")).to_have_count(0)


def test_commits_that_the_store_lacks_are_shown_as_a_gap(page, tmp_path):
    with Store(tmp_path / "store.db") as store:
        add(store, *(commit("/t", version, 10 * version) for version in (0, 1, 4)))
        table_id = store.describe("t").node.id
    with serving(tmp_path) as url:
        page.goto(f"{url}#/table?id={table_id}")
        rows = page.locator("section", has_text="Timeline").locator("tbody tr")
        expect(rows).to_have_count(4)
        expect(rows.nth(1)).to_contain_text("the store lacks the commits here")
        expect(rows.nth(1).locator(".unknown")).to_have_count(3)
        expect(page.get_by_text("The store lacks the commits between 1 and 4")).to_be_visible()


def test_the_page_says_that_the_history_has_been_pruned(page, tmp_path):
    with Store(tmp_path / "store.db") as store:
        add(store, *(commit("/t", version, 10 * version) for version in (0, 1, 4)))
        mark_as_pruned(store.url, to_millis(at(30)))
        table_id = store.describe("t").node.id
    with serving(tmp_path) as url:
        page.goto(f"{url}#/table?id={table_id}")
        timeline = page.locator("section", has_text="Timeline")
        expect(timeline).to_contain_text(
            "The history before 2026-03-01 00:00:30 UTC has been pruned"
        )
        expect(timeline.locator("tbody tr")).to_have_count(3)
