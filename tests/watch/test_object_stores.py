"""Watching a real S3 server, with its requests counted by a proxy in front of it."""

import json
import shutil
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from deltalake import DeltaTable
from obstore.store import S3Store

from rowline.emitters.delta import DeltaEmitter
from rowline.emitters.iceberg import IcebergEmitter
from rowline.emitters.protocol.follower import Start
from rowline.emitters.storage import Storage
from rowline.emitters.tables.table import resolve
from rowline.watch.pacing import Pacing
from support.command import LAKE
from support.delta_by_hand import HandWrittenTable
from support.endpoint import wait_until
from support.object_stores import ACCESS_KEY, SECRET_KEY
from support.watching import Watch, append, rows


class Counted:
    """A table's follower as the watcher drives it, starting at the latest commit."""

    def __init__(self, s3, emitter, cursor=None):
        self.s3, self.root = s3, f"{s3.url}/t"
        self.storage = Storage([self.root])
        self.follower = emitter.follow(self.storage, self.root, cursor, Start(2**47, latest=True))

    def poll(self):
        """The rows that each new commit inserted, and the number of requests."""
        self.s3.requests.clear()
        commits = [resolve(self.storage, entry, None) for entry in self.follower.poll(self.root)]
        return [commit.rows.inserted for commit in commits], len(self.s3.requests)


def put_all(s3, objects):
    """boto3 would take several times as long."""
    keys = {"access_key_id": ACCESS_KEY, "secret_access_key": SECRET_KEY}
    store = S3Store(s3.bucket, endpoint=s3.client.meta.endpoint_url, **keys)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda item: store.put(*item), objects.items()))


@pytest.mark.parametrize("commits", [10, 10_000])
def test_requests_for_a_delta_table(tmp_path, s3, commits):
    """A new commit: the cursor's file, the new one twice, its checksum, and the one after it."""
    append(tmp_path, 1)
    log = tmp_path / "_delta_log"
    for version in range(1, commits):
        (log / f"{version:020}.json").write_text(json.dumps({"commitInfo": {"timestamp": version}}))
    DeltaTable(tmp_path).create_checkpoint()
    append(tmp_path, 1)
    put_all(s3, {f"t/_delta_log/{file.name}": file.read_bytes() for file in log.iterdir()})
    table = Counted(s3, DeltaEmitter())
    assert table.poll()[0] == [1]
    assert table.poll() == ([], 2)
    # After a restart the table's protocol is not known, so the first poll looks for staged commits.
    restarted = Counted(s3, DeltaEmitter(), table.follower.cursor)
    assert [restarted.poll(), restarted.poll()] == [([], 3), ([], 2)]
    append(tmp_path, 1, 2)
    newest = max(log.glob("0*.json"))
    s3.put(f"t/_delta_log/{newest.name}", newest.read_bytes())
    assert table.poll() == ([2], 5)


@pytest.mark.parametrize("commits", [10, 10_000])
def test_requests_for_an_iceberg_table(tmp_path, s3, commits):
    """A long history of empty snapshots leads up to the example's second append.

    A new commit: the cursor's file, two look-ups of the next, the metadata twice, the manifest
    list and the one new manifest.
    """
    path = shutil.copytree(LAKE / "orders", tmp_path / "t")
    before, after = (
        json.loads((path / f"metadata/v{n}.metadata.json").read_text()) for n in (2, 3)
    )
    for file in path.glob("metadata/v*"):
        file.unlink()
    first, second = after["snapshots"]
    filler = [
        first | {"snapshot-id": n + 1, "parent-snapshot-id": n or first["snapshot-id"]}
        for n in range(commits)
    ]
    for snapshot in filler:
        snapshot["summary"] = {"operation": "append"}
    second["parent-snapshot-id"] = commits

    def publish(metadata, number, snapshots):
        head = snapshots[-1]["snapshot-id"]
        log = [{key: each[key] for key in ("snapshot-id", "timestamp-ms")} for each in snapshots]
        facts = {"snapshots": snapshots, "snapshot-log": log, "current-snapshot-id": head}
        s3.put(f"t/metadata/v{number}.metadata.json", json.dumps(metadata | facts).encode())

    s3.upload(path, "t")
    # Only their number matters: it is what makes a listing of the folder long.
    put_all(s3, {f"t/metadata/snap-{uuid.uuid4()}.avro": b"" for _ in range(min(commits, 1100))})
    publish(before, commits - 1, [first, *filler])
    table = Counted(s3, IcebergEmitter())
    assert table.poll()[0] == [0]
    assert table.poll() == ([], 2)
    assert Counted(s3, IcebergEmitter(), table.follower.cursor).poll()[0] == []
    publish(after, commits, [first, *filler, second])
    assert table.poll() == ([16], 7)


