"""The `rowline` command, run as a user runs it."""

import json
import sys
from pathlib import Path

from support import forking
from support.shared import REPOSITORY

ROWLINE = str(Path(sys.executable).with_name("rowline"))
LAKE = REPOSITORY / "examples" / "lake"


def run(*arguments, **options):
    return forking.run(arguments, text=True, **options)


def lines(*arguments, **options):
    """The JSON lines that a successful command prints."""
    result = run(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def facets(event):
    return event["outputs"][0]["facets"]


def completed(events):
    return [event for event in events if event["eventType"] == "COMPLETE"]
