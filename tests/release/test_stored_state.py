"""A state folder of each release, in states/, must open whole in every later one.

ROWLINE_TEST_SAVE_STATE=1 saves this version's. One that was released is never written again.
"""

import contextlib
import json
import os
import shutil
from pathlib import Path

import pytest
from deltalake import DeltaTable, write_deltalake

import rowline
from support.audit import people
from support.endpoint import Endpoint
from support.processes import records, run
from support.system_tables import NIGHTLY, ORDERS, as_csv, row

STATES = Path(__file__).with_name("states")
BUCKET = "stored-state"
TABLE = f"s3://{BUCKET}/people"
ARCHIVE = "file:archive.jsonl?name=archive"
WATCH = ["watch", TABLE, "--once", "--capture", "people=*", "--table-key", "people=id"]
RULES = "alert-wait: 0\nrules: [{name: no-deletes, when: deleted > 0}]\n"
IMPORT = ["import", "export.csv", "--sink", "file:imported.jsonl?name=imported"]


def rowline_in(folder, *arguments):
    done = run(*arguments, cwd=folder)
    assert done.returncode == 0, done.stderr


def write_state(folder, s3):
    """Three commits, of which the sink `archive` has had two. Then their files are vacuumed.

    The last one has fired a rule.
    """
    (folder / "rowline.yml").write_text(RULES)
    write_deltalake(TABLE, people((1, "Ada", 1), (2, "Bo", 2)))
    DeltaTable(TABLE).update({"score": "5"}, predicate="id = 1")
    with Endpoint() as catalog:
        catalog.answer = lambda r: 400 if b'"operation":"UPDATE"' in r.body else 201
        run(*WATCH, "--sink", ARCHIVE, "--sink", f"{catalog.url}?name=catalog", cwd=folder)
    DeltaTable(TABLE).delete("id = 2")
    rowline_in(folder, *WATCH)
    DeltaTable(TABLE).vacuum(0, dry_run=False, enforce_retention_duration=False)
    with Endpoint() as down, down.outage():
        options = {"sink": f"{down.url}?name=later", "state": folder / ".rowline", "timeout": 2}
        with rowline.run("train", **options):
            pass
    (folder / "export.csv").write_text(
        as_csv([row("01:00:00", NIGHTLY, ORDERS, "main.sales.totals")])
    )
    rowline_in(folder, *IMPORT)
    for each in s3.client.list_objects_v2(Bucket=BUCKET)["Contents"]:
        (file := folder / "bucket" / each["Key"]).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(s3.client.get_object(Bucket=BUCKET, Key=each["Key"])["Body"].read())
    for name in ("archive.jsonl", "imported.jsonl"):
        (folder / name).unlink()


@pytest.fixture(params=["unreleased", *sorted(file.name for file in STATES.glob("*.tar.gz"))])
def folder(request, tmp_path, s3):
    s3.bucket = BUCKET
    with contextlib.suppress(s3.client.exceptions.ClientError):
        s3.client.create_bucket(Bucket=BUCKET)
    s3.delete("")
    (written := tmp_path / "written").mkdir()
    if request.param != "unreleased":
        shutil.unpack_archive(STATES / request.param, written)
        s3.upload(written / "bucket" / "people", "people")
    else:
        write_state(written, s3)
        if os.environ.get("ROWLINE_TEST_SAVE_STATE"):
            shutil.make_archive(str(STATES / rowline.__version__), "gztar", written)
    return shutil.copytree(written, tmp_path / "opened")


def events_in(file, *, of_alerts=False):
    events = map(json.loads, file.read_text().splitlines())
    return [each for each in events if ("rowline_alerts" in each["run"]["facets"]) == of_alerts]


def versions(file):
    done = [event["outputs"][0] for event in events_in(file) if event["eventType"] == "COMPLETE"]
    return [each["facets"]["version"]["datasetVersion"] for each in done]


def test_a_state_folder_opens_whole(folder):
    query = "SELECT version, inserted, updated, deleted FROM commits ORDER BY version"
    stored = [tuple(each.values()) for each in records("sql", query, cwd=folder)]
    assert stored == [("0", 2, 0, 0), ("1", 0, 1, 0), ("2", 0, 0, 1)]

    traced = records("trace", TABLE, "--where", "name=Ada", cwd=folder)
    assert [(each["change"], each["after"]["score"]) for each in traced] == [
        ("insert", 1),
        ("update", 5),
    ]
    [verdict] = records("verify", TABLE, cwd=folder)
    assert (verdict["commits"], verdict["capturedRows"]) == (3, 4)

    # The queue still has version 2, and the watcher's cursor is after it.
    rowline_in(folder, *WATCH, "--sink", ARCHIVE)
    latest = DeltaTable(TABLE).version()
    assert versions(folder / "archive.jsonl") == [str(each) for each in range(2, latest + 1)]
    assert records("verify", TABLE, cwd=folder)[0]["commits"] == latest + 1
    # The alert is still queued too, and the store knows that it has fired. 0.1.0 had no rules.
    rowline_in(folder, "rebuild")
    rowline_in(folder, *WATCH, "--sink", ARCHIVE)
    alerts = events_in(folder / "archive.jsonl", of_alerts=True)
    assert len(alerts) == (folder / "rowline.yml").exists()

    rowline_in(folder, "dlq", "replay", "--sink", "file:replayed.jsonl?name=catalog")
    assert versions(folder / "replayed.jsonl") == ["1"]

    rowline_in(folder, "flush", "--sink", "file:later.jsonl?name=later")
    waited = map(json.loads, (folder / "later.jsonl").read_text().splitlines())
    assert [(e["job"]["name"], e["eventType"]) for e in waited] == [
        ("train", "START"),
        ("train", "COMPLETE"),
    ]

    rowline_in(folder, *IMPORT)
    assert not (folder / "imported.jsonl").exists() or not (folder / "imported.jsonl").read_text()