def test_hanging_and_forbidden_tables_delay_no_other(tmp_path, s3):
    """More of them than the watcher has slots."""
    HandWrittenTable(tmp_path / "template")
    for number in range(20):
        s3.upload(tmp_path / "template", f"lake/stuck{number}")
    s3.upload(tmp_path / "template", "lake/forbidden")
    append(f"{s3.url}/lake/a", 1)
    watch = Watch(tmp_path / "state", f"{s3.url}/lake", interval=0.2)
    watch.once()
    with s3.failing("hang", "lake/stuck"), s3.failing(403, "lake/forbidden"), watch.running():
        append(f"{s3.url}/lake/a", 1, 2)
        assert watch.wait_for("a", 2) == [1, 2]
        wait_until(watch.errors, "the error")
        assert watch.errors().keys() == {f"{s3.url}/lake/forbidden"}


@pytest.mark.parametrize("status", [403, 404, 500])
def test_a_failed_listing_is_no_drop(tmp_path, s3, status):
    append(f"{s3.url}/lake/a", 1)
    watch = Watch(tmp_path, f"{s3.url}/lake")
    watch.once()
    with s3.failing(status):
        assert watch.once() == {} and len(watch.problems) == 2
    s3.delete("lake/a")
    assert watch.once() == {"a": ["DROP"]}


def test_evidence_in_a_bucket_and_tables_in_azure(tmp_path, s3, azure):
    for name in ("customers", "orders"):
        azure.upload(LAKE / name, f"lake/{name}")
    watch = Watch(tmp_path, f"{azure.url}/lake", evidence=f"{s3.url}/evidence")
    found = watch.once()
    assert {name: len(steps) for name, steps in found.items()} == {"customers": 14, "orders": 8}
    assert s3.client.list_objects_v2(Bucket=s3.bucket)["KeyCount"] == 22 + 2  # and the heads
    assert watch.once() == {} and not watch.problems


def test_a_catalogs_credentials_reach_its_bucket(tmp_path, sql_catalog, s3, monkeypatch):
    sql_catalog.keep_tables_in(s3)
    sql_catalog.writer.create_namespace("sales")
    table = sql_catalog.writer.create_table("sales.a", rows(1).schema)
    table.append(rows(1))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-one")
    watch = Watch(tmp_path, "prod")
    assert watch.once() == {"a": [1]}
    s3.requests.clear()
    assert watch.once() == {} and not s3.requests


def test_an_idle_table_is_polled_less_often_until_it_has_a_commit(tmp_path, s3):
    """Its commits are dated years ago, also the one that wakes it."""
    table = HandWrittenTable(tmp_path / "idle")
    s3.upload(table.path, "lake/idle")
    append(f"{s3.url}/lake/busy", 1)

    def polls(name):
        first = f"/lake/{name}/_delta_log/{0:020}.json"
        return sum(each.path.endswith(first) for each in list(s3.requests))

    watch = Watch(tmp_path / "state", f"{s3.url}/lake", idle_interval=2)
    with watch.running():
        wait_until(lambda: len(list(filter(None, watch.watcher.caught_up_times().values()))) == 2)
        s3.requests.clear()
        wait_until(lambda: polls("idle") >= 2, "two polls")
        assert polls("busy") > 3 * polls("idle")
        table.commit([table.write([(None, None)])])
        s3.upload(table.path / "_delta_log", "lake/idle/_delta_log")
        assert watch.wait_for("idle", 2)[-1] == 1
        s3.requests.clear()
        wait_until(lambda: polls("busy") >= 10, "ten polls")
        assert sum("/idle/" in each.path for each in s3.requests) >= 10


def test_idle_polls_slow_down_within_their_limits():
    assert [Pacing(5).after_idling(s) for s in (-9, 60, 600, 86_400)] == [5, 5, 30, 75]
    assert [Pacing(60).after_idling(86_400), Pacing(3600).after_idling(86_400)] == [300, 3600]
    assert [Pacing(5, longest).after_idling(86_400) for longest in (1, 5, 900)] == [5, 5, 900]
