import argparse
import sys
from pathlib import Path

from killed_alerts.trial import run_trial

parser = argparse.ArgumentParser("python -m killed_alerts", description="Judge alerts under kills.")
parser.add_argument("folder", type=Path, help="a new one")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--statements", type=int, default=100, choices=range(1, 199), metavar="1-198")
given = parser.parse_args()

result = run_trial(given.folder.resolve(), given.seed, given.statements)
print(
    f"{result.kills} kills, {result.alerts} alerts, {result.repeats} repeats",
    *result.problems,
    sep="\n",
)
sys.exit(bool(result.problems))
