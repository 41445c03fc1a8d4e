"""Row history on the page: off by default, behind its own token, and only for named tables."""

import json

import pytest
import urllib3
from deltalake import DeltaTable, write_deltalake

import rowline
from support.audit import people
from support.command import LAKE, run
from support.lineage import NASTY
from support.page import READ, VALUES, fetch, serving

expect = pytest.importorskip("playwright.sync_api", reason="needs Playwright for Python").expect

LONG = 2**63 - 1


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    state = tmp_path_factory.mktemp("state")
    table = state / "people"
    write_deltalake(table, people((LONG, "Ada", LONG), (2, "Bo", 2)))
    DeltaTable(table).update(new_values={"name": NASTY[0], "score": LONG - 1}, predicate="id > 2")
    for each in (table, LAKE / "customers"):
        rowline.emit(each, f"sqlite:{state}/store.db")
    tokens = {"ROWLINE_READ_TOKEN": READ, "ROWLINE_VALUES_TOKEN": VALUES}
    with serving(state, "--show-values", table, **tokens) as url:
        yield url, state


def ask(url, token, read=READ, **question):
    headers = {"Authorization": f"Bearer {read}", "Rowline-Values-Token": token}
    return urllib3.request(
        "POST", f"{url}/page/rows", body=json.dumps(question), headers=headers, timeout=300
    )


def test_values_need_their_own_token_and_a_named_table(served, guarded):
    url, state = served
    question = {"table": "people", "where": ["name=Ada"]}
    assert ask(url, VALUES, **question).data.count(b'{"record":') == 2
    assert ask(url, VALUES, read=VALUES, **question).status == 401
    assert [ask(url, token, **question).status for token in (READ, "", "wrong")] == [401] * 3
    for table in ("customers", str(LAKE / "customers"), f"{state}/people/../people/..", ""):
        assert ask(url, VALUES, table=table, where=["id=1"]).status in (403, 404)
    assert ask(url, VALUES, table="people", where=["id=x"]).status == 400
    assert ask(url, VALUES, table="people", where=["x" * 70_000]).status == 413
    assert fetch(f"{url}/api/v1/tables", {"Authorization": f"Bearer {VALUES}"}).status == 401
    assert ask(guarded, READ, **question).status == 404
    log = (state / "serve.log").read_text()
    assert "Ada" not in log and VALUES not in log


def test_the_server_does_not_start_without_a_token_of_its_own(tmp_path, monkeypatch):
    command = ["serve", "--state", tmp_path, "--port", 0, "--show-values", LAKE / "customers"]
    assert "ROWLINE_VALUES_TOKEN" in run(*command).stderr
    for name in ("READ", "VALUES"):
        monkeypatch.setenv(f"ROWLINE_{name}_TOKEN", READ)
    assert "must differ" in run(*command).stderr


def test_a_rows_history_in_the_browser(page, served):
    url, _ = served
    page.goto(f"{url}/#/table?id=customers")
    page.get_by_label("Read token").fill(READ)
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_role("link", name="Show in graph")).to_be_visible()
    expect(page.get_by_role("link", name="Row history")).to_have_count(0)

    page.goto(f"{url}/#/table?id=people")
    page.get_by_role("link", name="Row history").click()
    page.get_by_label("Value", exact=True).fill(str(LONG))
    page.get_by_label("Values token").fill(READ)
    page.get_by_role("button", name="Trace").click()
    expect(page.get_by_role("alert")).to_have_text("That is not the values token.")
    page.get_by_label("Values token").fill(VALUES)
    page.get_by_role("button", name="Trace").click()
    expect(page.locator("del")).to_have_text(['"Ada"', str(LONG)])
    expect(page.locator("tr:last-child ins")).to_have_text([f'"{NASTY[0]}"', str(LONG - 1)])
    assert str(LONG) not in page.url

    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Read token")).to_be_visible()
