import argparse
import sys
import tempfile
from pathlib import Path

from months.judge import Verdict, judge
from months.lake import Lake
from rowline import Store

parser = argparse.ArgumentParser("python -m months", description="Judge the ready-made rules.")
parser.add_argument("--seed", type=int, default=1, help="of the first month")
parser.add_argument("--months", type=int, default=5)
parser.add_argument("--verbose", action="store_true", help="print each false alarm")
given = parser.parse_args()

total = Verdict()
for seed in range(given.seed, given.seed + given.months):
    with tempfile.TemporaryDirectory() as folder, Store(Path(folder, "store.db")) as store:
        verdict = judge(Lake(seed), store, Path(folder))
    print(f"seed {seed}: {verdict}", flush=True)
    for incident in verdict.missed:
        print(f"  missed: {incident}")
    for alert in verdict.false if given.verbose else ():
        print(f"  false: {alert.rule} {alert.table} {alert.committed_at:%a %d %R}: {alert.message}")
    total += verdict
print(f"all: {total}")
sys.exit(bool(total.missed) or len(total.false) * 1000 > total.commits)
