"""Holds `locate` against the oracle, runs its remedy in Spark, and holds it against it again."""

import os
import shlex
import shutil
import threading
from pathlib import Path

import rowline
from erasure.oracle import captured_ids, holders
from rowline.audit.api import open_table
from rowline.audit.verify import verify
from rowline.collector.delivery.collector import Collector
from rowline.service.options import CollectorOptions
from rowline.service.watch import watch_once
from rowline.watch.options import WatchOptions
from support.command import run

_LINEAGE = "table_lineage", "column_lineage", "commits", "runs"


class Judge:
    def __init__(self, history, events, seen):
        """`events` is the listener's file, of which `seen` bytes are from earlier histories."""
        self.history, self.events, self.seen = history, events, seen
        self.state = history.lake.with_name(f"{history.name}.state")
        self.faults, self.places = [], set()

    def catch_up(self):
        self.history.spark.sparkContext._jsc.sc().listenerBus().waitUntilEmpty()
        data = self.events.read_bytes() if self.events.exists() else b""
        with Collector(self.state) as collector:
            collector.put(data[self.seen :].splitlines())
        self.seen, lake = len(data), str(self.history.lake)
        watching = WatchOptions(capture=["people=*"], table_key=["*=id"], allow_root=[lake])
        watch_once([lake], CollectorOptions(state=self.state), watching, threading.Event())

    def compare(self, when):
        """Returns the files that hold the marker."""
        history = self.history
        records = rowline.locate(history.path, {history.column: history.marker}, state=self.state)
        named = set(records["file"].to_pylist())
        self.places |= set(records["place"].to_pylist())
        truth = holders(history.marker, history.lake, self.state)
        self.faults += [f"{when}: missed {each}" for each in sorted(truth - named)]
        # The evidence may have a marked row as it was after its address was changed.
        captured = self.state.glob("evidence/v1/values/*/*/*.parquet")
        truth |= {
            str(x) for x in captured if str(x) in named and captured_ids(x) & history.marked_ids
        }
        wrong = (
            x for x in records.to_pylist() if x["file"] not in truth or x["place"] == "unreadable"
        )
        self.faults += [f"{when}: named {x['file']} as {x['place']}: {x['reason']}" for x in wrong]
        return truth

    def erase(self):
        history = self.history
        history.hand_over()
        others = self._rows(f"{history.column} <> '{history.marker}'")
        where = f"--where={history.column}={history.marker}", f"--state={self.state}"
        script = run("locate", history.path, *where, "--format=sql").stdout.splitlines()
        for line in script:
            self._follow(line)
        history.spark.sql("USE spark_catalog.default")
        self.catch_up()
        lineage = self._lineage()
        done = run("erase", history.path, *where, "--exit-code")
        if done.returncode:
            self.faults.append(f"erase ended with {done.returncode}: {done.stdout}{done.stderr}")
        self.faults += [f"the remedy left {each}" for each in sorted(self.compare("after it"))]
        checks = {
            "others' rows changed": self._rows("true") != others,
            "erase changed the lineage": self._lineage() != lineage,
            "a rebuild changed the lineage": self._lineage(rebuilt=True) != lineage,
            "the evidence is broken": verify(
                open_table(history.path, {"state": self.state}), ()
            ).problems,
        }
        self.faults += [f"{name}: {failed}" for name, failed in checks.items() if failed]
        return script

    def _follow(self, line):
        """As a person would."""
        if not line.startswith("--"):
            self.history.spark.sql(line.removesuffix(";")).collect()
        elif line.endswith("USE its catalog."):
            self.history.spark.sql("USE ice")
        elif line.startswith("-- Wait 24 hours"):
            for file in self.history.lake.rglob("*"):
                earlier = file.stat().st_mtime - 2 * 86400
                os.utime(file, (earlier, earlier))
        elif "delete the folder " in line:
            folder = Path(line.partition("delete the folder ")[2])
            if folder.exists() and not any(folder.rglob("*.parquet")):
                shutil.rmtree(folder)
        elif line.startswith("-- Delete the file "):
            os.remove(line.removeprefix("-- Delete the file "))
        elif "before the old files go, run: " in line:
            self.catch_up()
            run(*shlex.split(line.partition("run: ")[2])[1:])

    def _rows(self, condition):
        self.history.spark.sql(f"REFRESH TABLE {self.history.table}")
        query = f"SELECT * FROM {self.history.table} WHERE {condition}"
        return sorted(map(tuple, self.history.spark.sql(query).collect()))

    def _lineage(self, rebuilt=False):
        with rowline.Store(self.state / "store.db") as store:
            if rebuilt:
                store.rebuild()
            return [sorted(map(repr, store.sql(f"SELECT * FROM {view}"))) for view in _LINEAGE]
