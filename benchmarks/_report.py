"""Results: each is printed as it comes, and all of them at the end, as Markdown."""

import os
import platform
import re
from pathlib import Path

ROWS = []

_HEADER = ("Work", "rowline", "Beside", "Its figure", "Ratio", "Target")


def row(work, ours, beside="", theirs="", ratio=None, *, at_least=None, at_most=None, unit="x"):
    """One result. `ours` and `theirs` are text or a `Cost`; a target applies to `ratio`.

    `unit` follows the ratio and the target, as in "x faster" or "x the time".
    """
    target = ""
    if at_least is not None:
        target = f"at least {at_least:g}: {'reached' if ratio >= at_least else '**missed**'}"
    if at_most is not None:
        target = f"at most {at_most:g}: {'reached' if ratio <= at_most else '**missed**'}"
    shown = "" if ratio is None else f"{ratio:,.{2 if ratio < 10 else 0}f}{unit}"
    ROWS.append(tuple(map(str, (work, ours, beside, theirs, shown, target))))
    print("  " + " | ".join(filter(None, ROWS[-1])), flush=True)


def not_measured(work, beside, reason):
    row(work, "", beside, f"not measured: {reason}")


def rate(cost, events):
    """A `Cost` that so many events had, as text."""
    cpu = cost.cpu / events * 1e6
    return f"{events / cost.wall:,.0f}/s, {cpu:,.0f} µs of CPU each, {cost.peak:.0f} MB"


def markdown():
    lines = [_HEADER, ("---",) * len(_HEADER), *ROWS]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def hardware():
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
        f"{memory:.0f} GiB, {platform.system()}, Python {platform.python_version()}"
    )
