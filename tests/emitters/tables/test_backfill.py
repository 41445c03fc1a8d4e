"""Threads and Spark's tasks give the events, and the failures, that one core gives."""

import sys
import threading
import time
from contextlib import nullcontext

import pytest

import rowline
from rowline._api import encoded_events
from rowline.emitters.files import cores
from rowline.emitters.protocol.span import Span
from rowline.emitters.tables import backfill, spark, table
from support import spark as written_by_spark
from support.delta_by_hand import HandWrittenTable


def rewritten(path, times):
    """A table whose every commit updates a row by rewriting its one file."""
    written = HandWrittenTable(path)
    written.files = [written.write([(None, None)] * 2)]
    written.commit(written.files)
    for _ in range(times):
        written.files.append(written.write([(0, 1), (1, None)]))
        written.commit(written.files[-1:], written.files[-2:-1])
    return written


@pytest.fixture
def threads(monkeypatch):
    monkeypatch.setattr(cores, "THREAD_BYTES", 1)
    monkeypatch.setattr("pyarrow.cpu_count", lambda: 4)


@pytest.fixture
def tasks(monkeypatch):
    """Runs Spark's pickled tasks in this process; test_spark_engine.py has the real thing."""
    ran = []

    def run(context, tasks):
        ran.extend(tasks)
        return list(map(spark.run_task, tasks))

    monkeypatch.setattr(spark, "_session", lambda: None)
    monkeypatch.setattr(spark, "_context", lambda session: nullcontext("context"))
    monkeypatch.setattr(spark, "_run", run)
    monkeypatch.setattr(spark, "MAX_TASKS_IN_A_JOB", 3)
    return ran


@pytest.mark.parametrize("key", [(), "id"])
def test_every_table_that_spark_wrote_gives_the_same_bytes(spark_folder, tasks, request, key):
    oracles = written_by_spark.scenarios(spark_folder) | written_by_spark.random_histories(
        spark_folder
    )

    def events(**options):
        paths = (oracle["path"] for oracle in oracles.values())
        return [list(encoded_events(path, {"key": key, **options})) for path in paths]

    alone = events()
    assert events(engine="spark") == alone and len(tasks) > 50
    request.getfixturevalue("threads")
    assert events() == alone


@pytest.mark.parametrize("engine", ["local", "spark"])
@pytest.mark.parametrize("damaged", ["data file", "log file"])
def test_a_failure_comes_after_the_commits_before_it(tmp_path, threads, tasks, engine, damaged):
    written, events = rewritten(tmp_path, 12), []
    for version in (8, 10):
        data = tmp_path / written.files[version - 1]["path"]
        (data if damaged == "data file" else written.log_file(version)).write_bytes(b"{")
    with pytest.raises(rowline.RowlineError, match=f"{damaged} .* is damaged") as caught:
        events.extend(encoded_events(tmp_path, {"engine": engine}))
    assert len(events) == 2 * 8
    assert ("version 8" if damaged == "data file" else "08.json") in str(caught.value)


def test_diffs_run_side_by_side_and_only_so_far_ahead(tmp_path, threads, monkeypatch):
    begun, together, diff = [], threading.Barrier(4, timeout=120), table.diff

    def watched(storage, change, key):
        begun.append(change.row_version)
        if 2 <= change.row_version <= 5:
            together.wait()
        return diff(storage, change, key)

    monkeypatch.setattr(table, "diff", watched)
    commits = rowline.log(rewritten(tmp_path, 40).path, from_=2)
    assert next(commits).version == "2"
    time.sleep(0.2)
    assert len(begun) <= 8
    assert [commit.rows.updated for commit in commits] == [1] * 39


def test_a_large_diff_by_key_runs_alone(tmp_path, threads, monkeypatch):
    """So that the memory of several does not add up."""
    ran_in, diff = set(), table.diff
    monkeypatch.setattr(backfill, "LARGE_BYTES", 1)
    monkeypatch.setattr(table, "diff", lambda *a: ran_in.add(threading.get_ident()) or diff(*a))
    list(rowline.log(rewritten(tmp_path, 4).path, key="n"))
    assert ran_in == {threading.get_ident()}


@pytest.mark.parametrize(("few_rows", "at_once"), [(3, 4), (4, 12)])
def test_in_an_object_store_only_diffs_by_key_of_few_rows_outnumber_the_cores(
    tmp_path, threads, monkeypatch, few_rows, at_once
):
    """Each diff here has four rows."""
    ran_in, together, diff = set(), threading.Barrier(at_once, timeout=120), table.diff

    def watched(*arguments):
        ran_in.add(threading.get_ident())
        together.wait()
        return diff(*arguments)

    monkeypatch.setattr(cores, "are_remote", lambda _: True)
    monkeypatch.setattr(backfill, "_FEW_ROWS", few_rows)
    monkeypatch.setattr(table, "diff", watched)
    list(rowline.log(rewritten(tmp_path, 12).path, key="n", from_=2))
    assert len(ran_in) == at_once


def test_a_thread_that_cannot_start_is_a_lack_of_memory(tmp_path, threads, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    written = rewritten(tmp_path, 2)
    monkeypatch.setattr(threading.Thread, "start", refuse)
    with pytest.raises(MemoryError):
        list(rowline.log(written.path))


def test_a_table_that_executors_cannot_see_is_not_called_vacuumed(tmp_path, tasks, monkeypatch):
    folder, run = rewritten(tmp_path / "table", 1).path, spark._run

    def unmounted(context, tasks):
        folder.rename(tmp_path / "away")
        results = run(context, tasks)
        (tmp_path / "away").rename(folder)
        return results

    monkeypatch.setattr(spark, "_run", unmounted)
    with pytest.raises(rowline.RowlineError, match="executors do not find"):
        list(encoded_events(folder, {"engine": "spark"}))


def test_the_spark_engine_names_its_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyspark.sql", None)
    with pytest.raises(rowline.RowlineError, match=r"pip install 'rowline\[spark\]'"):
        list(rowline.events(rewritten(tmp_path, 0).path, engine="spark"))
    with pytest.raises(rowline.RowlineError, match="use local or spark"):
        rowline.events(tmp_path, engine="ray")


@pytest.mark.parametrize("url", ["dbfs:/mnt/orders", "hdfs:///lake/orders"])
def test_a_url_without_a_host_is_refused_by_its_scheme(url):
    with pytest.raises(rowline.RowlineError, match=f"cannot read {url[:4]}:// locations"):
        rowline.log(url)


def test_the_planned_count_takes_a_gap_as_one_commit(tmp_path):
    written = rewritten(tmp_path, 8)
    for version in (0, 1, 4, 5, 6):
        written.log_file(version).unlink()
    opened = table.Table(str(tmp_path))
    for span, count in ((Span(), 7), (Span("2", "5"), 3), (Span("7"), 3)):
        assert len(list(opened.commits(span))) == opened.planned() == count
