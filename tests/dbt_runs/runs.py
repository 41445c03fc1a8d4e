"""Day 2's artifacts, to be changed and read again, and ways to look into events."""

import json
import os
import shutil
import sys
import uuid
from datetime import UTC, datetime

import yaml

from support import processes

PARENT_RUN = "0197a2f0-0000-7000-8000-000000000001"
PARENT = f"airflow/nightly.dbt/{PARENT_RUN}"
CUSTOMERS = "model.shop.customers"

# What dbt does with the variable is pinned by the real runs.
_LEAVES_ARTIFACTS = """
import json, os, sys
with open("target/run_results.json") as file:
    results = json.load(file)
results["metadata"]["env"] = {"ROWLINE_RUN": os.environ["DBT_ENV_CUSTOM_ENV_ROWLINE_RUN"]}
with open("target/run_results.json", "w") as file:
    json.dump(results, file)
"""


def read_events(file):
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


def of_node(events, node_id, job_type=None):
    def fits(facets):
        kind = facets["jobType"]["jobType"]
        wanted = kind == job_type if job_type else kind != "TEST"
        return wanted and facets.get("dbt_node", {}).get("unique_id") == node_id

    return [event for event in events if fits(event["job"]["facets"])]


def names(datasets):
    return sorted(dataset["name"] for dataset in datasets)


def now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def stand_in(folder, program):
    """Variables under which `dbt` is this Python program, for what must not wait for a JVM."""
    (folder / "bin").mkdir(exist_ok=True)
    (folder / "bin" / "dbt").write_text(f"#!{sys.executable}\n{program}")
    (folder / "bin" / "dbt").chmod(0o755)
    return {"PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}"}


class Replay:
    """A new invocation in which only `customers` ran. Change its parts, then `read` or `wrap`."""

    def __init__(self, shop, folder):
        self.folder = folder
        self.manifest, self.results = (
            json.loads((shop.project / "second" / name).read_text())
            for name in ("manifest.json", "run_results.json")
        )
        self.ran = {result["unique_id"]: result for result in self.results["results"]}
        self.result, self.node = self.ran[CUSTOMERS], self.manifest["nodes"][CUSTOMERS]
        self.results["results"] = [self.result]
        self.results["args"] |= {"project_dir": "gone", "profiles_dir": "gone"}
        self.profile = {"type": "spark", "method": "session", "host": "localhost"}
        self.id = str(uuid.uuid4())
        shutil.copy(shop.project / "dbt_project.yml", folder)

    def took(self, started, ended):
        self.result["timing"] = [{"name": "execute", "started_at": started, "completed_at": ended}]

    def save(self):
        (self.folder / "target").mkdir(exist_ok=True)
        for name, artifact in (("manifest", self.manifest), ("run_results", self.results)):
            artifact["metadata"]["invocation_id"] = self.id
            (self.folder / "target" / f"{name}.json").write_text(json.dumps(artifact))
        profiles = {"shop": {"outputs": {"nightly": self.profile}}}
        (self.folder / "profiles.yml").write_text(yaml.safe_dump(profiles))

    def run(self, *arguments, **variables):
        return processes.run("dbt", *arguments, cwd=self.folder, env=variables)

    def read(self, **variables):
        """The events, which also go to the store."""
        self.save()
        file = self.folder / f"{self.id}.jsonl"
        sinks = ["--sink", f"file:{file}", "--sink", "sqlite:store.db"]
        self.done = self.run("--artifacts", "target", *sinks, **variables)
        assert self.done.returncode == 0, self.done.stderr
        return read_events(file)

    def wrap(self, *options, exit_code=0, **variables):
        self.save()
        dbt = stand_in(self.folder, f"{_LEAVES_ARTIFACTS}\nsys.exit({exit_code})")
        return self.run(*options, "--", "build", **dbt, **variables)
