import argparse
import json
import sys
from pathlib import Path

from erasure.histories import WRITERS
from erasure.judge import Judge
from rowline._core import logs
from support.spark_session import listener_session

parser = argparse.ArgumentParser(description="Plant a marker in random histories, and erase it.")
parser.add_argument("folder", type=Path)
parser.add_argument("--seeds", type=int, nargs="+", default=[0])
parser.add_argument("--steps", type=int, default=9)
parser.add_argument("--writers", nargs="+", default=[each.__name__ for each in WRITERS])
options = parser.parse_args()
folder = options.folder.resolve()
folder.mkdir(parents=True)
logs.configure("error")
verdicts, seen = [], 0
with listener_session(folder, folder / "lake") as spark:
    for seed, writer in ((x, y) for x in options.seeds for y in WRITERS):
        if writer.__name__ not in options.writers:
            continue
        history = writer(spark, folder / "lake", seed)
        judge, files = Judge(history, folder / "spark.jsonl", seen), 0
        for step in range(1, options.steps + 1):
            history.step()
            if step % 3 == 0:
                judge.catch_up()
                files += len(judge.compare(f"after {history.done}"))
        script, seen = judge.erase(), judge.seen
        verdicts.append({"name": history.name, "files": files, "places": sorted(judge.places)})
        verdicts[-1] |= {"faults": judge.faults, "script": script}
        print(history.name, f"{files} files", *sorted(judge.places), flush=True)
        print(*(f"  {each}\n" for each in judge.faults), sep="", end="", flush=True)
(folder / "verdicts.json").write_text(json.dumps(verdicts, indent=1))
sys.exit(any(each["faults"] for each in verdicts))
