"""Alerts of real Spark's commits, under kills. `python -m killed_alerts` runs a longer trial."""

import pytest
from killed_alerts.trial import run_trial

from support.jars import jars


def test_each_alert_arrives_with_its_run_and_one_id(tmp_path, outside_programs):
    pytest.importorskip("pyspark")
    jars("spark-listener")
    result = run_trial(tmp_path, seed=0, count=4)
    assert (result.problems, result.alerts) == ([], 8) and result.kills >= 2
