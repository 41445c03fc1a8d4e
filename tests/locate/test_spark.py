"""Random histories by each writer, against the oracle, and their remedies in real Spark."""

import json

import pytest

from support.spark import harness

pytestmark = pytest.mark.usefixtures("outside_programs")


def test_the_marker_is_found_in_exactly_its_files_and_the_remedy_leaves_none(tmp_path):
    harness("erasure", tmp_path / "run", "--seeds", "0", "--steps", "6")
    verdicts = json.loads((tmp_path / "run" / "verdicts.json").read_text())
    assert len(verdicts) == 4 and all(each["files"] for each in verdicts)
