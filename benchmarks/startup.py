"""How long the command and the package take to load."""

import sys
from functools import partial

from benchmarks._measure import ROWLINE, command, medians
from benchmarks._report import row


def run(full):
    starts = [
        partial(command, ROWLINE, "--help"),
        partial(command, sys.executable, "-c", "import rowline"),
        partial(command, sys.executable, "-c", "import openlineage.client"),
    ]
    # The first round may have to compile.
    medians(*starts, repeats=1)
    helped, imported, theirs = medians(*starts, repeats=11)
    assert b"serve" in helped.answer
    for work, ours in (("`rowline --help`", helped), ("`import rowline`", imported)):
        ratio = ours.wall / theirs.wall
        row(work, ours, "`import openlineage.client`", theirs, ratio, at_most=1, unit="x the time")
