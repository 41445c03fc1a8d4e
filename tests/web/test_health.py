"""The page on a bad morning."""

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from support.endpoint import wait_until
from support.page import READ, fetch, serving

expect = pytest.importorskip("playwright.sync_api", reason="needs Playwright for Python").expect


def test_a_damaged_log_and_a_dead_letter_are_shown(page, tmp_path, endpoint):
    write_deltalake(table := tmp_path / "lake" / "orders", pa.table({"id": [1]}))
    endpoint.answer = lambda _: (400, {}, b"<b>no thanks</b>")
    options = "--watch", table.parent, "--interval", "0.1", "--sink", endpoint.url
    with serving(tmp_path, *options) as url:
        wait_until(lambda: fetch(f"{url}/api/v1/watched", table="orders").json().get("items"))
        page.goto(f"{url}/#/health")
        row = page.get_by_role("row").filter(has_text=str(table))
        expect(row).to_contain_text("caught up")
        expect(page.locator("section", has_text="Reason")).to_contain_text("<b>no thanks</b>")

        page.route("**/api/v1/*", lambda request: request.abort())
        expect(page.get_by_role("alert").first).to_have_text("The server does not answer.")
        (table / "_delta_log" / f"{1:020}.json").write_text("garbage\n")
        page.unroute("**/api/v1/*")
        expect(row).to_contain_text("failing")
        page.goto(f"{url}/#/table?id=orders")
        expect(page.locator("dl")).to_contain_text(f"{1:020}.json")


def test_signing_in_does_not_blame_the_token_for_a_server_that_is_down(page, guarded):
    page.goto(guarded)
    page.route("**/page/sign-in", lambda request: request.abort())
    page.get_by_label("Read token").fill(READ)
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("The server does not answer.")
