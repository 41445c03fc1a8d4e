"""A long log in an object store."""

import itertools
import resource
import threading
import time
from collections import Counter

import rowline
from support.command import LAKE, lines
from support.delta_by_hand import HandWrittenTable


def test_log_files_are_fetched_side_by_side_and_once(tmp_path, s3):
    table = HandWrittenTable(tmp_path)
    for rows in range(1, 41):
        table.commit([table.write([(None, None)] * rows)])
    url = s3.upload(tmp_path, "table")
    together, fetched = threading.Barrier(8, timeout=20), Counter()

    def hold(request, forward):
        name = request.path.rpartition("/")[2]
        if name.endswith(".json"):
            fetched[name] += 1
            if 16 <= int(name[:20]) < 24:
                together.wait()
        return forward()

    with s3.proxy.intercepting(hold):
        assert [commit.rows.inserted for commit in rowline.log(url)] == list(range(41))
    assert list(fetched.values()) == [1] * 41


def test_many_threads_fit_under_a_memory_limit(tmp_path, s3):
    """Each one's stack counts against the limit."""
    table = HandWrittenTable(tmp_path)
    for _ in range(80):
        table.commit([table.write([(None, None)])])
    url, limit = s3.upload(tmp_path, "table"), (resource.RLIMIT_DATA, (400 << 20,) * 2)
    with s3.proxy.intercepting(lambda _, forward: time.sleep(0.05) or forward()):
        found = lines("log", url, "--format=jsonl", preexec_fn=lambda: resource.setrlimit(*limit))
    assert len(found) == 81


def test_iceberg_lists_and_manifests_are_fetched_side_by_side_and_once(s3):
    url, together = s3.upload(LAKE / "orders", "orders"), threading.Barrier(4, timeout=20)
    fetched, lists = Counter(), itertools.count()

    def hold(request, forward):
        if request.path.endswith(".avro"):
            fetched[request.path] += 1
            # The first snapshot's list is read beforehand, to see whether it had a parent.
            if "snap-" in request.path and 1 <= next(lists) < 5:
                together.wait()
        return forward()

    with s3.proxy.intercepting(hold):
        assert [c.rows for c in rowline.log(url)] == [c.rows for c in rowline.log(LAKE / "orders")]
    assert set(fetched.values()) == {1}
