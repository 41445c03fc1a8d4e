"""How long Chromium takes to open a table's neighbourhood in a large store, beside the demo's.

The time runs from the address to the drawing with its panel, in a new tab.
"""

import random
import shutil
import statistics
import time

from playwright.sync_api import sync_playwright

from benchmarks._measure import data
from benchmarks._report import not_measured, row
from benchmarks._tables import scaled
from rowline import Store
from support import lineage
from support.command import run as run_command
from support.page import serving

DOMAIN, LAYER = 100, 20


def build(folder, tables):
    """Domains of 100 tables in five layers. Each table reads three of the layer before."""
    draw, events = random.Random(0), []
    for n in (each for each in range(tables) if each % DOMAIN >= LAYER):
        before = n - n % LAYER - LAYER
        sources = [f"t{each}" for each in draw.sample(range(before, before + LAYER), 3)]
        events.append(lineage.event("COMPLETE", n, f"build_{n}", n, sources, [f"t{n}"]))
    with Store(folder / "store.db") as store:
        lineage.add(store, events)


def seconds_to_open(browser, folder, table):
    times = []
    with serving(folder) as url:
        for _ in range(8):
            with browser.new_context() as context:
                page, began = context.new_page(), time.perf_counter()
                page.goto(f"{url}/#/graph?select={table}")
                page.wait_for_function("() => document.querySelector('.node.selected')")
                times.append(time.perf_counter() - began)
    return statistics.median(times[1:])


def run(full):
    tables = scaled(10_000)
    work = f"Open a neighbourhood, {tables:,} tables"
    if not (program := shutil.which("chromium")):
        not_measured(work, "the demo", "it needs chromium")
        return
    large = data(f"page-{tables}-1", lambda each: build(each, tables))
    demo = data("page-demo-1", lambda each: run_command("demo", "--out", each))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        ours, small = (seconds_to_open(browser, *x) for x in ((large, "t50"), (demo, "revenue")))
    row(
        work,
        f"{ours:.2f} s",
        "the demo",
        f"{small:.2f} s",
        ours / small,
        at_most=2,
        unit="x the time",
    )
