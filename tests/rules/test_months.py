"""The ready-made rules, with their defaults, on a generated month. `python -m months` runs more."""

from months.judge import judge
from months.lake import Lake


def test_every_incident_is_caught_with_few_false_alarms(sqlite, tmp_path):
    verdict = judge(Lake(seed=1), sqlite, tmp_path)
    assert (verdict.incidents, verdict.missed, verdict.undecided) == (20, [], 0)
    assert len(verdict.false) * 1000 <= verdict.commits - verdict.stream_commits, verdict.false
