"""Whose commit it is, when runs overlap."""

import contextvars
import json
import time
from contextlib import ExitStack

import rowline
from support.runs import append


def _verdicts(table):
    with rowline.Store() as store:
        return {
            c.version: (c.evidence, c.run_id or set(c.candidates)) for c in store.commits(table)
        }


def _side_by_side(stack, *jobs):
    """Neither is inside the other, which would make it a child."""
    return [contextvars.Context().run(stack.enter_context, rowline.run(job)) for job in jobs]


def test_overlapping_runs_get_their_stamped_commits_and_the_rest_are_ambiguous():
    with ExitStack() as stack:
        one, other = _side_by_side(stack, "one", "other")
        for run in (one, other):
            run.write("./stamped")
            run.write("./plain")
            append("stamped", 1, run=run)
            append("plain", 1)
    assert (one.written, other.written) == (
        {"./stamped": [0], "./plain": []},
        {"./stamped": [1], "./plain": []},
    )
    assert _verdicts("stamped") == {"0": ("stamp", one.id), "1": ("stamp", other.id)}
    assert _verdicts("plain") == dict.fromkeys("01", ("ambiguous", {one.id, other.id}))


def test_a_run_that_has_not_ended_is_a_rival_already():
    with ExitStack() as stack:
        [slow] = _side_by_side(stack, "slow")
        slow.write("./orders")
        append("orders", 1)
        with ExitStack() as inner:
            [quick] = _side_by_side(inner, "quick")
            quick.write("./orders")
            append("orders", 2)
        assert _verdicts("orders")["1"] == ("ambiguous", {slow.id, quick.id})


def test_time_links_a_lone_run_but_not_one_that_stamps_that_table():
    append("plain", 0)
    time.sleep(2.1)
    with rowline.run("job") as run:
        run.write("./stamped")
        run.write("./plain")
        append("stamped", 1, run=run)
        append("stamped", 2)
        append("plain", 1)
    assert _verdicts("stamped") == {"0": ("stamp", run.id), "1": ("ambiguous", {run.id})}
    assert _verdicts("plain") == {"1": ("time", run.id)}


def test_a_writer_with_a_slow_clock_does_not_hide_the_runs_commit(tmp_path):
    with rowline.run("job", sink="file:events.jsonl") as run:
        run.write("./orders")
        append("orders", 1, run=run)
        late = {"commitInfo": {"timestamp": 1_600_000_000_000, "operation": "VACUUM START"}}
        (tmp_path / f"orders/_delta_log/{1:020}.json").write_text(json.dumps(late) + "\n")
    assert run.written == {"./orders": [0]}
