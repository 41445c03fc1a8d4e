"""Tables written by real Spark, each with Spark's own account of its rows (see `spark_oracle`).

Each function runs one child process with one JVM, and returns {name: oracle}. Where
ROWLINE_TEST_SPARK_CACHE names a folder, results go there instead and are reused. As a command:

    PYTHONPATH=tests python -m support.spark random FOLDER --seed 1 --commits 2000
"""

import argparse
import fcntl
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pytest

from support import histories
from support.jars import jars
from support.shared import REPOSITORY
from support.spark_oracle import observe
from support.spark_scenarios import SCENARIOS
from support.spark_session import session

SEED = 0
COMMITS = 150
LAKE = {"customers": "delta", "orders": "iceberg"}


def random_histories(folder, seed=SEED, commits=COMMITS):
    """Random histories on all 8 configurations, with at least `commits` steps in all."""
    options = [f"--seed={seed}", f"--commits={commits}"]
    folder = _place(folder, f"random-{seed}-{commits}")
    return _oracles("random", folder, histories.plan(seed, commits), options)


def scenarios(folder):
    """The short, named histories of `spark_scenarios`."""
    return _oracles("scenarios", _place(folder, "scenarios"), SCENARIOS)


def example_lake(folder):
    """The tables in examples/lake, read where they lie."""
    return _oracles("lake", _place(folder, "lake"), LAKE)


def harness(*arguments):
    """Run a package of the tests that starts a Spark of its own, with the listener."""
    pytest.importorskip("pyspark")
    jars("spark-listener")
    variables = os.environ | {"PYTHONPATH": str(REPOSITORY / "tests")}
    subprocess.run([sys.executable, "-m", *arguments], env=variables, check=True)


def load(folder):
    """The oracles that are complete in a folder. Needs no Spark."""
    return {file.stem: json.loads(file.read_text()) for file in sorted(Path(folder).glob("*.json"))}


def _place(folder, name):
    return Path(os.environ.get("ROWLINE_TEST_SPARK_CACHE") or folder).resolve() / name


def _missing(folder, names):
    return [name for name in names if not (folder / f"{name}.json").exists()]


def _oracles(command, folder, names, options=()):
    if _missing(folder, names):
        if not importlib.util.find_spec("pyspark"):
            pytest.skip("needs pyspark: install rowline[spark-tests]")
        jars("spark")
        subprocess.run(
            [sys.executable, "-m", "support.spark", command, folder, *options],
            env=os.environ | {"PYTHONPATH": str(REPOSITORY / "tests")},
            check=True,
        )
    oracles = load(folder)
    return {name: oracles[name] for name in names}


def _writers(arguments):
    """{name: a function of the session and a table's path that returns an oracle}."""
    if arguments.command == "random":
        plan = histories.plan(arguments.seed, arguments.commits)
        return {name: partial(histories.write_history, config=plan[name]) for name in plan}
    if arguments.command == "lake":
        return dict.fromkeys(LAKE, _observe_example)
    return SCENARIOS


def _observe_example(spark, path):
    return observe(spark, LAKE[path.name], REPOSITORY / "examples" / "lake" / path.name)


def _write(spark, path, writer):
    """The oracle appears last and whole, so a table without one is an interrupted attempt."""
    shutil.rmtree(path, ignore_errors=True)
    started = time.monotonic()
    oracle = writer(spark, path)
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps(oracle))
    draft.replace(path.with_suffix(".json"))
    seconds = time.monotonic() - started
    print(f"{path.name}: {len(oracle['steps'])} steps in {seconds:.1f} s", flush=True)


def main():
    parser = argparse.ArgumentParser(description="Have Spark write tables and their oracles.")
    parser.add_argument("command", choices=["random", "scenarios", "lake"])
    parser.add_argument("folder", type=Path, help="oracles that are here already are kept")
    parser.add_argument("--seed", type=int, default=SEED)
    parser.add_argument("--commits", type=int, default=COMMITS)
    arguments = parser.parse_args()
    folder = arguments.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".lock").open("w") as lock:
        # Two test runs may share one cache.
        fcntl.flock(lock, fcntl.LOCK_EX)
        writers = _writers(arguments)
        if missing := _missing(folder, writers):
            with session() as spark:
                for name in missing:
                    _write(spark, folder / name, writers[name])


if __name__ == "__main__":
    main()
