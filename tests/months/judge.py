"""Holds the ready-made rules' alerts against the incidents that were planted."""

import json
from collections import Counter
from dataclasses import dataclass, field

from months.lake import DAYS
from support.lineage import DAY, add
from support.rules import alerts_of

_SWITCHED_ON = (
    *("shrink", "new-column-change", "new-writer", "unknown-writer", "lineage-break"),
    *("breaking-schema", "late", "unusual-size"),
)


@dataclass
class Verdict:
    commits: int = 0
    stream_commits: int = 0
    incidents: int = 0
    aftermath: int = 0
    undecided: int = 0
    missed: list = field(default_factory=list)
    false: list = field(default_factory=list)

    def __add__(self, other):
        return Verdict(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def __str__(self):
        rules = dict(Counter(each.rule for each in self.false))
        batch = self.commits - self.stream_commits
        return (
            f"{self.commits:,} commits, {self.incidents - len(self.missed)} of {self.incidents} "
            f"incidents caught, {len(self.false)} false alarms {rules}: "
            f"{1000 * len(self.false) / self.commits:.2f} in 1,000, or "
            f"{1000 * len(self.false) / batch:.2f} without the streams' commits; "
            f"{self.aftermath} alerts on repairs, {self.undecided} undecided"
        )


def judge(lake, store, folder):
    """Every rule has its default settings, and the month starts with an empty store."""
    add(store, *(lake.events[n : n + 2000] for n in range(0, len(lake.events), 2000)))
    rules = [*_SWITCHED_ON, {"name": "append-only", "tables": lake.append_only}]
    alerts = alerts_of(store, folder, json.dumps({"rules": rules}), now=DAYS * DAY)
    fired = [each for each in alerts if each.status == "fired"]
    found = {(each.rule, each.table, each.version) for each in fired}
    repairs = {(each.table, version) for each in lake.incidents for version in each.aftermath}

    def is_planted(alert):
        # The commit before a stall is an ordinary one, and nothing else makes its table late.
        own = [
            each
            for each in lake.incidents
            if (each.table, each.version) == (alert.table, alert.version)
        ]
        return any((each.rule == "late") == (alert.rule == "late") for each in own)

    others = [each for each in fired if not is_planted(each)]
    false = [e for e in others if e.rule == "late" or (e.table, e.version) not in repairs]
    return Verdict(
        commits=sum(lake.commits.values()),
        stream_commits=sum(lake.commits[name] for name in lake.streams),
        incidents=len(lake.incidents),
        aftermath=len(others) - len(false),
        undecided=len(alerts) - len(fired),
        missed=[e for e in lake.incidents if (e.rule, e.table, e.version) not in found],
        false=false,
    )
